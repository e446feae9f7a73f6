"""Escaping against formula injection when a spreadsheet opens a CSV file."""

import pandas as pd

# Anything after "=". After "+", "-" or "@", anything but a number or plain words.
_FORMULA = r"'*\s*(?:=|[+\-@][\s\S]*(?:[(!|&^*/=<>]|[^eE][+\-]|[^\d][eE][+\-]))"


def escape_formulas(text: pd.Series) -> pd.Series:
    """Prefix each cell that looks like a formula with an apostrophe."""
    is_formula = text.str.match(_FORMULA, na=False)
    return text.mask(is_formula, "'" + text) if is_formula.any() else text


def unescape_formulas(text: pd.Series) -> pd.Series:
    """Remove only the apostrophes that `escape_formulas` adds."""
    if not text.str.startswith("'").any():
        return text
    return text.mask(text.str.match("'" + _FORMULA, na=False), text.str.slice(1))
