"""The text around the digits of a number: signs, currencies, units, limits and status flags."""

import re
from dataclasses import dataclass
from functools import lru_cache

_CURRENCY_SYMBOL = r"[A-Z]{0,2}[$€£¥₩₹₽₺₪₫₱₴₦฿¢]"
_CURRENCY_CODE = (
    "USD|EUR|GBP|JPY|KRW|CNY|RMB|INR|CHF|CAD|AUD|NZD|HKD|SGD|TWD|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY"
    r"|TL|RUB|UAH|BRL|MXN|ZAR|AED|SAR|THB|IDR|MYR|PHP|VND|Rs\.?|Rp\.?|RM|Fr\.|kr\.?|zł|Kč|Ft"
)
_CURRENCY_WORD = r"(?:천|만|백만|억|千|万|百万|億|亿)?(?:원|円|元|달러)"
_CURRENCY = f"{_CURRENCY_SYMBOL}|{_CURRENCY_CODE}|{_CURRENCY_WORD}"
_MEASURE = (
    "%p?|‰|°[CF]?|[kmμ]?g|[Kk]G|Kg|[kcmμn]?m[23]?|[mdc][lL]|[kM]?Wh|[kM]W|[hkM]?Pa|m?bar|psi|[kMG]?Hz"
    "|[kKMGT]B|ms|sec|min|lbs?|oz|ft|mph|km/h|m/s|[mμ]g/(?:[lL]|m3)|pp[mb]|rpm|dB|kcal|pcs|ea|EA"
    "|개|명|건|회|대|세|평|톤|人|個|个|件|台|歳|岁"
)
_UNKNOWN_UNIT = r"[^\W\d_]{1,12}(?:/[^\W\d_]{1,6})?\.?"
# After a number, these words make a date or a time of day.
_CALENDAR_WORD = re.compile(
    r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*|[ap]m|uhr|[년월일시年月日時]|분기"
)
# Eurostat's lower-case letters, a bracketed letter as in [p] and p), and footnote marks.
_FLAG = r" [bcdefnprsuz]{1,3}| ?[EPRepr]| ?[(\[]?[A-Za-z]{1,2}[)\]]| ?[*†‡]+"
_ALIASES = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "円": "¥", "INR": "₹"}
_ALIASES |= {"KRW": "₩", "원": "₩"}
_NEGATIVE_SIGNS = ("-", "()", "<>", "▽", "▼")
_POSITIVE_SIGNS = ("", "+")
_TRIANGLES = ("△", "▲")


def _compile_notation(units: str) -> re.Pattern[str]:
    """`#` stands for the digits."""
    return re.compile(
        rf"(?:(?P<limit>[<>≤≥]=?)(?!.*>) ?)?(?P<outer_left>[-+(<△▲▽▼]?) ?"
        rf"(?:(?P<prefix>{_CURRENCY}|%) *)?(?P<inner_left>[-+(]?) ?#"
        rf"(?: ?(?P<inner_right>[-+)]))?(?: ?(?P<suffix>{units}))?(?: ?(?P<outer_right>[-)>]))?"
        rf"(?: ?(?P<side>(?i:cr|dr|db))\.?)?(?P<flag>{_FLAG})?"
    )


_KNOWN_NOTATION = _compile_notation(f"{_CURRENCY}|{_MEASURE}")
_ANY_NOTATION = _compile_notation(_UNKNOWN_UNIT)


@dataclass(frozen=True)
class Notation:
    """What the text before and after the digits of a cell means."""

    before: str
    after: str
    is_negative: bool
    marker: str  # cr, dr or a triangle, whose sign depends on the rest of the column
    unit: str
    is_known_unit: bool
    is_censored: bool  # such as <0.5 or 65+
    is_flagged: bool
    is_certain: bool  # False where the cell may be a code, such as 12A or RM101

    @property
    def is_currency(self) -> bool:
        return bool(re.fullmatch(_CURRENCY, self.unit))


@lru_cache(maxsize=4096)
def parse_notation(before: str, after: str) -> Notation | None:
    """Return None if `before` and `after` make the cell something other than a number."""
    pattern = f"{before}#{after}"
    known = _KNOWN_NOTATION.fullmatch(pattern)
    if not (match := known or _ANY_NOTATION.fullmatch(pattern)):
        return None
    parts = match.groupdict("")
    prefix, suffix = parts["prefix"], parts["suffix"]
    sign = parts["outer_left"] + parts["inner_left"] + parts["inner_right"] + parts["outer_right"]
    if sign not in (*_POSITIVE_SIGNS, *_NEGATIVE_SIGNS, *_TRIANGLES):
        return None
    if not known and (prefix or _CALENDAR_WORD.fullmatch(suffix)):
        return None
    unit = f"{prefix} {suffix}" if prefix and suffix else prefix or suffix
    if prefix and re.fullmatch(_CURRENCY_CODE, suffix):  # such as $5 CAD
        unit = suffix
    is_attached = (before[-1:].isalpha() and prefix) or (not known and after[0] != " ")
    return Notation(
        before,
        after,
        is_negative=sign in _NEGATIVE_SIGNS,
        marker=sign if sign in _TRIANGLES else parts["side"].lower().replace("db", "dr"),
        unit=_ALIASES.get(unit, unit) if known else re.sub(r"(?<=..)s$", "", unit),
        is_known_unit=bool(known),
        is_censored=bool(parts["limit"]) or parts["inner_right"] == "+",
        is_flagged=bool(parts["flag"]),
        is_certain=not (is_attached or parts["flag"].strip().isalpha()),
    )
