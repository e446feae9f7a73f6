"""Remove personal details and local directories from text that goes into a report."""

import re

_EMAIL = r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
_URL = r"\bhttps?://[^\s<>\"']+"
# Seven digits or more: a phone, card, account or order number, or an IP address. Not an ISO date.
_LONG_NUMBER = r"(?<![\d-])(?!\d{4}-\d\d-\d\d\b)\+?\(?\d(?:[ .()-]{0,2}\d){6,}"
_PERSONAL = re.compile(f"(?P<email>{_EMAIL})|(?P<link>{_URL})|(?P<number>{_LONG_NUMBER})")
_ROOT = r"(?<![^\s'\"(])(?:[A-Za-z]:\\|\\\\|~?/|\.\.[/\\])"
_DIRECTORY = r"(?:[^\s/\\]+|[\w-]+(?: [\w-]+){1,2})[/\\]"  # one word of any characters, or a few
_DIRECTORIES = re.compile(f"{_ROOT}(?:{_DIRECTORY})*(?=\\S)")


def redact_text(text: str) -> str:
    """Replace each e-mail address, link and long number with `[email]`, `[link]` or `[number]`."""
    return _PERSONAL.sub(lambda match: f"[{match.lastgroup}]", text)


def strip_directories(message: str) -> str:
    """Shorten each absolute path in `message` to its last component."""
    return _DIRECTORIES.sub("", message)
