"""Decide whether labels that differ only in letter case are one class or several."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from heedful.base.estimator import emit_warnings
from heedful.base.verdict import check_auroc
from heedful.data.ragged import Integers
from heedful.data.tables.table import format_list

type FeatureExtractor = Callable[[Integers], Any]  # sample indices to a dense or sparse matrix

_MIN_SAMPLE_COUNT, _MAX_SAMPLE_COUNT = 8, 200  # of each spelling, to compare the two
_MIN_ALPHABET_SIZE = 10  # among so many one-letter labels, c and C are two classes


def merge_spellings(
    labels: Sequence[Any],
    known_labels: Sequence[Any],
    extract_features: FeatureExtractor,
    case_sensitive: bool | None,
) -> list[Any]:
    """Give each label its canonical letter case, unless the two spellings' samples differ.

    The canonical spelling is the one in `known_labels`, or else the most frequent.
    """
    counts = Counter(label for label in labels if isinstance(label, str))
    spellings: dict[str, list[str]] = defaultdict(list)
    for label in dict.fromkeys([*known_labels, *dict(counts.most_common())]):
        if isinstance(label, str):
            spellings[unicodedata.normalize("NFKC", label).casefold()].append(label)
    is_alphabet = sum(len(folded) == 1 for folded in spellings) >= _MIN_ALPHABET_SIZE
    if case_sensitive or (case_sensitive is None and (is_alphabet or len(spellings) == 1)):
        return list(labels)
    array, replacements = np.array(labels, dtype=object), {}
    for canonical, *variants in spellings.values():
        for variant in set(variants).difference(known_labels):
            indices = (np.flatnonzero(array == spelling) for spelling in (canonical, variant))
            if case_sensitive is False or not _are_separable(extract_features, *indices):
                replacements[variant] = canonical
    if replacements and case_sensitive is None:
        pairs = format_list(f"{old!r} as {new!r}" for old, new in sorted(replacements.items()))
        emit_warnings(
            [f"Read the label {pairs}, as the examples are alike. --case-sensitive keeps both."]
        )
    return [replacements.get(label, label) for label in labels]


def _are_separable(extract_features: FeatureExtractor, first: Integers, second: Integers) -> bool:
    """Return whether leave-one-out similarity separates `first` from `second` above chance."""
    if min(len(first), len(second)) < _MIN_SAMPLE_COUNT:
        return False
    first, second = (
        indices[:: len(indices) // _MAX_SAMPLE_COUNT + 1] for indices in (first, second)
    )
    similarities = cosine_similarity(extract_features(np.concatenate([first, second])))
    np.fill_diagonal(similarities, np.nan)
    to_first, to_second = (np.nanmean(part, 1) for part in np.hsplit(similarities, [len(first)]))
    auroc = roc_auc_score(np.arange(len(similarities)) < len(first), to_first - to_second)
    return check_auroc(auroc, len(first), len(second)) is None
