"""RBMs for tables and images: the encoding of visible units, and imputation by sampling."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor, nn

from heedful.nn.columns import ColumnChannels
from heedful.nn.models.rbm import BoltzmannMachine, VisibleUnits
from heedful.nn.noise_table import NoiseTable

UnitKind = Literal["binary", "gaussian", "category"]
_MAX_NORMAL_SCORE, _KNOT_COUNT = 4.0, 401  # the grid of each column's saved quantiles
_MEAN_FIELD_STEPS, _AVERAGED_STEPS = 8, 40
_GROUP_SIZE = 5  # the minimum number of rows that a saved value describes


class TabularRBM(nn.Module):
    """An RBM on the cells of a table.

    A Gaussian unit holds the normal score of a number, which removes skew and scale. The
    probability of a binary unit is its cell scaled to [0, 1] between the first and last level.
    Columns that are `exact` take only the values of their levels.
    """

    order: Tensor
    ends: Tensor
    exact: Tensor
    quantiles: Tensor
    is_log = False

    def __init__(
        self,
        levels: Sequence[Sequence[float]],
        kinds: Sequence[UnitKind],
        numeric: Sequence[bool],
        exact: Sequence[bool],
        hidden_units: int,
    ) -> None:
        super().__init__()
        binary, gaussian, category = (
            [index for index, column_kind in enumerate(kinds) if column_kind == kind]
            for kind in ("binary", "gaussian", "category")
        )
        self.columns, self.counts = (
            ColumnChannels([column_levels[:1] for column_levels in levels], numeric),
            [len(binary), len(gaussian), len(category)],
        )
        units = VisibleUnits(len(binary), len(gaussian), [len(levels[index]) for index in category])
        self.machine = BoltzmannMachine(units, hidden_units)
        ends = (
            torch.tensor([[levels[index][0], levels[index][-1]] for index in binary])
            .view(-1, 2)
            .float()
            .T
        )
        self.register_buffer("order", torch.tensor(binary + gaussian + category), persistent=False)
        self.register_buffer("ends", ends, persistent=False)
        self.register_buffer(
            "exact", torch.tensor([exact[index] for index in gaussian]).bool(), persistent=False
        )
        self._exact_levels = [levels[index] if exact[index] else () for index in gaussian]
        self.register_buffer("quantiles", torch.zeros(len(gaussian), _KNOT_COUNT))

    @torch.no_grad()
    def initialize(self, cells: Tensor, resampled_rows: Tensor | None = None) -> None:
        """Initialize from `cells`, or from those of its rows that `resampled_rows` indexes."""
        selection = slice(None) if resampled_rows is None else resampled_rows
        numbers = cells[:, self.order].split(self.counts, 1)[1]
        probabilities = torch.special.ndtr(
            torch.linspace(-_MAX_NORMAL_SCORE, _MAX_NORMAL_SCORE, _KNOT_COUNT, device=cells.device)
        )
        for index, column in enumerate(numbers.T):
            values = _replace_rare_values(column, self._exact_levels[index])[selection]
            self.quantiles[index] = values.nanquantile(
                probabilities, interpolation="nearest"
            ).nan_to_num()
        self.machine.initialize(self.encode_visible(cells[selection]))

    def encode_visible(self, cells: Tensor, noise_source: NoiseTable | None = None) -> Tensor:
        """Convert `cells` to visible units.

        With `noise_source`, binary units are sampled, and tied numbers get random normal scores
        within their quantile range.
        """
        binary, numbers, codes = self.columns.mask_unknown_categories(cells)[:, self.order].split(
            self.counts, 1
        )
        probabilities = (
            (binary - self.ends[0]) / (self.ends[1] - self.ends[0]).clamp(min=1e-9)
        ).clamp(0, 1)
        if noise_source:
            probabilities = (probabilities - noise_source.uniform(probabilities)).ceil().clamp(0, 1)
        groups = self.machine.units.groups
        return torch.cat(
            [
                probabilities,
                self._to_normal_scores(numbers, noise_source),
                groups.encode_cells(codes) if groups else codes,
            ],
            1,
        )

    def decode_visible(self, v: Tensor) -> Tensor:
        binary, scores, categories = v.split(self.machine.units.sizes, 1)
        return self._assemble_cells(binary, self._from_normal_scores(scores), categories)

    def predict_cells(self, cells: Tensor, _: None = None) -> Tensor:
        """Return the mean of each number and the mode of each category over a Gibbs chain."""
        binary, numbers, categories = self._estimate_means(cells).split(self.machine.units.sizes, 1)
        is_number = self.columns.numeric[self.order[: self.counts[0]]]
        return self._assemble_cells(binary.where(is_number, binary.round()), numbers, categories)

    def draw(self, cells: Tensor, _: None, seed: int, steps: int = 100) -> Tensor:
        v, noise_source = self.encode_visible(cells, NoiseTable(seed + 1)), NoiseTable(seed)
        samples = self.machine().gibbs(self.fill_mean_field(v), steps, noise_source, ~v.isnan())
        return cells.where(~cells.isnan(), self.decode_visible(samples))

    def fill_mean_field(self, v: Tensor, steps: int = _MEAN_FIELD_STEPS) -> Tensor:
        """Return `v` with its missing units filled by `steps` mean-field updates."""
        if (is_known := ~v.isnan()).all():
            return v
        energy, v = self.machine(), v.where(is_known, self.machine.centre)
        for _ in range(steps):
            v = v.where(is_known, energy.visible_means(energy.hidden_logits(v).sigmoid()))
        return v

    def _estimate_means(self, cells: Tensor) -> Tensor:
        """Return the visible means over a Gibbs chain, with numbers instead of normal scores."""
        v, energy, noise_source = (
            self.encode_visible(cells),
            self.machine(),
            NoiseTable(0, is_shared=True),
        )
        is_known, v, gaussian = ~v.isnan(), self.fill_mean_field(v), self.machine.units.gaussian
        total = torch.zeros_like(v)
        for step in range(_AVERAGED_STEPS):
            means = energy.visible_means(h := energy.sample_hidden(v, noise_source))
            normal_offset = torch.special.ndtri(
                torch.tensor((step * 17 % _AVERAGED_STEPS + 0.5) / _AVERAGED_STEPS)
            )
            means[:, gaussian] = self._from_normal_scores(
                means[:, gaussian] + normal_offset / energy.precision.sqrt()
            )
            total += means
            v = v.where(is_known, energy.sample_visible(h, noise_source))
        return total / _AVERAGED_STEPS

    def _to_normal_scores(self, numbers: Tensor, noise_source: NoiseTable | None) -> Tensor:
        table, values = self.quantiles, numbers.T.contiguous()
        if not len(table):
            return numbers
        below, above = (torch.searchsorted(table, values, right=right) for right in (False, True))
        first, last = (
            table.gather(1, index.clamp(0, _KNOT_COUNT - 1)) for index in (below - 1, below)
        )
        interpolated = below - 1 + ((values - first) / (last - first + 1e-12)).clamp(0, 1)
        low, high = (
            torch.special.ndtr(
                (index.where(above > below, interpolated) / (_KNOT_COUNT - 1) * 2 - 1)
                * _MAX_NORMAL_SCORE
            )
            for index in (below - 0.5, above - 0.5)
        )
        scores = torch.special.ndtri(
            low.lerp(high, noise_source.uniform(numbers).T) if noise_source else (low + high) / 2
        )
        return torch.where(numbers.isnan(), torch.nan, scores.T)

    def _from_normal_scores(self, scores: Tensor) -> Tensor:
        positions = ((scores / _MAX_NORMAL_SCORE + 1) / 2 * (_KNOT_COUNT - 1)).clamp(
            0, _KNOT_COUNT - 1.001
        )
        positions = positions.round().clamp(max=_KNOT_COUNT - 2).where(self.exact, positions).T
        low, high = (self.quantiles.gather(1, positions.long() + offset) for offset in (0, 1))
        return low.lerp(high, positions.frac()).T

    def _assemble_cells(self, binary: Tensor, numbers: Tensor, categories: Tensor) -> Tensor:
        groups = self.machine.units.groups
        codes = groups.value[groups.argmax_per_column(categories)] if groups else categories
        parts = [self.ends[0].lerp(self.ends[1], binary), numbers, codes]
        return torch.cat(parts, 1)[:, self.order.argsort()]


def _replace_rare_values(column: Tensor, levels: Sequence[float]) -> Tensor:
    """Return `column` with no value that would identify a row in the saved quantiles.

    Values become the nearest of `levels`, if there are any. Otherwise the rare ones are sorted into
    groups, and moved to a line through the groups' means.
    """
    values = column.cpu().numpy().astype(float)
    known = np.flatnonzero(~np.isnan(values))
    if len(levels):
        grid = np.array(levels)
        values[known] = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values[known])]
        return column.new_tensor(values)
    _, inverse, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    rare = known[counts[inverse] < _GROUP_SIZE]
    rare = rare[np.argsort(values[rare])]
    if (group_count := len(rare) // _GROUP_SIZE) >= 2:
        ranks = np.arange(len(rare))
        groups = ranks * group_count // len(rare)
        centres, means = (
            np.bincount(groups, x) / np.bincount(groups) for x in (ranks, values[rare])
        )
        values[rare] = make_interp_spline(centres, means, k=1)(ranks)
    elif len(rare):
        values[rare] = values[known].mean()
    return column.new_tensor(values)


class PixelRBM(nn.Module):
    """An RBM on flattened images. A pixel's brightness is the probability of its unit."""

    def __init__(self, pixels: int, hidden_units: int) -> None:
        super().__init__()
        self.machine = BoltzmannMachine(VisibleUnits(pixels, 0, ()), hidden_units)

    def initialize(self, pixels: Tensor) -> None:
        self.machine.initialize(self.encode_visible(pixels))

    def encode_visible(self, pixels: Tensor, noise_source: NoiseTable | None = None) -> Tensor:
        return (
            pixels.clone().gt_(noise_source.uniform(pixels)) if noise_source else pixels.clamp(0, 1)
        )

    def fill_mean_field(self, v: Tensor) -> Tensor:
        return v
