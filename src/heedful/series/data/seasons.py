"""Detection of seasonal periods in series whose timestamps imply none."""

import numpy as np

from heedful.data.ragged import Floats, Integers, Ragged

MAX_SEASON_LENGTH = 2016  # a week of five-minute steps
_MAX_SEARCH_SERIES, _MAX_SEARCH_STEPS = 200, 12_000  # limits on the data searched


def find_seasons(series: Ragged, ends: Integers) -> tuple[int, ...]:
    """Return up to two periods, the second a multiple of the first, from data before `ends`.

    A period is a lag at which the autocorrelation peaks after a trough. Differences are tried
    before detrended levels, because a trend hides the peaks of levels, and noise hides those of
    differences.
    """
    usable = np.flatnonzero(ends >= max(12, np.median(ends) / 2))
    selected = usable[:: len(usable) // _MAX_SEARCH_SERIES + 1]
    histories = [series[index][: ends[index]][-_MAX_SEARCH_STEPS:] for index in selected.tolist()]
    if not histories:
        return ()
    length = int(np.median([len(history) for history in histories]))
    lags = min(MAX_SEASON_LENGTH, length // 3) + 2
    noise = 1 / np.sqrt(length * min(len(histories), 4))  # series are seldom independent
    for transform, min_correlation in (
        (np.diff, max(0.1, 4 * noise)),
        (_detrend, max(0.2, 5 * noise)),
    ):
        curves = np.array(
            [_compute_autocorrelation(transform(history), lags) for history in histories]
        )
        if first := _find_shortest_cycle(curves.mean(0), min_correlation):
            return (first, *_find_longer_cycle(curves, first, noise))
    return ()


def _detrend(values: Floats) -> Floats:
    steps, known = np.arange(len(values)), ~np.isnan(values)
    if known.sum() < 2:
        return values
    centred = values - values[known][0]
    slope, level = np.polyfit(steps[known], centred[known], 1)
    return np.asarray(centred - level - slope * steps)


def _compute_autocorrelation(values: Floats, lags: int) -> Floats:
    known = ~np.isnan(values)
    centred = np.where(known, values - np.nansum(values) / max(int(known.sum()), 1), 0.0)
    size = 2 * max(len(values), lags)
    sums = np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2, size)[:lags]
    return sums / sums[0] if sums[0] > 0 else np.zeros(lags)


def _find_shortest_cycle(curve: Floats, min_correlation: float) -> int | None:
    """Return the shortest lag with a near-highest peak well above the trough before it."""
    lags = np.arange(2, len(curve) - 1)
    rise = curve - np.minimum.accumulate(curve)
    is_peak = (curve[lags] > curve[lags - 1]) & (curve[lags] >= curve[lags + 1])
    peaks = lags[is_peak & (curve[lags] > min_correlation) & (rise[lags] > 1.5 * min_correlation)]
    if not len(peaks):
        return None
    first_peak = peaks[curve[peaks] >= 0.55 * curve[peaks].max()][0]
    nearby_lags = np.arange(
        max(2, round(0.9 * first_peak)), min(round(1.2 * first_peak), len(curve) - 1) + 1
    )
    # These sharpen the peak.
    multiples = np.arange(1, min(8, (len(curve) - 1) // nearby_lags[-1]) + 1)
    return int(nearby_lags[curve[np.outer(nearby_lags, multiples)].sum(1).argmax()])


def _find_longer_cycle(curves: Floats, first: int, noise: float) -> tuple[int, ...]:
    """Return a multiple of `first` whose autocorrelation exceeds that of both neighbours.

    An example is the week, if `first` is a day. Return () if there is none.
    """
    multiples = curves.mean(0)[first::first][:32]
    prominence = multiples[1:-1] - np.maximum(multiples[:-2], multiples[2:])
    if not len(prominence) or prominence.max() < noise / 2:
        return ()
    return (first * (int(np.argmax(prominence >= 0.6 * prominence.max())) + 2),)
