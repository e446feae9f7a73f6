"""Binary bag-of-words features for texts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer

from heedful.data.io.reader import read_table
from heedful.data.tables.table import TEXT, Table
from heedful.data.text.corpus import load_corpus
from heedful.errors import DataError

MAX_BAG_WORDS = 1000


def add_word_columns(
    data: Any, column: str | None, words: Sequence[str] | None
) -> tuple[Table, list[str]]:
    """Return `data` as a table with a 0/1 column per word, and its original column names.

    If `words` is None, use the most frequent words that occur in at least two texts and at most
    half of them.
    """
    if column:
        table = read_table(data)
    else:
        lines, column = load_corpus(data), "text"
        table = Table(
            pd.DataFrame({column: pd.array(lines.texts, TEXT)}, lines.lines), lines.source
        )
    texts = table.read_labels(table.resolve_columns(column, "--text-column")[0]).fillna("")
    vocabulary = words and [word.strip("'") for word in words]
    vectorizer = CountVectorizer(
        binary=True, min_df=2, max_df=0.5, max_features=MAX_BAG_WORDS, vocabulary=vocabulary
    )
    try:
        counts = vectorizer.fit_transform(texts).astype(np.uint8).toarray()
    except ValueError as error:
        raise DataError(f"{table.source} has too few texts that share words.") from error
    bag = pd.DataFrame(
        counts, table.frame.index, [f"'{word}'" for word in vectorizer.get_feature_names_out()]
    )
    return replace(table, frame=pd.concat([table.frame, bag], axis=1)), table.names
