import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from samples import BRIEF, dated, stores, wave

import heedful
from heedful.cli.app import main
from heedful.engine.inference.optimization import optimize_for_inference
from heedful.nn import QuantileEncoder
from heedful.pretrained.chronos import open_chronos
from heedful.series.base.verdict import LOCAL_ONLY, PRETRAINED_ONLY
from heedful.series.forecast.trainer import ForecastTrainer

LEVELS = [0.05, 0.1, 0.3, 0.5, 0.7, 0.9, 0.95]


@pytest.fixture(scope="module")
def chronos(tmp_path_factory):
    """A tiny random checkpoint's folder, and the oracle's model."""
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    own = dict.fromkeys(("input_patch_size", "input_patch_stride", "output_patch_size"), 4)
    own |= {"context_length": 64, "max_output_patches": 3, "quantiles": LEVELS}
    own |= {"use_reg_token": True, "use_arcsinh": True}
    sizes = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 3}
    torch.manual_seed(0)
    model = Chronos2Model(Chronos2CoreConfig(chronos_config=own, **sizes)).eval()
    for tensor in model.state_dict().values():
        tensor.add_(torch.randn_like(tensor) * 0.2)
    model.save_pretrained(folder := tmp_path_factory.mktemp("chronos"))
    return folder, model


@pytest.fixture(scope="module")
def blended(chronos):
    return heedful.Forecaster(7, pretrained=chronos[0], budget=BRIEF).fit(stores())


def priced(length=140):
    random = np.random.default_rng(0)
    others = {"price": random.normal(size=length), "visits": random.normal(size=length)}
    return dated(wave(length)).assign(**others, offer=random.choice(["a", "b", "c"], length))


@pytest.mark.parametrize("precision", ["float32", "auto"])
@pytest.mark.parametrize("variates", [1, 3])
@torch.no_grad()
def test_quantiles_are_the_oracles_with_padding_gaps_and_covariates(chronos, variates, precision):
    torch.manual_seed(1)
    past, future = 5 + 3 * torch.randn(4, variates, 30), torch.randn(4, variates, 10)
    past[1, :, :17] = past[2, 0, 8:19] = future[:, :2] = torch.nan
    theirs = chronos[1](
        past.flatten(0, 1),
        group_ids=torch.arange(4).repeat_interleave(variates),
        future_covariates=future.flatten(0, 1),
        num_output_patches=3,
    ).quantile_preds[::variates, :, :10]
    ours = optimize_for_inference(open_chronos(chronos[0])[0], precision)(past, future)
    assert (ours.mT - theirs).abs().max() < 1e-4 * theirs.abs().max()


def test_a_member_that_knows_nothing_gets_the_smaller_share_and_its_own_score(blended):
    errors = blended.evaluation_.scores["mase"]
    assert errors[LOCAL_ONLY] < errors["heedful"] < errors[PRETRAINED_ONLY]
    assert max(blended.member_.shares) < 0.35
    assert f"less error than {PRETRAINED_ONLY}" in blended.evaluation_.verdict
    assert blended.evaluation_.baseline.startswith("repeating")


def test_a_member_that_knows_more_gets_the_larger_share(chronos, monkeypatch):
    def seer(self, past, future):
        """The series repeats itself after 61 steps, which the local model is not told."""
        return past[:, 0, -61:][:, : future.shape[2], None] + 0.01 * torch.tensor(LEVELS).logit()

    monkeypatch.setattr(QuantileEncoder, "forward", seer)
    frame = dated(np.tile(np.random.default_rng(0).normal(50, 5, 61), 40))
    model = heedful.Forecaster(7, season=1, pretrained=chronos[0], budget=BRIEF)
    monkeypatch.setattr("heedful.series.forecast.model.config._MAX_LOOKBACK", 24)
    assert model.fit(frame).member_.shares[1] > 0.75


def test_the_file_names_the_member_and_gives_the_same_forecast(blended, chronos, tmp_path):
    blended.save(path := tmp_path / "m.safetensors")
    loaded = heedful.load(path)
    assert loaded.pretrained == str(chronos[0])
    pd.testing.assert_frame_equal(loaded.predict(stores()), blended.predict(stores()))
    assert PRETRAINED_ONLY in loaded.evaluate(stores(length=160)).scores.index


def test_a_series_has_the_same_forecast_alone_and_beside_longer_ones(blended):
    short, beside = stores()[117:140], blended.predict(stores()[117:])
    pd.testing.assert_frame_equal(beside[:7], blended.predict(short), rtol=1e-3)


def test_it_sees_known_covariates_ahead_and_past_ones_only_behind(chronos):
    frame = priced()
    options = {"target": "y", "known": ["price", "offer"], "past": "visits", "budget": BRIEF}
    model = heedful.Forecaster(7, pretrained=chronos[0], **options).fit(frame)
    model.member_.shares = 1.0, 1.0

    def forecast(**changes):
        ahead = frame[-7:].assign(y=np.nan, **changes)
        return model.predict(pd.concat([frame[:-7], ahead]))["forecast"].to_numpy()

    assert np.abs(forecast(price=2.0) - forecast()).max() > 0.01
    assert np.abs(forecast(offer="a") - forecast(offer="b")).max() > 0.01
    np.testing.assert_array_equal(forecast(visits=9.0), forecast())


def test_a_constant_stays_and_huge_values_keep_their_detail(blended):
    frame = stores()
    assert set(blended.predict(frame.assign(y=7.0))["forecast"]) == {7}
    shifted = blended.predict(frame.assign(y=frame["y"] + 1e12))["q90"] - 1e12
    np.testing.assert_allclose(shifted, blended.predict(frame)["q90"], rtol=0.05)


def test_what_it_cannot_run_is_refused_by_name(chronos, published, tmp_path):
    with pytest.raises(heedful.HeedfulError, match="up to 12 steps"):
        heedful.Forecaster(13, pretrained=chronos[0]).fit(stores())
    with pytest.raises(heedful.HeedfulError, match="GPT2LMHeadModel"):
        heedful.Forecaster(7, pretrained=published("gpt2")[0]).fit(stores())
    config = shutil.copytree(chronos[0], tmp_path / "other") / "config.json"
    config.write_text(config.read_text().replace('"use_arcsinh": true', '"use_arcsinh": false'))
    with pytest.raises(heedful.HeedfulError, match="use_arcsinh = False"):
        heedful.Forecaster(7, pretrained=config.parent).fit(stores())


def test_the_command(chronos, tmp_path, capsys):
    stores().to_csv(data := tmp_path / "sales.csv", index=False)
    options = f"--horizon 7 --budget {BRIEF} --json --report {tmp_path / 'r.html'}".split()
    assert main(["forecast", str(data), "--pretrained", str(chronos[0]), *options]) == 0
    assert {LOCAL_ONLY, PRETRAINED_ONLY} < set(json.loads(capsys.readouterr().out)["scores"])
    assert PRETRAINED_ONLY in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_the_blend_is_calibrated_after_the_local_model(chronos, monkeypatch):
    calls = []
    for name in ("fit_ensemble_weights", "recalibrate"):
        monkeypatch.setattr(ForecastTrainer, name, lambda *_, name=name: calls.append(name))
    heedful.Forecaster(7, pretrained=chronos[0], budget=BRIEF).fit(stores())
    assert calls == ["fit_ensemble_weights", "recalibrate", "fit_ensemble_weights"]


def test_ctrl_c_while_it_runs_keeps_the_local_model(chronos, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    model = heedful.Forecaster(7, pretrained=chronos[0], budget=BRIEF)
    with monkeypatch.context() as patch:
        patch.setattr(ForecastTrainer, "fit_ensemble_weights", stop)
        with pytest.raises(KeyboardInterrupt):
            model.fit(stores())
    assert model.predict(stores())["forecast"].notna().all()
