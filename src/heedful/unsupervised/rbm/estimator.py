"""The estimator behind `heedful embed --method rbm`."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from heedful.base.estimator import validate_integer
from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.trainer import Trainer, apply_in_chunks, group_samples, sample_row_indices
from heedful.base.verdict import format_count
from heedful.data.images.image_arrays import ImageCollection
from heedful.data.io.reader import read_table
from heedful.data.io.source import get_format_suffix
from heedful.data.ragged import Floats, Integers
from heedful.data.records.layout import SeriesOptions
from heedful.data.rows.dataset import Rows, Schema, read_rows
from heedful.data.tables.columns import Channels
from heedful.data.tables.table import Names
from heedful.data.text.bag_of_words import add_word_columns
from heedful.data.text.corpus import Corpus
from heedful.errors import DataError
from heedful.nn.models.tabular_rbm import PixelRBM
from heedful.nn.noise_table import NoiseTable
from heedful.report.page import Page
from heedful.unsupervised.base import autoencoding, rbm_training
from heedful.unsupervised.base.encoder_estimator import EmbeddingEstimator
from heedful.unsupervised.base.estimator import Data
from heedful.unsupervised.base.rbm_training import ContrastiveDivergence
from heedful.unsupervised.rbm.baselines import MIXTURE, score_mixture

INDEPENDENT_UNITS = "independent units"
MAX_HIDDEN_UNITS = 8192
_CHAIN_COUNT, _QUICK_STEPS, _SAMPLING_STEPS = 64, 500, 1000
_MAX_BASELINE_ROWS = 3000
_MIN_MARGIN = 0.1  # nats per example, about the error of the quick estimates


class Likelihood(NamedTuple):
    """Log-likelihoods in nats per example. `forward` tends to be high, and `reverse` low."""

    forward: float
    reverse: float
    independent: float  # exact, of the model with no hidden units


@dataclass(eq=False, repr=False)
class RBM(EmbeddingEstimator):
    """A restricted Boltzmann machine for tables, images, or texts as bags of words.

    `transform` returns the activation probability of each hidden unit. See docs/rbm.md.
    """

    hidden_units: int | None = None
    _: KW_ONLY
    gibbs_steps: int = 3
    persistent: bool | None = None
    batch_size: int = rbm_training.BATCH_SIZE
    epochs: float | None = None
    text_column: str | None = None

    def sample(self, count: int = 1, fixed: Mapping[str, Any] | None = None) -> Any:
        """Return `count` new rows or images.

        `fixed` maps column names to one value, or to one value for each row.
        """
        machine, noise_source = self._fitted_module().machine, NoiseTable(self._resolve_seed())
        count = validate_integer(count, "The count", 1, 10**7)
        v = torch.full((count, machine.units.count), torch.nan, device=self._device)
        cells = self._encode_fixed_cells(count, fixed) if fixed else None
        v = v if cells is None else self.module_.encode_visible(cells, noise_source)
        base, target, is_known = machine.get_independent_energy(), machine(), ~v.isnan()
        with torch.no_grad():
            v = v.nan_to_num()
            for beta in np.linspace(0, 1.25, _SAMPLING_STEPS).clip(max=1).tolist():
                v = base.interpolate_to(target, beta).gibbs(v, 1, noise_source, is_known)
        samples = self._decode_samples(v)
        for name, values in pd.DataFrame(dict(fixed or {}), range(count)).items():
            if isinstance(samples, pd.DataFrame):
                samples[name] = values.where(values.notna(), samples[name])
            else:
                samples[values.notna(), self._schema.names.index(str(name))] = values.dropna()
        return samples

    @torch.no_grad()
    def gibbs(self, data: Any, steps: int = 1) -> Any:
        """Return the rows or images after `steps` steps of Gibbs sampling."""
        noise_source, prepared = NoiseTable(self._resolve_seed()), self._prepare_for_inference(data)
        v = self.module_.fill_mean_field(
            self._make_visible_loader(prepared)(np.arange(len(prepared)), noise_source)
        )
        return self._decode_samples(self.module_.machine().gibbs(v, steps, noise_source))

    def free_energy(self, data: Any) -> Floats:
        """Return each sample's free energy. Lower is more likely.

        A missing cell is replaced by its conditional mean.
        """
        prepared = self._prepare_for_inference(data)
        return self._apply_to_visible(
            prepared, np.arange(len(prepared)), self.module_.machine().free_energy
        )

    def log_likelihood(self, data: Any, steps: int = 10_000) -> Likelihood:
        """Estimate the mean log-likelihood of the examples that have no missing cells.

        The estimate uses annealed importance sampling with `steps` steps.
        """
        prepared = self._prepare_for_inference(data)
        likelihood, count = self._estimate_likelihood(
            prepared, sample_row_indices(len(prepared), 10_000), steps
        )
        if likelihood is None:
            raise DataError(f"{prepared.source} has {count} rows with no gaps. It takes 2.")
        return likelihood

    @property
    def components_(self) -> Channels:
        """The weights (hidden units, visible units). For a table, see `visible_names_`."""
        weights: Channels = self._fitted_module().machine.weights.detach().T.cpu().numpy()
        return weights

    @property
    def visible_names_(self) -> list[str]:
        binary, gaussian, category = (
            [self._schema.encodings[index] for index in part.tolist()]
            for part in self.module_.order.split(self.module_.counts)
        )
        names = [
            f"{encoding.name} = {encoding.spellings[-1]}" if encoding.categories else encoding.name
            for encoding in binary + gaussian
        ]
        return names + [
            f"{encoding.name} = {name}" for encoding in category for name in encoding.spellings
        ]

    def report(self, data: Any, color: str | None = None, show: Names = None) -> Page:
        """Return a report of the weights, and a scatter plot of the hidden probabilities."""
        from heedful.unsupervised.base.map_reporting import make_map_section, make_units_section

        prepared, evaluation = self._prepare_for_inference(data), self.evaluate(data)
        displayed, names = (
            sample_row_indices(len(prepared), 2000),
            self.visible_names_ if self.schema_ else [],
        )
        sections = [
            make_units_section(self.components_, names, self._learned.get("picture")),
            make_map_section(
                prepared,
                displayed,
                {MODEL: self._encode(prepared, displayed)},
                color,
                evaluation,
                show=show,
            ),
        ]
        return self._make_page("Features", prepared, evaluation, sections)

    def describe(self) -> str:
        binary, gaussian, categorical = self._fitted_module().machine.units.sizes
        return (
            f"An RBM with {self._learned['size']} hidden units. Visible units: {binary} binary, "
            f"{gaussian} Gaussian, {categorical} categorical."
        )

    def _convert_to_rows(self, data: Any, schema: Schema | None) -> Rows:
        """Read a table, or texts from a .txt file, a list or the `text_column` of a table."""
        is_text_file = isinstance(data, Corpus) or (
            isinstance(data, str | Path) and get_format_suffix(data) == ".txt"
        )
        is_text_list = isinstance(data, list | tuple) and len(data) > 0 and isinstance(data[0], str)
        if not (is_text_file or is_text_list or self.text_column):
            return super()._convert_to_rows(data, schema)
        table, other_columns = add_word_columns(
            data, self.text_column, schema.names if schema else None
        )
        rows = read_rows(table, SeriesOptions(ignore=other_columns), schema, is_array=True)
        return replace(
            rows,
            given=np.empty(0) if is_text_list else None if table.source != "the data" else data,
        )

    def _make_config(self, data: Data) -> dict[str, Any]:
        config = autoencoding.make_image_config(data)
        visible_count = np.prod(config["picture"]) if config else self._schema.width
        default_size = rbm_training.get_default_hidden_units(len(data), int(visible_count))
        size = default_size if self.hidden_units is None else self.hidden_units
        is_array = isinstance(data, Rows) and isinstance(data.given, np.ndarray)
        return config | {
            "size": validate_integer(size, "--size", 1, MAX_HIDDEN_UNITS),
            "plain": is_array,
        }

    def _build_module(self) -> nn.Module:
        if self.schema_ is None:
            return PixelRBM(int(np.prod(self._learned["picture"])), self._learned["size"])
        return rbm_training.build_tabular_rbm(self.schema_, self._learned["size"])

    def _train_module(self, data: Data, trainer: Trainer, is_warm_start: bool) -> None:
        batch_size = validate_integer(self.batch_size, "batch_size", 1, 2**16)
        steps = validate_integer(self.gibbs_steps, "gibbs_steps", 1, 1000)
        is_binary = not any(self.module_.machine.units.sizes[1:])
        persistent = is_binary if self.persistent is None else self.persistent
        split, loss = (
            trainer.get_split(data),
            ContrastiveDivergence(steps, persistent, NoiseTable(trainer.seed)),
        )
        training, load_visible, units = (
            np.union1d(*split[:2]),
            self._make_visible_loader(data),
            self.module_.machine.units,
        )
        if not is_warm_start:
            self.module_.initialize(
                self._make_input_loader(data)(training[sample_row_indices(len(training), 20_000)])
            )
        dtype = trainer.hardware.precision if is_binary else torch.float32

        def sample_batch(rows: Integers) -> Tensor:
            return load_visible(trainer.sample_indices(rows, batch_size), loss.noise_source).to(
                dtype
            )

        default_steps = rbm_training.get_default_steps(len(data)) * (1 if units.count < 200 else 2)
        step_count = default_steps if self.epochs is None else self.epochs * len(data) / batch_size
        loss.train(self.module_, lambda: sample_batch(training), trainer, step_count)
        self.evaluation_ = self._compare_with_baselines(data, split.test, training)
        self._remember(self._compute_residual_errors(data, split.test))
        trainer.refit(
            self.module_,
            lambda: sample_batch(np.arange(len(data))),
            loss,
            len(split.test) / len(data),
        )

    def _evaluate_samples(self, data: Data) -> Evaluation:
        return self._compare_with_baselines(data, sample_row_indices(len(data), 2000), None)

    def _compute_sample_errors(self, data: Data) -> Floats:
        return self._compute_residual_errors(data, sample_row_indices(len(data), 500))

    def _compute_residual_errors(self, data: Data, rows: Integers) -> Floats:
        def compute_chunk_errors(v: Tensor) -> Tensor:
            reconstruction: Tensor = energy.visible_means(energy.hidden_logits(v).sigmoid())
            return (reconstruction - v).square().sum(1)

        energy = self.module_.machine()
        return self._apply_to_visible(data, rows, compute_chunk_errors)

    def _encode(self, data: Data, rows: Integers) -> Channels:
        energy = self.module_.machine()
        return self._apply_to_visible(data, rows, lambda v: energy.hidden_logits(v).sigmoid())

    def _apply_to_visible(
        self, data: Data, rows: Integers, function: Callable[[Tensor], Tensor]
    ) -> NDArray[Any]:
        load_visible, width = self._make_visible_loader(data), self.module_.machine.units.count
        return apply_in_chunks(
            lambda chunk: function(self.module_.fill_mean_field(load_visible(chunk, None))),
            rows,
            width,
            self._device,
        ).numpy()

    def _make_input_loader(self, data: Data) -> Callable[[Integers], Tensor]:
        """Return a function from row indices to their cells or pixels."""
        if isinstance(data, ImageCollection):
            return autoencoding.vectorize_images(data, self._learned["picture"], self._device).take
        return lambda rows: torch.as_tensor(data.cells[rows], device=self._device)

    def _make_visible_loader(self, data: Data) -> Callable[[Integers, NoiseTable | None], Tensor]:
        load_inputs = self._make_input_loader(data)
        return lambda rows, noise_source: self.module_.encode_visible(
            load_inputs(rows), noise_source
        )

    def _decode_samples(self, v: Tensor) -> Any:
        if self.schema_ is None:
            return self._decode_images(v)
        return self._decode_table(self.module_.decode_visible(v).cpu().numpy())

    def _encode_fixed_cells(self, count: int, fixed: Mapping[str, Any]) -> Tensor:
        if self.schema_ is None or set(fixed) - set(self.schema_.names):
            raise DataError(f"Only the columns of a table can be fixed, not all of {list(fixed)}.")
        fixed_frame = pd.DataFrame(dict(fixed), range(count)).reindex(columns=self.schema_.names)
        cells = super()._convert_to_rows(read_table(fixed_frame), self.schema_).cells
        columns = zip(
            fixed_frame.columns,
            cells.T,
            self.schema_.get_standardized_levels(),
            self.schema_.numeric,
            strict=True,
        )
        for name, column, levels, is_numeric in columns:
            # The saved ends of a range of numbers lie slightly inside the real ones.
            margin = (levels[-1] - levels[0]) / 2 * is_numeric + 1e-4
            if ((column < levels[0] - margin) | (column > levels[-1] + margin)).any():
                raise DataError(f"The model has seen no such category or number in {name!r}.")
        return torch.as_tensor(cells, device=self._device)

    def _get_complete_units(self, data: Data, rows: Integers, noise_source: NoiseTable) -> Tensor:
        v = self._make_visible_loader(data)(rows, noise_source)
        return v[~v.isnan().any(1)]

    @torch.no_grad()
    def _estimate_likelihood(
        self, data: Data, rows: Integers, steps: int
    ) -> tuple[Likelihood | None, int]:
        machine, noise_source = self.module_.machine, NoiseTable(0)
        if len(v := self._get_complete_units(data, rows, noise_source)) < 2:
            return None, len(v)
        starts = v[np.linspace(0, len(v) - 1, _CHAIN_COUNT).astype(int).tolist()]
        forward, reverse = (
            machine.anneal(starts, steps, noise_source, is_reverse)[0]
            for is_reverse in (False, True)
        )
        unnormalized, base = -machine().free_energy(v).mean(), machine.get_independent_energy()
        estimates = (
            unnormalized - forward.logsumexp(0) + np.log(_CHAIN_COUNT),
            unnormalized - reverse.mean(),
        )
        return Likelihood(
            *map(
                float, (*estimates, -base.free_energy(v).mean() - base.compute_base_log_partition())
            )
        ), len(v)

    def _score_mixture(self, data: Data, rows: Integers, training: Integers | None) -> float | None:
        """With no `training` rows, each half of `rows` is scored by a fit on the rest of `data`."""
        splits = [(training, rows)]
        if training is None:
            is_odd = group_samples(data) % 2 == 1
            splits = [
                (np.flatnonzero(is_in_half), rows[~is_in_half[rows]])
                for is_in_half in (is_odd, ~is_odd)
            ]
        scores = []
        for fitted, scored in splits:
            assert fitted is not None
            parts = fitted[sample_row_indices(len(fitted), _MAX_BASELINE_ROWS)], scored
            if not all(map(len, parts)):
                return None
            units = [self._get_complete_units(data, part, NoiseTable(0)) for part in parts]
            if min(map(len, units)) < 2:
                return None
            scores.append(score_mixture(self.module_.machine.units, *units))
        return float(torch.cat(scores).mean())

    def _compare_with_baselines(
        self, data: Data, rows: Integers, training: Integers | None
    ) -> Evaluation:
        likelihood, count = (
            self._estimate_likelihood(data, rows, _QUICK_STEPS) if len(rows) else (None, 0)
        )
        if likelihood is None:
            return Evaluation("No verdict: there are too few whole examples to hold any out.")
        lower, mixture = min(likelihood[:2]), self._score_mixture(data, rows, training)
        scores = pd.Series(
            {MODEL: lower, MIXTURE: mixture, INDEPENDENT_UNITS: likelihood.independent}
        ).dropna()
        margins = lower - scores.drop(MODEL)
        comparisons = ", and ".join(
            f"{abs(margin):.1f} nats {'better' if margin > 0 else 'worse'} than {name}"
            for name, margin in margins.items()
        )
        scope = format_count(count, f"{'new' if training is None else 'held-out'} example")
        verdict = (
            f"On {scope}: a log-likelihood of {lower:.1f} by the lower of two quick estimates, "
            f"{comparisons}."
        )
        best, problem = str(margins.idxmin()), None
        if margins[INDEPENDENT_UNITS] < _MIN_MARGIN:
            problem = f"The model is near chance: it is no better than {INDEPENDENT_UNITS}."
        elif margins[best] < -_MIN_MARGIN:
            problem = f"The model is worse than {best}."
        return Evaluation(verdict, scores.to_frame("log-likelihood"), best).report_problems(problem)
