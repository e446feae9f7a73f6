import numpy as np
import pytest

from heedful.errors import DataError, OptionError
from heedful.nn.models.builtin_forecaster import QUANTILE_LEVELS
from heedful.series.builtin.prediction import WEIGHTS_PATH, load_builtin_network, predict_quantiles

MONTHLY = (12, 12, 12)
LOWER, MEDIAN, UPPER = map(QUANTILE_LEVELS.index, (0.1, 0.5, 0.9))


@pytest.fixture(scope="module")
def network():
    return load_builtin_network()


def make_seasonal_series(series_count, step_count):
    generator = np.random.default_rng(0)
    seasons = np.tile(generator.normal(100, 20, (series_count, 12)), step_count // 12)
    return seasons + generator.normal(0, 3, seasons.shape)


def test_forecasts_beat_seasonal_naive_and_the_band_is_calibrated(network):
    histories, targets = np.split(make_seasonal_series(60, 108), [96], axis=1)
    quantiles = predict_quantiles(network, histories, MONTHLY, 12)
    naive_error = np.abs(targets - histories[:, -12:]).mean()
    assert np.abs(targets - quantiles[..., MEDIAN]).mean() < 0.85 * naive_error
    is_covered = (quantiles[..., LOWER] <= targets) & (targets <= quantiles[..., UPPER])
    assert 0.72 < is_covered.mean() < 0.9


def test_a_forecast_ignores_padding_and_other_series(network):
    first, second = make_seasonal_series(2, 120)
    expected = predict_quantiles(network, [first[:40]], MONTHLY, 5)[0]
    padded = np.concatenate([np.full(70, np.nan), first[:40]])
    actual = predict_quantiles(network, [second, padded, second[:45]], MONTHLY, 5)[1]
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("factor", [1e-30, 1e-9, 1e12, 1e40])
def test_forecasts_scale_with_the_values(network, factor):
    histories = make_seasonal_series(1, 60)
    expected = predict_quantiles(network, histories, MONTHLY, 6)
    actual = predict_quantiles(network, histories * factor, MONTHLY, 6) / factor
    np.testing.assert_allclose(actual, expected, rtol=1e-2)


def test_a_horizon_beyond_the_trained_range_keeps_the_season(network):
    (history,) = make_seasonal_series(1, 600)
    (quantiles,) = predict_quantiles(network, [history], MONTHLY, 1200)
    assert np.corrcoef(quantiles[-12:, MEDIAN], history[-12:])[0, 1] > 0.9
    assert (np.diff(quantiles) >= 0).all()


def test_short_integer_and_constant_series_are_forecast(network):
    short, constant = predict_quantiles(network, [[4, 6, 5], [7] * 30], (1, 1, 1), 2)
    assert (np.abs(short[:, MEDIAN] - 5) < 1.5).all()
    assert (short[:, UPPER] > short[:, LOWER]).all()
    assert (constant == 7).all()


@pytest.mark.parametrize("history", [[1, np.inf, 3], [np.nan] * 5, []])
def test_an_unusable_history_is_named(network, history):
    with pytest.raises(DataError, match="Series 1 has an infinite value, or no value"):
        predict_quantiles(network, [[1, 2, 3], history], MONTHLY, 2)


@pytest.mark.parametrize("seasonal_periods", [(0, 0, 0), (7, 1, 1)])
def test_invalid_seasonal_periods_are_refused(network, seasonal_periods):
    with pytest.raises(OptionError, match="1 <= short <= long"):
        predict_quantiles(network, [[1, 2, 3]], seasonal_periods, 2)


def test_the_weights_are_under_16_megabytes():
    assert WEIGHTS_PATH.stat().st_size < 16e6
