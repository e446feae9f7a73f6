"""From the network's output to the cells that are written: the ensemble, then the constraints."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from heedful.data.ragged import Flags, Floats
from heedful.data.rows.dataset import Rows
from heedful.data.tables.columns import Channels
from heedful.data.tables.privacy import MIN_SHARED_COUNT
from heedful.unsupervised.constraints.discovery import discover_constraints
from heedful.unsupervised.constraints.enforcement import (
    deserialize_constraints,
    enforce_constraints,
    serialize_constraints,
    to_cells,
    to_values,
)
from heedful.unsupervised.constraints.relations import Constraint
from heedful.unsupervised.impute.baselines import REGRESSION, LinearImputer
from heedful.unsupervised.impute.ensemble import (
    NETWORK,
    Table,
    Weights,
    fit_error_ratios,
    fit_weights,
    look_up_by_gap_class,
    predict_members,
)

_MIN_WEIGHT_TO_NAME = 0.01


@dataclass(frozen=True)
class ImputationPipeline:
    """With no `weights`, the network's cells are used as they are.

    Its methods take `visible`, the cells of `rows` with NaN where they are missing or hidden, and
    `network_cells`, the network's prediction from them for the rows that `is_selected` marks.
    """

    weights: Weights = field(default_factory=dict)
    regression: LinearImputer | None = None
    error_ratios: Table | None = None  # of the ensemble to the network, for a log's draws
    constraints: list[Constraint] = field(default_factory=list)

    @classmethod
    def fit(cls, rows: Rows, visible: Channels, validation: Flags, network_cells: Channels) -> Self:
        regression = LinearImputer.fit(rows.schema, visible)
        predictions = predict_members(rows, visible, validation.any(1), network_cells, regression)
        weights = fit_weights(rows, predictions, validation)
        ratios = None
        if rows.series is not None:
            ratios = fit_error_ratios(rows, predictions, weights, validation)
        return cls(weights, regression if REGRESSION in weights else None, ratios)

    def refit(self, rows: Rows, visible: Channels) -> Self:
        """Fit the regression and the constraints on `visible`, and keep the weights."""
        values = np.where(np.isnan(visible), np.nan, rows.values)
        return replace(
            self,
            regression=self.regression and LinearImputer.fit(rows.schema, visible),
            constraints=discover_constraints(values, rows.schema.encodings, MIN_SHARED_COUNT),
        )

    def combine(
        self, rows: Rows, visible: Channels, is_selected: Flags, network_cells: Channels
    ) -> Channels:
        if not self.weights or not is_selected.any():
            return network_cells
        predictions = predict_members(rows, visible, is_selected, network_cells, self.regression)
        combined = network_cells.copy()
        combined[is_selected] = predictions.combine(self.weights)
        return combined

    def get_draw_transform(self, rows: Rows, network_cells: Channels) -> tuple[Channels, Channels]:
        """Return the scale and shift that give a log's draws the ensemble's mean and spread."""
        assert self.error_ratios
        combined = self.combine(rows, rows.cells, np.isnan(rows.cells).any(1), network_cells)
        scale = np.where(
            rows.schema.numeric, look_up_by_gap_class(rows, rows.cells, self.error_ratios), 1
        )
        return scale, (combined - scale * network_cells) * rows.schema.numeric

    def constrain(self, rows: Rows, cells: Channels, is_free: Flags) -> Floats:
        """Bring the cells that are `is_free` into their columns' ranges and the constraints.

        The result is float64, as float32 cannot hold the last digit of a large sum.
        """
        low, high = np.array(
            [(levels[0], levels[-1]) for levels in rows.schema.get_standardized_levels()]
        ).T
        if rows.series is not None:  # a log may have moved on, so its own range counts too
            low = np.fmin(low, np.fmin.reduce(rows.cells))
            high = np.fmax(high, np.fmax.reduce(rows.cells))
        result, encodings = (
            np.clip(cells, np.where(rows.schema.numeric, low, 0), high),
            rows.schema.encodings,
        )
        if self.constraints and (is_selected := is_free.any(1)).any():
            is_free = is_free[is_selected]
            proposals = to_values(result[is_selected], encodings)
            values = np.where(is_free, proposals, rows.values[is_selected])
            values = enforce_constraints(self.constraints, encodings, values, is_free)
            result[is_selected] = to_cells(values, encodings)
        return result

    def describe_members(self, rows: Rows, hidden: Flags) -> str:
        """Name each member's mean weight in the `hidden` cells, unless the network has it all."""
        visible = np.where(hidden, np.float32(np.nan), rows.cells)
        weights = {
            name: look_up_by_gap_class(rows, visible, table)[hidden].mean()
            for name, table in self.weights.items()
        }
        used = {name: weight for name, weight in weights.items() if weight >= _MIN_WEIGHT_TO_NAME}
        if set(used) <= {NETWORK}:
            return ""
        return f"Weights: {', '.join(f'{name} {weight:.0%}' for name, weight in used.items())}."

    def to_dict(self) -> dict[str, Any]:
        return {
            "weights": self.weights,
            "regression": self.regression and self.regression.to_dict(),
            "error_ratios": self.error_ratios,
            "constraints": serialize_constraints(self.constraints),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        regression = saved["regression"] and LinearImputer.from_dict(saved["regression"])
        constraints = deserialize_constraints(saved["constraints"])
        return cls(saved["weights"], regression, saved["error_ratios"], constraints)
