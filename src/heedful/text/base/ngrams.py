"""Count-based baselines for next-token and masked-token prediction."""

import numpy as np
import pandas as pd

from heedful.data.ragged import Floats, Integers

_DISCOUNT = 0.75
_MAX_TRAINING_TOKENS = 3_000_000  # taken from the end of the training text


def compute_ngram_losses(
    training: Integers, test: Integers, vocabulary_size: int, max_order: int = 7
) -> list[Floats]:
    """Return the cross-entropy of each test token under n-gram models, for n = 1, 2, ...

    Each order uses absolute discounting and is interpolated with the order below it.
    """
    training = training[-_MAX_TRAINING_TOKENS:]
    tokens, test_start = np.concatenate([training, test]), len(training)
    contexts, probabilities, losses = (
        np.zeros_like(tokens),
        np.full(len(test), 1 / vocabulary_size),
        [],
    )
    for _ in range(max_order):
        ngram_ids, distinct = pd.factorize(contexts * vocabulary_size + tokens)
        counts = np.bincount(ngram_ids[:test_start], minlength=len(distinct))
        totals, continuation_counts = (
            np.bincount(distinct // vocabulary_size, weights)[contexts[test_start:]]
            for weights in (counts, counts > 0)
        )
        discounted = np.maximum(counts[ngram_ids[test_start:]] - _DISCOUNT, 0)
        interpolated = (discounted + _DISCOUNT * continuation_counts * probabilities) / np.maximum(
            totals, 1
        )
        probabilities = np.where(totals > 0, interpolated, probabilities)
        losses.append(-np.log(probabilities))
        contexts = np.concatenate([[len(distinct)], ngram_ids[:-1]])
    return losses


def predict_from_neighbours(training: Integers, test: Integers, positions: Integers) -> Integers:
    """Return, for each position, the most frequent training token between its neighbours.

    Back off to one neighbour, and then to the most frequent token overall.
    """

    def tabulate_contexts(tokens: Integers) -> pd.DataFrame:
        return pd.DataFrame(
            {"left": np.roll(tokens, 1), "right": np.roll(tokens, -1), "it": tokens}
        )

    training_contexts, queries = (
        tabulate_contexts(training[-_MAX_TRAINING_TOKENS:]),
        tabulate_contexts(test).iloc[positions],
    )
    predictions = np.full(len(positions), np.bincount(training).argmax())
    for key_columns in (["right"], ["left"], ["left", "right"]):
        most_frequent = (
            training_contexts.value_counts([*key_columns, "it"])
            .reset_index()
            .drop_duplicates(key_columns)
        )
        matches = (
            queries[key_columns].merge(most_frequent, how="left", on=key_columns)["it"].to_numpy()
        )
        predictions = np.where(np.isnan(matches), predictions, matches).astype(np.int64)
    return predictions
