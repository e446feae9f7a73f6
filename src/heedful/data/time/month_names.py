"""Month names in many languages, from the Unicode CLDR data that Babel ships."""

import unicodedata
from collections.abc import Iterable
from functools import cache

from babel.dates import get_month_names

# Languages whose month names are single words. Chinese, Japanese and Korean number their months.
_LOCALES = (
    *("en", "de", "de_AT", "fr", "es", "es_PE", "pt", "it", "nl", "ca", "ro", "sv", "da", "nb"),
    *("fi", "is", "et", "lv", "lt", "pl", "cs", "sk", "sl", "hr", "sr_Latn", "hu", "tr", "el"),
    *("ru", "uk", "bg", "sr", "id", "ms", "ar", "he"),
)
_SPREADSHEET_NAMES = {"de": {"mrz": 3, "maerz": 3}}  # German Excel writes these; CLDR lacks them
_MIN_PREFIX_LENGTH = 3


def fold_text(text: str) -> str:
    """Return `text` in lower case, without accents, and with ASCII digits and spaces."""
    if text.isascii():
        return text.lower().strip()
    decomposed = unicodedata.normalize(
        "NFKD", text.casefold().replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    )
    letters = "".join(letter for letter in decomposed if not unicodedata.combining(letter))
    return unicodedata.normalize("NFC", letters).strip()


def find_month_numbers(words: Iterable[str]) -> dict[str, int]:
    """Map the folded `words` that name months to 1..12, in the language that matches most of them.

    A word is omitted if equally good languages disagree: `listopad` is October in Croatian and
    November in Polish.
    """
    distinct = set(words)
    matches = [
        {word: names[word] for word in distinct & names.keys()}
        for names in map(load_month_names, _LOCALES)
    ]
    best_count = max(map(len, matches))
    best, *ties = (match for match in matches if len(match) == best_count)
    return {
        word: month
        for word, month in best.items()
        if all(tie.get(word, month) == month for tie in ties)
    }


@cache
def load_month_names(locale: str) -> dict[str, int]:
    """Map each folded month name of `locale`, and each unambiguous prefix, to 1..12."""
    names = {
        fold_text(name).removesuffix(".").split()[-1]: month
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for month, name in get_month_names(width, context, locale).items()
    }
    prefixes: dict[str, set[int]] = {}
    for name, month in names.items():
        for length in range(_MIN_PREFIX_LENGTH, len(name) + 1):
            prefixes.setdefault(name[:length], set()).add(month)
    unique = {prefix: min(months) for prefix, months in prefixes.items() if len(months) == 1}
    exact = {name: month for name, month in names.items() if name in prefixes}
    return unique | exact | _SPREADSHEET_NAMES.get(locale, {})
