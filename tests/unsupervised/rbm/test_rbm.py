import numpy as np
import pandas as pd
import pytest
from tables import discs, flats, with_gaps

import heedful
from heedful.errors import DataError


@pytest.fixture(scope="module")
def frame():
    kinds = np.random.default_rng(1).choice(["flat", "loft", "barn"], 1000, p=[0.6, 0.39, 0.01])
    return flats(1000).assign(kind=kinds, price=lambda table: table["price"] * 1e6)


@pytest.fixture(scope="module")
def rbm(frame):
    return heedful.RBM(32).fit(with_gaps(frame, 0.03)[0])


@pytest.mark.slow
def test_unscaled_numbers_give_features_that_vary(rbm, frame):
    assert (rbm.transform(frame).std() > 0.1).mean() > 0.5
    assert rbm.components_.shape == (32, len(rbm.visible_names_)) == (32, 7)
    assert "better than independent units" in rbm.evaluation_.verdict


def test_samples_have_the_tables_relations_and_its_rare_category(rbm, frame):
    drawn = rbm.sample(3000)
    assert drawn["area"].corr(drawn["rooms"]) > 0.75
    assert (drawn["kind"] == "barn").mean() == pytest.approx(
        (frame["kind"] == "barn").mean(), abs=0.007
    )


def test_fixed_cells_are_kept_and_steer_the_rest(rbm):
    drawn = rbm.sample(200, {"town": ["Oslo", "Bodø"] * 100, "area": 120.55})
    assert set(drawn["area"]) == {120.55}
    assert drawn["price"][::2].mean() > 1.4 * drawn["price"][1::2].mean()
    with pytest.raises(DataError, match="no such category or number in 'town'"):
        rbm.sample(1, {"town": "Bergen"})


@pytest.mark.filterwarnings("ignore:.*unlike what")
def test_real_rows_are_likelier_than_broken_ones(rbm, frame):
    broken = frame.assign(area=frame["area"].to_numpy()[::-1])
    assert rbm.free_energy(frame).mean() < rbm.free_energy(broken).mean() - 2
    forward, reverse, independent = rbm.log_likelihood(frame, 500)
    assert forward == pytest.approx(reverse, abs=0.7)
    assert reverse > independent + 1
    assert rbm.gibbs(frame)["area"].corr(frame["area"]) > 0.7


def test_sparse_words_give_features_that_tell_topics_apart():
    random = np.random.default_rng(0)
    texts = [
        " ".join(f"{topic}{n}" for n in random.integers(20, size=5))
        for topic in ["cat", "sun"] * 150
    ]
    model = heedful.RBM(8).fit(texts)
    features = model.transform(texts)
    assert np.abs(features[::2].mean(0) - features[1::2].mean(0)).max() > 0.8
    assert "&#39;cat" in model.report(texts).html()


@pytest.mark.usefixtures("hasty")
def test_pictures_and_a_column_of_text():
    model = heedful.RBM(16).fit(discs(50))
    assert model.gibbs(discs(3)).shape == (3, 12, 12)
    assert "What the hidden units learned" in model.report(discs(50)).html()
    table = pd.DataFrame(
        {"id": range(6), "said": ["red hat", "red cap", "old hat", "old cap", "", "x"]}
    )
    assert list(heedful.RBM(2, text_column="said").fit(table).codes(table)) == [
        "id",
        "said",
        "code_1",
        "code_2",
    ]
