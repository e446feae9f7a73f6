import numpy as np
import pytest
from tables import discs, flats, rmse

import heedful


@pytest.mark.slow
def test_pictures_go_there_and_back_and_strangers_are_named():
    model, new = heedful.Embedder(2).fit(discs(side=10)), discs(40, 10, seed=1)
    errors = model.evaluation_.scores["squared error"]
    assert errors["heedful"] < 0.2 * errors["PCA"]
    assert rmse(model.inverse_transform(model.transform(new)), new) < 8
    assert model.report(new).html().count('class="point"') == 80
    with pytest.warns(heedful.HeedfulWarning, match="unlike what the model learned from"):
        model.transform(255 - new)


@pytest.mark.slow
def test_a_table_comes_back_with_its_categories_and_its_text_stays_text():
    frame = flats().assign(note=[f"<script>{at}" for at in range(600)])
    model = heedful.Embedder(2).fit(frame)
    back = model.inverse_transform(model.transform(frame))
    assert (back["town"] == frame["town"]).mean() > 0.97
    assert rmse(back["area"], frame["area"]) < 5
    page = model.report(frame, color="note").html()
    assert "&lt;script&gt;7" in page
    assert "<script>" not in page


@pytest.mark.usefixtures("hasty")
def test_it_starts_from_pca():
    random = np.random.default_rng(0)
    plane = random.normal(size=(200, 2)) @ random.normal(size=(2, 6))
    model = heedful.Embedder(2).fit(plane)
    assert model.evaluation_.scores.loc["PCA"].tolist() == pytest.approx([0, 1], abs=0.01)
