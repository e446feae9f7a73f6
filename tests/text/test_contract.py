import pytest
import torch
from sentences import chases, noises, pairs
from sklearn.base import clone

import heedful

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")]
TAUGHT = {
    "translator": list(zip(*pairs(110), strict=True)),
    "generator": [noises(110)],
    "filler": [noises(110)],
    "classifier": chases(120),
}


@pytest.fixture(params=[pytest.param(k, marks=pytest.mark.xdist_group(k)) for k in TAUGHT])
def kind(request):
    return request.param


@pytest.fixture
def fitted(request, kind):
    return request.getfixturevalue(kind)


def test_a_report_has_the_verdict(fitted):
    assert fitted.evaluation_.verdict in fitted.report().html()


@pytest.mark.usefixtures("hasty")
def test_a_seed_repeats_in_bfloat16(fitted, kind):
    first, again = (clone(fitted).set_params(precision="bfloat16").fit(*TAUGHT[kind]) for _ in "ab")
    assert torch.equal(first.module_.table.weight, again.module_.table.weight)


@pytest.mark.usefixtures("hasty")
def test_ctrl_c_during_the_verdict_keeps_the_model(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(heedful.TextClassifier, "_score", interrupt)
    with pytest.raises(KeyboardInterrupt):
        (model := heedful.TextClassifier()).fit(*TAUGHT["classifier"])
    assert "unscored" in model.evaluation_.verdict
