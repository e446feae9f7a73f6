"""The training, validation and test split of a continuous text."""

import numpy as np

from heedful.base.splits import HELD_OUT_FRACTION, MIN_HELD_OUT_COUNT, Split
from heedful.data.ragged import Flags, Integers
from heedful.data.text.corpus import Corpus

_MIN_DUPLICATE_LENGTH = 30  # characters; shorter lines can repeat by coincidence
_LONG_LINE_LENGTH = 200


def split_text_tail(corpus: Corpus, keys: Integers, is_known: Flags, max_characters: int) -> Split:
    """Hold out the last two segments of `corpus`, each of up to `max_characters`.

    Lines that duplicate earlier text are excluded from both segments.
    """
    lengths = np.array([len(text) for text in corpus.texts])
    size = min(HELD_OUT_FRACTION / 2 * lengths.sum(), max_characters)
    segment_indices = np.minimum(np.cumsum(lengths[::-1])[::-1] // max(size, 1), 2)
    held_out = []
    for segment in (1, 0):
        is_duplicate = is_known | np.isin(keys, keys[segment_indices > segment])
        preceding_text = "".join(corpus.take(np.flatnonzero(segment_indices > segment)).texts)
        for row in np.flatnonzero(
            (segment_indices == segment) & (lengths >= _LONG_LINE_LENGTH)
        ):  # chunks of a long line can start at any offset
            is_duplicate[row] |= any(
                corpus.texts[row][start : start + 60] in preceding_text
                for start in (0, _LONG_LINE_LENGTH - 60)
            )
        is_mostly_duplicate = lengths[is_duplicate & (segment_indices == segment)].sum() > size / 2
        held_out.append(
            (segment_indices == segment)
            & ~(is_duplicate & (is_mostly_duplicate | (lengths >= _MIN_DUPLICATE_LENGTH)))
        )
    if min(lengths[rows].sum() for rows in held_out) < max(MIN_HELD_OUT_COUNT**2, size / 10):
        return Split(np.arange(len(corpus)), *np.zeros((2, 0), dtype=np.int64))
    return Split(*map(np.flatnonzero, (segment_indices == 2, *held_out)))
