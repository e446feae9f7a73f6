import numpy as np
import pandas as pd
import pytest
import torch
from tables import discs, noisy, rmse, sensors

import heedful
from heedful.errors import OptionError


@pytest.fixture(scope="module")
def denoiser():
    return heedful.Denoiser(noise=25).fit(discs())


@pytest.mark.slow
def test_from_clean_pictures(denoiser):
    clean = discs(50, seed=1)
    cleaned = denoiser.transform(noisy(clean))
    assert (cleaned.shape, cleaned.dtype) == (clean.shape, np.uint8)
    assert rmse(cleaned, clean) < 8
    assert "less error than the best Gaussian blur" in denoiser.evaluation_.verdict
    assert "Before and after" in denoiser.report(noisy(clean)).html()


@pytest.mark.slow
def test_from_noisy_pictures_alone_that_are_cut_off_at_black():
    clean = discs() - 60
    model = heedful.Denoiser().fit(noisy(clean))
    assert model.noise_ == pytest.approx(25, rel=0.15)
    assert rmse(model.transform(noisy(clean)), clean) < 0.5 * rmse(noisy(clean), clean)


@pytest.mark.filterwarnings("ignore:.*unlike what")
def test_tiles_leave_no_seams_at_any_size(denoiser):
    large = noisy(np.tile(discs(1)[0], (40, 4))[None, :477, :43]) / np.float32(255)
    with torch.no_grad():
        whole = denoiser.module_(torch.from_numpy(large)[None])[0]
    assert denoiser.transform(large) == pytest.approx(whole.numpy(), abs=1e-4)


@pytest.mark.slow
def test_other_noise_is_pointed_out(denoiser):
    with pytest.warns(heedful.HeedfulWarning, match="unlike what the model learned from"):
        denoiser.transform(noisy(discs(50), 50))


def test_a_table_by_its_correlations():
    random = np.random.default_rng(0)
    clean = pd.DataFrame(np.outer(random.normal(size=500), [1, 2, -1, 3, 1])).add_prefix("c")
    given = (clean + random.normal(0, 0.3, clean.shape)).assign(own=random.normal(size=500))
    given.iloc[0, 0] = np.nan
    with pytest.warns(heedful.HeedfulWarning, match="No noise can be told from signal in own"):
        cleaned = heedful.Denoiser().fit_transform(given)
    assert cleaned["own"].equals(given["own"])
    assert cleaned.isna().equals(given.isna())
    assert rmse(cleaned[clean.columns][1:], clean[1:]) < 0.18


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.slow
def test_a_log_by_its_neighbours(stated):
    clean = sensors()
    given = clean.assign(flow=clean["flow"] + np.random.default_rng(2).normal(size=len(clean)))
    model = heedful.Denoiser(time_column="time", noise=1 if stated else None, ignore="heat")
    cleaned = model.fit(clean if stated else given).transform(given)
    assert model.noise_["flow"] == pytest.approx(1, rel=0.15)
    assert rmse(cleaned["flow"], clean["flow"]) < 0.68
    assert cleaned[["time", "heat"]].equals(clean[["time", "heat"]])


@pytest.mark.parametrize("options", [{"noise": "lots"}, {"noise": 0}, {"clean": True}])
def test_bad_options(options):
    with pytest.raises(OptionError, match="--noise"):
        heedful.Denoiser(**options).fit(discs(5))


@pytest.mark.usefixtures("hasty")
def test_the_zeros_among_amounts_stay():
    amounts = np.random.default_rng(0).normal(size=(200, 1)) + np.random.default_rng(1).normal(
        0, 0.3, (200, 3)
    )
    cleaned = heedful.Denoiser().fit_transform(given := amounts.clip(0))
    assert not cleaned[given == 0].any()
    assert (cleaned != given)[given > 0].mean() > 0.9


@pytest.mark.usefixtures("hasty")
def test_what_is_fitted_and_denoised_at_once_is_noisy():
    (model := heedful.Denoiser(noise=25)).fit_transform(noisy(discs(5)))
    assert model.describe() == "Learned from noisy data alone, for stated noise of 25."
    assert model.clean is None
