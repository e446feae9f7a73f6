"""Per-window errors, and shrinkage of improvements that were measured on few windows."""

from dataclasses import dataclass

from torch import Tensor

from heedful.series.data.windows import Batch

_OUTLIER_THRESHOLD = 30.0  # in variances. Above it, a window's squared error grows logarithmically


@dataclass(frozen=True)
class Objective:
    """Squared error, which the mean minimises, or per-window RMSE, which is robust to outliers."""

    squared: bool

    def compute_weights(self, batch: Batch) -> Tensor:
        """Return residual weights that turn a window's sum of squares into its mean square."""
        weight = batch.squared_weight if self.squared else batch.weight
        return weight / (weight > 0).sum(1, keepdim=True).clamp_min(1).sqrt()

    def transform_squares(self, squares: Tensor) -> Tensor:
        return (
            _OUTLIER_THRESHOLD * (squares / _OUTLIER_THRESHOLD).log1p()
            if self.squared
            else (squares + 1e-12).sqrt()
        )

    def compute_errors(self, forecast: Tensor, batch: Batch) -> Tensor:
        """Return the error of each window: (batch,)."""
        return self.transform_squares(
            ((forecast - batch.future) * self.compute_weights(batch)).square().sum(1)
        )


ROBUST, SQUARED = Objective(squared=False), Objective(squared=True)


def compute_shrinkage(gains: Tensor, effective_sample_size: float) -> float:
    """Return the shrinkage factor for a correction, from its `gains` on the validation windows.

    This is t^2 / (t^2 + 1) for the t statistic of the mean gain, reduced further for very few
    windows, whose variance is uncertain too. Windows overlap, so t uses `effective_sample_size`.
    """
    if len(gains) < 2 or not gains.mean() > 0:
        return 0.0
    signal = float(gains.mean()) ** 2 * min(effective_sample_size, len(gains))
    return (
        signal
        / (signal + float(gains.var()))
        * (effective_sample_size + 2)
        / (effective_sample_size + 4)
    )


def compute_absolute_errors(forecast: Tensor, batch: Batch) -> Tensor:
    """Return each window's weighted absolute error, which the median minimises: (batch,)."""
    return ((forecast - batch.future).abs() * batch.weight).sum(1)
