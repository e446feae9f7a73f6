"""The base of the estimators that encode rows and images as vectors."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from torch import Tensor

from heedful.data.images.image_arrays import ImageCollection
from heedful.data.ragged import Integers
from heedful.data.rows.column_kinds import FREE_TEXT, has_sentences
from heedful.data.rows.column_selection import NoColumnsError
from heedful.data.rows.dataset import Rows, Schema
from heedful.data.rows.rewriting import append_columns, wrap_like_input
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import Names, Table
from heedful.errors import DataError
from heedful.unsupervised.base.autoencoding import MAX_SIDE_LENGTH
from heedful.unsupervised.base.estimator import Data, UnsupervisedEstimator
from heedful.unsupervised.base.output_columns import choose_column_names
from heedful.unsupervised.base.shown_columns import resolve_displayed_columns

_MAX_LABEL_COLUMNS = 3  # discrete columns beside texts, such as a topic, a rating and a split


@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingEstimator(TransformerMixin, UnsupervisedEstimator):  # type: ignore[misc]
    MAX_IMAGE_SIDE: ClassVar[int | None] = 2 * MAX_SIDE_LENGTH

    def transform(self, data: Any) -> Any:
        """Return the codes: a DataFrame for a DataFrame or a table file, otherwise an array."""
        prepared = self._prepare_for_inference(data)
        codes = self._encode(prepared, np.arange(len(prepared)))
        if isinstance(prepared, ImageCollection):
            return codes
        return wrap_like_input(prepared, pd.DataFrame(codes, columns=self.get_feature_names_out()))

    def codes(self, data: Any, color: str | None = None) -> pd.DataFrame:
        """Return the output of the command: the codes, and the columns that are not encoded."""
        prepared = self._prepare_for_inference(data)
        codes = self._encode(prepared, np.arange(len(prepared)))
        retained = select_passthrough_columns(prepared, color)
        names = choose_column_names(retained, self.get_feature_names_out()).values()
        return append_columns(retained, dict(zip(names, codes.T, strict=True)))

    def check(self, data: Data, color: str | None = None, show: Names = None) -> None:
        """Raise the errors that `codes` and `report` would raise. Works before fitting."""
        resolve_displayed_columns(data, show, color)
        if color:
            from heedful.unsupervised.base.map_reporting import get_colour_values

            get_colour_values(data, color)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        self._fitted_module()
        return np.array(
            [f"code_{index + 1}" for index in range(self._learned["size"])], dtype=object
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @abstractmethod
    def _encode(self, data: Any, rows: Integers) -> Channels: ...

    def _read_rows(self, table: Table, schema: Schema | None, is_array: bool) -> Rows:
        """Raise DataError for a table of texts and labels, as only the labels would be encoded."""
        try:
            rows = super()._read_rows(table, schema, is_array)
        except NoColumnsError as error:
            _check_no_texts(table, error.left_out, 2)
            raise
        encodings = rows.schema.encodings
        are_labels = all(len(encoding.exact) == len(encoding.levels) for encoding in encodings)
        if not schema and len(encodings) <= (_MAX_LABEL_COLUMNS if are_labels else 1):
            is_one_label = are_labels and len(encodings) == 1
            _check_no_texts(table, rows.schema.left_out, 2 if is_one_label else 4)
        return rows

    def _decode_images(self, x: Tensor) -> Any:
        """Convert flat pixels from 0 to 1 to images in the format of the training data."""
        white_point = self._learned["white"]
        pixels = white_point * x.clamp(0, 1).unflatten(1, self._learned["picture"]).permute(
            0, 2, 3, 1
        )
        images = pixels.squeeze(3).cpu().numpy()
        return images.round().astype(np.uint8) if white_point == 255 else images

    def _decode_table(self, cells: Channels, index: pd.Index | None = None) -> Any:
        """Decode `cells` to a DataFrame, or to an array if the model was fitted on one."""
        columns = {
            encoding.name: encoding.decode(cells[:, column_index])
            for column_index, encoding in enumerate(self._schema.encodings)
        }
        frame = pd.DataFrame(columns, index)
        return frame.to_numpy() if self._learned["plain"] else frame


def _check_no_texts(table: Table, left_out: dict[str, str], min_words: int) -> None:
    for name, reason in left_out.items():
        if reason == FREE_TEXT and has_sentences(table, name, min_words):
            raise DataError(
                f"{table.source} is mostly the texts in {name!r}, which the codes would leave out. "
                f"To embed the texts, pass --method rbm --text-column {name!r}. "
                f"To embed the other columns, pass --ignore {name!r}."
            )


def select_passthrough_columns(data: Data, color: str | None) -> pd.DataFrame:
    """Return the input's columns that are written beside the codes."""
    if isinstance(data, ImageCollection):
        return data.table()
    selected = {*data.schema.left_out, *data.table.resolve_columns(color, "--color")}
    return data.table.frame[[name for name in data.table.names if name in selected]]
