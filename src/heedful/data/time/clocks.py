"""Splitting text into a date, a time of day and a UTC offset, in vectorised passes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from heedful.data.ragged import Floats
from heedful.data.tables.table import TEXT

SECONDS_PER_DAY = 86_400
_RESPELLINGS = (
    (r"^(\d{8})[t _]?(\d\d)(\d\d)(\d\d)(z?)$", r"\1 \2:\3:\4\5"),
    (r"^(\d{8}|\d{4}-\d\d-\d\d )[t _]?(\d\d)(\d\d)(z?)$", r"\1 \2:\3\4"),
    (r"^(\d{8}|\d{4}[-/]\d\d[-/]\d\d[t ])[t _]?(\d\d)$", r"\1 \2:00"),
    (r"(\d) ?[시時时点] ?(\d\d?) ?[분分](?: ?(\d\d?) ?[초秒])?", r"\1:\2:0\3"),
    (r"(\d) ?(?:[시時时点]|uhr)$", r"\1:00"),
    (r"(^| )(\d\d?)h(\d\d)$", r"\1\2:\3"),
    (r"(\d{4},? (?:klo )?\d\d?)\.(\d\d)(?:\.(\d\d))?$", r"\1:\2:0\3"),
    (r"(^| )(\d\d?) ?([ap]\.? ?m\.?)$", r"\1\2:00 \3"),
    (r"(:\d\d(?: ?[ap]m)?)(?: - | to | ?[~–] ?).*$", r"\1"),  # noqa: RUF001
)
_CLOCK_HINT = (  # text without this skips the passes above, which are slow on short columns
    r"(?i)[:\x{ff1a}시時时点]|uhr|\dh\d|\d\W*[ap]\W*m|\d{8}.?\d\d|[-/]\d\d[t ]\d|\d{4},? .*\d\.\d\d"
)
_CLOCK = (
    r"^(?P<date>|.*?\D)(?P<prefix>오전|오후|午前|午後|上午|下午)? ?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d{1,3}(?:[.,]\d+)?))?"
    r" ?(?P<suffix>[ap]\.? ?m\.?)? ?(?P<utc>z|utc|gmt)?"
    r" ?(?:(?P<sign>[+-])(?P<offset_hour>\d\d?):?(?P<offset_minute>\d\d)?)?"
    r"(?P<year> \d{4})?(?: ?\(.*\)|\[.*\])?$"
)
_DATE_SUFFIX = re.compile(r"(?:(?<=\d)t|,? (?:at|um|à|a las|às|klo)|[,:_ -])*$")


class ClockFields(NamedTuple):
    """The fields of each cell. A cell with no readable time of day is all `dates`."""

    dates: pd.Series
    seconds: Floats  # since midnight, so 24:00 is 86,400; NaN where absent
    offsets: Floats  # seconds ahead of UTC; NaN where absent


def split_clocks(cells: pd.Series) -> ClockFields:
    """Split `cells` such as `3/4/2024 1:30 PM`, `2024-03-04T24:00+01:00` or `오후 1:30`."""
    original = cells.astype(TEXT).reset_index(drop=True)
    if not pc.any(pc.match_substring_regex(pa.array(original), _CLOCK_HINT)).as_py():
        return ClockFields(original, *np.full((2, len(original)), np.nan))
    text = original.str.replace("[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE} ]+", " ", regex=True)
    text = text.str.replace("\N{FULLWIDTH COLON}", ":").str.strip().str.lower()
    text = text.str.replace(r"(:\d\d) uhr$", r"\1", regex=True)
    for pattern, replacement in _RESPELLINGS:
        text = text.str.replace(pattern, replacement, regex=True)
    matches = pc.extract_regex(pa.table({"text": text})["text"].combine_chunks(), _CLOCK)

    def get_text(name: str) -> pd.Series:
        return pd.Series(pc.struct_field(matches, name), dtype=TEXT).fillna("")

    def get_numbers(name: str, default: float = 0) -> Floats:
        encoded = pc.struct_field(matches, name).fill_null("").dictionary_encode()
        numbers = [float(cell.replace(",", ".") or default) for cell in encoded.dictionary.tolist()]
        values: Floats = np.array(numbers).take(encoded.indices.to_numpy())
        return values

    hour, minute, second = get_numbers("hour", np.nan), get_numbers("minute"), get_numbers("second")
    meridiem = get_text("prefix") + get_text("suffix")
    is_afternoon = meridiem.str.contains("[p후後下]").to_numpy(dtype=bool)
    hour = np.where(meridiem.ne("") & (hour <= 12), hour % 12 + 12 * is_afternoon, hour)
    seconds = 3600 * hour + 60 * minute + second
    seconds[(seconds > SECONDS_PER_DAY) | (minute > 59) | (second >= 61)] = np.nan

    sign = get_text("sign")
    offsets = 3600 * get_numbers("offset_hour") + 60 * get_numbers("offset_minute")
    durations = (offsets - seconds) % SECONDS_PER_DAY
    are_ranges = np.ptp(offsets) > 0 and np.ptp(durations) == 0  # as in 13:00-14:00, 14:00-15:00
    offsets = np.where(sign.eq("-"), -offsets, offsets)
    offsets[(sign + get_text("utc")).eq("").to_numpy(dtype=bool) | are_ranges] = np.nan

    codes, distinct = get_text("date").factorize()
    dates = pd.array([_DATE_SUFFIX.sub("", date) for date in distinct], TEXT).take(codes)
    return ClockFields(
        (dates + get_text("year")).mask(np.isnan(seconds), original), seconds, offsets
    )
