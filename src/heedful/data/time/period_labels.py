"""Parsing labels of days, weeks, months, quarters, half-years and years.

A label is reduced to tokens, so that `Q4 FY23` becomes `q 4 fy 23` and `5 mars 2024` becomes
`5 @3 2024`, and is then matched against `_PATTERNS`. Ambiguous spellings, such as `2020.1`, are
resolved from all the labels together.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from heedful.data.time.month_names import find_month_numbers, fold_text, load_month_names

YEAR_PATTERN = r"(?:1[5-9]|2[01])\d\d"  # the numbers that are recognised as years unprompted
PERIODS_PER_YEAR = {"year": 1, "half": 2, "quarter": 4, "month": 12, "week": 53, "ordinal": 366}
_MAX_LABEL_LENGTH = 60
_MAX_DATE_WORDS = 40  # more distinct words than months, weekdays and their variants
_MIN_WEEK_NUMBERS = 17  # more distinct numbers than 12 months and a few typing errors

_MARKER_WORDS = {
    "q": "q qtr quarter quartal t tr trim trimestre k kv kvartal kwartaal kwartal кв квартал "
    "분기 季度 季 四半期",
    "h": "h hj half halbjahr s sem semester semestre 반기",
    "w": "w wk week kw cw woche semaine semana settimana 주 주차 週 周",
    "m": "m mm month p period periode thang",
    "fy": "fy fye fiscal gj 年度 회계연도",
    "y": "y yr year x cy",
    "": "de del of the st nd rd th er e eme re o a г года r 일 日 제 第 "  # noqa: RUF001
    "년 年",
}
_MARKERS = {word: marker for marker, words in _MARKER_WORDS.items() for word in words.split()}
_MARKERS |= {"i": "1", "ii": "2", "iii": "3", "iv": "4"}
_MARKERS |= {
    "상반기": "h 1",
    "하반기": "h 2",
    "上半年": "h 1",
    "下半年": "h 2",
    "上期": "h 1",
    "下期": "h 2",
}
_MARKER_UNITS = {"q": "quarter", "h": "half", "w": "week", "m": "month"}
_ERA_OFFSETS = {"令和": 2018, "平成": 1988, "昭和": 1925}

_FLAG = re.compile(  # such as `*`, ` p)`, `(est.)`, `E`, a superscript, or a weekday in parentheses
    r"(?: ?[*†‡]+| ?[(\[]\D{1,12}[)\]]| ?[a-z]\)| \(?\d\)|(?<=\d) ?[abefpr]"
    r"| ?.요일| ?.曜日| ?星期.| (?:est|prov|prel|rev|actual|forecast)[a-z]*\.?)+$"
)
_SUPERSCRIPTS = re.compile(r"[⁽⁰¹²³⁴-⁹⁾ᵃ-ᵛʳ]+\)?$")
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(\d{4}) ?\[yr\d{4}\]$", r"y\1"),
        (r" ?\[yr\d{4}\w*\]$", ""),
        (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1"),  # a range stands for its start
        (r"^(.{8,}?)(?: - | to | bis | ?[~\N{EN DASH}] ?).{5,}$", r"\1"),
        (r"^(\d{4})[.년 ]+([1-4])/4(?: ?분기)?$", r"\1q\2"),
        (r"^(\d{4})[.년 ]+([12])/2$", r"\1h\2"),
        (r"^(\d{4}|\d\d) ?(?:년도?|年(?!度))", r"y\1 "),
        (r"^(\d{4}) ?年度", r"fy\1 "),
        (r"(\d\d?) ?[월月]", r" @\1 "),
        (r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3"),
        (r"^(\d{4})(\d\d)$", r"\1-\2"),
    )
]
_SPAN = re.compile(r"(?:fy ?|(?<![\d/-]))(\d{4}|(?<=fy)\d\d|(?<=fy )\d\d)[-/](\d{4}|\d\d)(?![\d/])")
_DOTTED = re.compile(rf"({YEAR_PATTERN})[.,](\d\d?)\.?")
_DOTTED_MONTH_FIRST = re.compile(rf"0?(\d\d?)\.({YEAR_PATTERN})")
_QUANTITY = re.compile(r"[-+(].*|\d+[.,]\d+(?: ?[^\dq가-힣一-龥]+)?")
_THREE_NUMBERS = re.compile(r"(?:^|[ ,])(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\.?(?:,? \D*)?$")
_TOKEN = re.compile(r"@\d+|\d+|[^\W\d_]+")

_YEAR = r"(?:y )?(?P<year>\d{4}|(?<=y )\d\d)"
_FISCAL_YEAR = r"(?:(?P<fiscal>fy )+(?:y )?|y )?(?P<year>\d{4}|(?<=y )\d\d)"
_NUMBER, _DAY, _MARKER = r"(?P<number>\d\d?)", r"(?P<day>\d\d?)", r"(?P<marker>[qhwm])"
_WEEKDAY = r"(?: [^\W\d]{3,})?"
_WORDS = r"(?:(?:[^\W\d]+|@\d+) ){0,3}"  # a weekday, or `week ending`
_PATTERNS = [
    (unit, re.compile(pattern))
    for unit, pattern in (
        ("day", rf"{_WORDS}{_YEAR} @?{_NUMBER} {_DAY}{_WEEKDAY}"),
        ("day", rf"{_WORDS}{_DAY} @{_NUMBER} {_YEAR}{_WEEKDAY}"),
        ("day", rf"{_WORDS}@{_NUMBER} {_DAY} (?P<year>\d{{4}}|\d\d)"),
        ("day or year first", rf"{_WORDS}{_DAY} @{_NUMBER} (?P<year>\d\d)"),
        ("month", rf"{_YEAR} @?{_NUMBER}"),
        ("month", rf"@?{_NUMBER} {_YEAR}"),
        ("month or day", rf"@{_NUMBER} (?P<year>\d\d)"),
        ("month or day", rf"(?P<year>\d\d) @{_NUMBER}"),
        ("year", _FISCAL_YEAR),
        ("ordinal", rf"{_YEAR} (?P<number>\d{{3}})"),
        ("week", rf"{_YEAR} w {_NUMBER} (?P<day>[1-7])"),
        ("", rf"{_FISCAL_YEAR} {_MARKER} {_NUMBER}"),
        ("", rf"{_FISCAL_YEAR} {_NUMBER} {_MARKER}"),
        ("", rf"{_MARKER} {_NUMBER} {_FISCAL_YEAR}"),
        ("", rf"{_NUMBER} {_MARKER} {_FISCAL_YEAR}"),
        ("", r"(?P<marker>[qh]) (?P<number>\d) (?P<year>\d\d)"),
        ("", r"(?P<number>\d) (?P<marker>[qh]) (?P<year>\d\d)"),
        ("", r"(?P<year>\d\d) (?P<marker>q) (?P<number>\d)"),
    )
]


class Period(NamedTuple):
    """A parsed label. `year` may have two digits, and `number` counts `unit`s within the year.

    For the unit `day`, `number` is the month. For `three numbers` and `day or year first`, the
    fields `day`, `number` and `year` hold the numbers as they were written, from left to right.
    """

    unit: str
    year: int
    number: int = 1
    day: int = 1
    is_fiscal: bool = False


def parse_periods(labels: Sequence[str], column_name: str = "") -> list[Period | None]:
    """Parse the distinct `labels` of one column or header. An unreadable label gives None."""
    texts = _resolve_dotted_numbers(_resolve_year_spans(list(map(clean_label, labels))))
    token_lists = [[] if _QUANTITY.fullmatch(text) else _tokenize(text) for text in texts]
    months = find_months(token_lists)
    periods = [
        _match_period(text, [f"@{months[token]}" if token in months else token for token in tokens])
        for text, tokens in zip(texts, token_lists, strict=True)
    ]
    periods = _resolve_short_years(_resolve_weeks(periods, texts, column_name))
    return [period if period and _is_valid(period) else None for period in periods]


def clean_label(label: str) -> str:
    """Return `label` folded, without flags, and with regional spellings made uniform."""
    if len(label) > _MAX_LABEL_LENGTH:
        return ""
    text = _FLAG.sub("", fold_text(_SUPERSCRIPTS.sub("", label.strip())))
    if text[:2] in _ERA_OFFSETS and (era := re.match(r"(..) ?(\d+|元)", text)):
        text = f"{_ERA_OFFSETS[era[1]] + int(era[2].replace('元', '1'))}{text[era.end() :]}"
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text.strip()


def find_months(token_lists: list[list[str]]) -> dict[str, int]:
    """Map the tokens that name months to 1..12. Other languages load only if English fails."""
    english = load_month_names("en")
    word_lists = [
        [token for token in tokens if token.isalpha() and len(token) > 2] for tokens in token_lists
    ]
    words = {word for word_list in word_lists for word in word_list}
    if len(words) > _MAX_DATE_WORDS or all(
        not word_list or english.keys() & word_list for word_list in word_lists
    ):
        return english
    has_year = any(re.fullmatch(YEAR_PATTERN, token) for token in token_lists[0])
    min_count = 1 if has_year else 2  # `set 12` is a label, although `set` is September in Italian
    months = find_month_numbers(words) if len(words) >= min_count else {}
    return months if len(months) >= min_count else english


def _tokenize(text: str) -> list[str]:
    text = re.sub(r"(?<=fy)(?=[qhp]\d)|(?<=年度)|(?<=第)", " ", text)
    return " ".join(_MARKERS.get(token, token) for token in _TOKEN.findall(text)).split()


def _match_period(text: str, tokens: list[str]) -> Period | None:
    if numbers := _THREE_NUMBERS.search(text):
        return Period("three numbers", int(numbers[3]), int(numbers[2]), int(numbers[1]))
    if re.match(r"[a-z]+[-_]?\d{4}\D\d+\D\d", text) and tokens[0] != "y":
        return None  # a code such as INV-2024-01-05
    joined = " ".join(tokens)
    for unit, pattern in _PATTERNS:
        if match := pattern.fullmatch(joined):
            fields = match.groupdict()
            year, number, day = (int(fields.get(name, 1)) for name in ("year", "number", "day"))
            is_fiscal = bool(fields.get("fiscal"))
            return Period(unit or _MARKER_UNITS[fields["marker"]], year, number, day, is_fiscal)
    return None


def _is_valid(period: Period) -> bool:
    if period.unit == "three numbers":
        return 1 <= period.number <= 31
    max_day = 99 if period.unit == "day or year first" else 31
    return 1 <= period.number <= PERIODS_PER_YEAR.get(period.unit, 12) and period.day <= max_day


def _resolve_year_spans(texts: list[str]) -> list[str]:
    """Rewrite `2010-11` as `fy2010`, unless other labels show that it is November."""
    spans = [span for text in texts if (span := _SPAN.search(text))]
    are_spans = all((int(span[1]) + 1) % 100 == int(span[2]) % 100 for span in spans)
    may_be_months = len(spans) < 3 and all(
        re.fullmatch(r"\d{4}.(0\d|1[0-2])", s.string) for s in spans
    )
    if not are_spans or may_be_months:
        return texts
    return [_SPAN.sub(r" fy\1 ", text).strip() for text in texts]


def _resolve_dotted_numbers(texts: list[str]) -> list[str]:
    """Rewrite `2020.01` as a month or `2020.1` as a quarter, if such numbers form a calendar."""
    fields = {text: (m[1], m[2]) for text in texts if (m := _DOTTED.fullmatch(text))}
    fields = fields or {t: (m[2], m[1]) for t in texts if (m := _DOTTED_MONTH_FIRST.fullmatch(t))}
    fractions = {fraction for _, fraction in fields.values()}
    if not fields or not all(1 <= int(fraction) <= 12 for fraction in fractions):
        return texts
    years = {int(year) for year, _ in fields.values()}
    is_padded = any(fraction.startswith("0") for fraction in fractions)
    if not is_padded and max(years) - min(years) + 1 > max(len(years), len(fields) / 2):
        return texts
    marker = "m"
    if len(years) > 1 and fractions <= {"1", "2", "3", "4"}:
        marker = "h" if fractions == {"1", "2"} else "q"
    elif "10" not in fractions and (is_padded or fractions <= {"1", "11", "12"}):
        # A spreadsheet saves 2020.10 as 2020.1.
        fields = {t: (year, "10" if n == "1" else n) for t, (year, n) in fields.items()}
    elif len(years) == 1 and max(map(len, fractions)) == 1:
        return texts
    return [marker.join(fields[text]) if text in fields else text for text in texts]


def _resolve_weeks(
    periods: list[Period | None], texts: list[str], column_name: str
) -> list[Period | None]:
    """Read `202413` and `2024-13` as weeks, if `column_name` or the numbers rule out months."""
    if not all(re.fullmatch(r"\d{4}[-/ ]\d\d?|\d\d?[-/]\d{4}", text) for text in texts):
        return periods
    numbers = {period.number for period in periods if period}
    is_named = any(_MARKERS.get(word) == "w" for word in _TOKEN.findall(column_name.lower()))
    is_named |= "week" in column_name.lower()
    if max(numbers, default=0) > 53 or not (is_named or len(numbers) >= _MIN_WEEK_NUMBERS):
        return periods
    return [period and period._replace(unit="week") for period in periods]


def _resolve_short_years(periods: list[Period | None]) -> list[Period | None]:
    """Read `Jan-24` as a month, unless the labels count through days: `Jan-24`, `Jan-25`."""
    short = [period for period in periods if period and period.unit == "month or day"]
    numbers = {period.year for period in short}
    same_month_count = sum(earlier.number == later.number for earlier, later in pairwise(short))
    spans_months = len({period.number for period in short}) > 1
    are_days = (
        numbers <= set(range(1, 32))
        and 2 * same_month_count >= len(short)
        and (spans_months or len(numbers) >= 28)
    )
    return [
        (None if are_days else period._replace(unit="month"))
        if period and period.unit == "month or day"
        else period
        for period in periods
    ]
