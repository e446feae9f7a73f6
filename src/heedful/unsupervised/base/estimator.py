"""The base of the unsupervised estimators: input, fitting and distribution shift checks."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_array
from torch import nn

from heedful.base.estimator import Estimator, emit_warnings
from heedful.base.evaluation import UNSCORED, Evaluation
from heedful.base.splits import evaluate_unseen_samples
from heedful.base.trainer import Trainer, compute_data_fingerprint, hash_samples
from heedful.data.images.image_arrays import ImageCollection, open_source
from heedful.data.io.reader import is_table, read_table
from heedful.data.ragged import Flags, Floats, Integers
from heedful.data.records.layout import SeriesOptions
from heedful.data.rows.column_kinds import KindOptions
from heedful.data.rows.dataset import Rows, Schema, read_rows
from heedful.data.tables.table import Codes, Names, Table, format_list
from heedful.engine.budget import Budget
from heedful.engine.device import choose_hardware, use_seed
from heedful.errors import DataError
from heedful.report.page import Page, Section

Data = Rows | ImageCollection
_HASHES_KEY = "training_hashes"
_MIN_TRAINING_FRACTION = 0.5  # of the budget, however long the split takes
_SHIFT_ERROR_RATIO = 1.25  # of the held-out median; the 90th percentile must be exceeded too


@dataclass(kw_only=True, eq=False, repr=False)
class UnsupervisedEstimator(Estimator):
    """Methods take a frame, an array, a path, or what `prepare` made of one.

    Args:
        categories: columns to read as categories, whatever they look like.
        numbers: columns to read as numbers, whatever they look like.
        case_sensitive: whether categories that differ in letter case are distinct. None infers it.

    Attributes:
        evaluation_: the scores on held-out data against plain methods, and the verdict.
        history_: the losses during training.
        module_: the torch network.
        schema_: for a table, how each column is read, and which are passed through.
    """

    ignore: Names = None
    missing_values: Codes = None
    categories: Names = None
    numbers: Names = None
    case_sensitive: bool | None = None

    _ACCEPTS_IMAGES: ClassVar[bool] = True
    _REWRITES_CELLS: ClassVar[bool] = False
    MAX_IMAGE_SIDE: ClassVar[int | None] = None  # image files are downscaled to this on reading

    if TYPE_CHECKING:  # fitted attributes, which are not dataclass fields or options

        def __post_init__(self) -> None:
            self.module_: Any
            self.schema_: Schema | None
            self._learned: dict[str, Any]  # built-in types, saved in the model file

    def fit(self, data: Any, y: Any = None) -> Self:
        """Train with validation, evaluate on a test split, then refit on all of `data`.

        Invalid input leaves a fitted model unchanged. After Ctrl-C, the estimator holds the best
        model so far.
        """
        return self._fit_atomically(lambda estimator_copy: estimator_copy._fit(data))

    def _fit(self, data: Any) -> bool:
        is_warm_start, prepared, seed = (
            self.__sklearn_is_fitted__(),
            self.prepare(data),
            self._resolve_seed(),
        )
        if isinstance(prepared, Rows) and len(prepared) < 2:
            raise DataError(f"{prepared.source} has just 1 sample, and nothing can be learned.")
        hardware = choose_hardware(self.device, self.precision, is_wide=True)
        trainer = Trainer(hardware, Budget(self.budget), seed, self.progress)
        min_seconds = trainer.budget.allocate_seconds(_MIN_TRAINING_FRACTION)
        if is_warm_start:
            trainer.known_hashes = self._get_training_hashes(prepared)
        is_training = (
            self._select_training_cells(prepared, trainer) if isinstance(prepared, Rows) else None
        )
        if isinstance(prepared, Rows) and is_training is not None and not is_warm_start:
            prepared = prepared.fit_scales(is_training)
        # After a slow split.
        if min_seconds and (trainer.budget.allocate_seconds(1) or 0) < min_seconds:
            trainer.budget = Budget(f"{min_seconds + 0.001:.3f}")
        with use_seed(seed, hardware.device):
            if not is_warm_start:
                self.schema_ = prepared.schema if isinstance(prepared, Rows) else None
                self._learned = self._make_config(prepared)
                if isinstance(prepared, ImageCollection):
                    self._learned["white_points"] = prepared.white_points
                self.module_ = self._build_module()
            self.module_.to(hardware.device)
            self.evaluation_ = Evaluation(UNSCORED)
            with trainer.catch_late_interrupt():
                self._train_module(prepared, trainer, is_warm_start)
        self._store_history(trainer.history)
        self._learned |= {
            "trained_on": prepared.describe(),
            "fingerprint": compute_data_fingerprint(prepared),
        }
        if is_warm_start and self.evaluation_.scores.empty and trainer.find_known(prepared).any():
            self.evaluation_ = Evaluation("No verdict: too little of this data is new to it.")
        self._record_training_samples(prepared)
        self._learned["columns"] = prepared.table.names if isinstance(prepared, Rows) else []
        self._learned["features"] = _describe_features(prepared)
        self._set_features()
        return trainer.history.interrupted

    def prepare(self, data: Any, like: Data | None = None) -> Data:
        """Read and validate `data` once, for use in several calls.

        The schema is that of the fitted model, or before fitting that of `like`.
        """
        is_fitted = self.__sklearn_is_fitted__()
        schema = self.schema_ if is_fitted else like.schema if isinstance(like, Rows) else None
        is_raw_input = not isinstance(data, Data)
        data = open_source(data, max_side=self.MAX_IMAGE_SIDE) if is_raw_input else data
        is_images = isinstance(data, ImageCollection)
        if is_images and not self._ACCEPTS_IMAGES:
            raise DataError(f"{data.source} holds pictures, and this job is for tables.")
        if (is_fitted or like is not None) and is_images != (schema is None):
            kinds = ("a table", "pictures") if is_images else ("pictures", "a table")
            raise DataError("The model learned from {}, and is given {}.".format(*kinds))
        if is_images and is_fitted:
            data = data.with_white_points(self._learned.get("white_points", {}))
        elif is_images and isinstance(like, ImageCollection):
            data = data.with_white_points(like.white_points)
        elif isinstance(data, Rows) and schema and data.schema.encodings != schema.encodings:
            if data.schema.has_same_columns(schema):
                data = data.rescale(schema.encodings)
            else:
                data = replace(self._convert_to_rows(data.table, schema), given=data.given)
        elif not isinstance(data, Data):
            data = self._convert_to_rows(data, schema)
        emit_warnings(data.notes if is_raw_input else [])
        prepared: Data = data
        return prepared

    def evaluate(self, data: Any) -> Evaluation:
        """Evaluate the samples of `data` that were not trained on, or return `evaluation_`."""
        prepared = self._prepare_for_inference(data, check_shift=False)
        if compute_data_fingerprint(prepared) == self._learned["fingerprint"]:
            return self.evaluation_
        is_known = np.isin(hash_samples(prepared), self._get_training_hashes(prepared))
        evaluation = evaluate_unseen_samples(
            is_known,
            lambda indices: self._evaluate_samples(_select_samples(prepared, indices)),
            replace(self.evaluation_, details=None),
        )
        if is_known.all():
            return evaluation
        return self.evaluation_.renewed(None) if evaluation.scores.empty else evaluation

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _make_config(self, data: Data) -> dict[str, Any]:
        """Validate the options, and return the configuration for `_build_module`."""

    @abstractmethod
    def _build_module(self) -> nn.Module: ...

    @abstractmethod
    def _train_module(self, data: Any, trainer: Trainer, is_warm_start: bool) -> None:
        """Train `module_`, set `evaluation_`, and pass the held-out errors to `_remember`."""

    @abstractmethod
    def _evaluate_samples(self, data: Any) -> Evaluation: ...

    def _select_training_cells(self, data: Rows, trainer: Trainer) -> Flags | None:
        """Flag the cells that column scales may be fitted on. None selects all."""
        return np.isin(np.arange(len(data)), trainer.get_split(data).training)[:, None]

    def _get_training_hashes(self, data: Data) -> Integers:
        """Return the hashes of the training samples.

        A model that was saved without hashes recognizes only its complete training data.
        """
        if _HASHES_KEY in self._learned:
            return np.asarray(self._learned[_HASHES_KEY], np.int64)
        is_same = compute_data_fingerprint(data) == self._learned["fingerprint"]
        return hash_samples(data) if is_same else np.zeros(0, np.int64)

    def _record_training_samples(self, data: Data) -> None:
        earlier = self._learned.get(_HASHES_KEY, np.zeros(0, np.int32))
        self._learned[_HASHES_KEY] = np.union1d(earlier, hash_samples(data)).astype(np.int32)

    def _set_features(self) -> None:
        """Set the attributes that scikit-learn expects after `fit`, and so after loading."""
        columns = self._learned["columns"]
        count, names = self._learned.get("features", (len(columns), columns))
        self.__dict__.pop("feature_names_in_", None)
        if count:
            self.n_features_in_ = count
        if names:
            self.feature_names_in_ = np.array(names, dtype=object)

    def _compute_sample_errors(self, data: Any) -> Floats:
        """Return the model's error for each of a sample of the rows or images."""
        return np.zeros(0)

    def _fitted_module(self) -> Any:
        return super()._fitted_module()

    def _remember(self, errors: Floats) -> None:
        """Save the median and 90th percentile of `errors`, to detect distribution shift."""
        if len(errors) >= 20:
            self._learned["usual"] = np.quantile(errors, [0.5, 0.9]).tolist()

    def _prepare_for_inference(self, data: Any, check_shift: bool = True) -> Any:
        """Return the prepared `data`. With `check_shift`, warn of a distribution shift."""
        self._fitted_module().to(choose_hardware(self.device).device)
        prepared, reference_errors = self.prepare(data), self._learned.get("usual")
        if (
            check_shift
            and reference_errors
            and compute_data_fingerprint(prepared) != self._learned["fingerprint"]
        ):
            errors = self._compute_sample_errors(prepared)
            threshold = max(_SHIFT_ERROR_RATIO * reference_errors[0], reference_errors[1]) * (
                1 + 9 / max(len(errors), 1)
            )
            if len(errors) and (median_error := np.median(errors)) > threshold > 0:
                ratio_text = (
                    f"{median_error / reference_errors[0]:,.1f} times"
                    if reference_errors[0] > 1e-6
                    else "far above"
                )
                emit_warnings(
                    [
                        f"{prepared.source} is unlike what the model learned from: its error is "
                        f"{ratio_text} that on held-out data. Train on data like it."
                    ]
                )
        return prepared

    def _make_page(
        self, title: str, data: Data, evaluation: Evaluation, sections: list[Section]
    ) -> Page:
        subtitle = " ".join([*data.describe(), self.describe()])
        return Page(title=title, subtitle=subtitle, verdict=evaluation.verdict, sections=sections)

    def _convert_to_rows(self, data: Any, schema: Schema | None) -> Rows:
        original = data
        if is_array := not is_table(data):
            original = check_array(data, ensure_all_finite=False)
            data = pd.DataFrame(
                original, columns=self._get_array_column_names(original.shape[1]), copy=False
            )
        table = read_table(data, missing_values=self.missing_values)
        rows = self._read_rows(table, schema, is_array)
        return replace(rows, given=None if table.source != "the data" else original)

    def _read_rows(self, table: Table, schema: Schema | None, is_array: bool) -> Rows:
        return read_rows(
            table, SeriesOptions.from_estimator(self), schema, is_array, kinds=self._get_kinds()
        )

    def _get_kinds(self) -> KindOptions:
        return KindOptions(
            categories=self.categories,
            numbers=self.numbers,
            case_sensitive=self.case_sensitive,
            prefers_identifiers=self._REWRITES_CELLS,
        )

    def _get_array_column_names(self, column_count: int) -> list[str]:
        if not self.__sklearn_is_fitted__():
            return [f"x{index}" for index in range(column_count)]
        if column_count != len(names := self._learned["columns"]):
            raise DataError(
                f"X has {column_count} features, but {type(self).__name__} "
                f"is expecting {len(names)} "
                "features as input."
            )
        return list(names)

    def _get_summary(self) -> dict[str, str]:
        stored = _describe_stored_data(self.schema_) if self.schema_ else ["the mean picture"]
        stored += ["a 32-bit hash of each training sample"] * (_HASHES_KEY in self._learned)
        return {
            "trained on": " ".join(self._learned["trained_on"]),
            "stored data": "; ".join(stored),
        }

    def _get_state(self) -> dict[str, Any]:
        learned = dict(self._learned)
        # Saved as a tensor.
        hashes = {_HASHES_KEY: learned.pop(_HASHES_KEY)} if _HASHES_KEY in learned else {}
        return {"schema": self.schema_ and asdict(self.schema_), "learned": learned} | hashes

    def _set_state(self, state: dict[str, Any]) -> None:
        self.schema_ = state["schema"] and Schema.from_dict(state["schema"])
        self._learned = state["learned"] | (
            {_HASHES_KEY: state[_HASHES_KEY]} if _HASHES_KEY in state else {}
        )
        self._set_features()
        self.module_ = self._build_module()

    @property
    def _schema(self) -> Schema:
        assert self.schema_
        return self.schema_

    @property
    def _device(self) -> torch.device:
        device: torch.device = next(self._fitted_module().parameters()).device
        return device


def _describe_features(data: Data) -> tuple[int, list[str]]:
    """Return the input's column count, and its column names if all are strings."""
    if isinstance(data, ImageCollection):
        return 0, []
    names = list(getattr(data.given, "columns", data.table.names))
    is_named = not isinstance(data.given, np.ndarray) and all(isinstance(n, str) for n in names)
    return len(names), names if is_named else []


def _describe_stored_data(schema: Schema) -> list[str]:
    numbers = [encoding.name for encoding in schema.encodings if not encoding.categories]
    categories = [
        f"{encoding.name} ({encoding.width})"
        for encoding in schema.encodings
        if encoding.categories
    ]
    statistics = "the mean, standard deviation, frequent values and approximate quantiles"
    return [
        "the column names",
        *[f"the categories of {format_list(categories, len(categories))}"] * bool(categories),
        *[f"{statistics} of {format_list(numbers, 12)}"] * bool(numbers),
    ]


def _select_samples(data: Data, indices: Integers) -> Data:
    if len(indices) == len(data):
        return data
    return data.select(indices) if isinstance(data, Rows) else data.take(indices)
