"""Splitting samples into training, validation and test sets."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from heedful.base.evaluation import Evaluation
from heedful.data.ragged import Flags, Integers

HELD_OUT_FRACTION, MIN_HELD_OUT_COUNT = 0.1, 10  # in each held-out part
_MIN_GROUP_COUNT = 4  # in each held-out set, if its minimum sample count includes duplicates


class TrainingDataMixin:
    """Holds the last fit's data for baselines and near-copy checks. No file or pickle gets it."""

    _training_data: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_training_data"}


class Split(NamedTuple):
    """With too little data to hold any out, `validation` and `test` are empty."""

    training: Integers
    validation: Integers
    test: Integers

    @property
    def held_out_fraction(self) -> float:
        return 1 - len(self.training) / sum(map(len, self))


def split_randomly(keys: Integers, is_known: Flags, max_count: int, seed: int) -> Split:
    """Split at random, with at most about `max_count` samples in each held-out set.

    Samples with equal `keys` stay together, and go to the training set if any of them has
    `is_known` set.
    """
    new_keys = np.random.default_rng(seed).permutation(np.setdiff1d(keys, keys[is_known]))
    mean_group_size = max(np.isin(keys, new_keys).sum() / max(len(new_keys), 1), 1)
    group_count = min(
        int(HELD_OUT_FRACTION * len(new_keys)),
        max(int(max_count / mean_group_size), MIN_HELD_OUT_COUNT),
    )
    group_count = (
        group_count
        if group_count >= _MIN_GROUP_COUNT and group_count * mean_group_size >= MIN_HELD_OUT_COUNT
        else 0
    )
    validation, test = (
        np.isin(keys, new_keys[:group_count]),
        np.isin(keys, new_keys[group_count : 2 * group_count]),
    )
    return Split(*map(np.flatnonzero, (~validation & ~test, validation, test)))


def evaluate_unseen_samples(
    is_known: Flags, score: Callable[[Integers], Evaluation], training_evaluation: Evaluation
) -> Evaluation:
    """Score the samples not in `is_known`, or return `training_evaluation` if there are none."""
    if is_known.all():
        return training_evaluation.prefaced("None of this is new to it. When it was trained:")
    evaluation = score(np.flatnonzero(~is_known))
    if is_known.any():
        return evaluation.adding(
            f"Not scored: {is_known.sum():,} that it had learned from, or nearly so."
        )
    return evaluation


def encode_checksums(keys: Integers) -> str:
    """Encode the checksums of the training samples as base64, for a model file."""
    return base64.b64encode(keys.astype("<u4").tobytes()).decode()


def decode_checksums(text: str) -> Integers:
    """Decode the result of `encode_checksums`."""
    return np.frombuffer(base64.b64decode(text), "<u4").astype(np.int64)
