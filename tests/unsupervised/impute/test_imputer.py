from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from tables import flats, rmse, sensors, with_gaps

import heedful
from heedful.cli.app import main

GAPPY, HIDDEN = with_gaps(TRUTH := flats())


@pytest.fixture(scope="module", params=["autoencoder", "rbm"])
def imputer(request):
    return heedful.Imputer(method=request.param).fit(GAPPY)


@pytest.mark.slow
def test_it_learns_and_leaves_known_cells_alone(imputer):
    filled, gaps = imputer.transform(GAPPY), HIDDEN["price"] & (HIDDEN.sum(axis=1) == 1)
    pd.testing.assert_frame_equal(filled.mask(HIDDEN), GAPPY)
    assert rmse(filled["price"][gaps], TRUTH["price"][gaps]) < 0.5 * TRUTH["price"].std()
    assert (filled["town"] == TRUTH["town"])[HIDDEN["town"]].mean() > 0.7
    assert set(filled["rooms"]) == set(TRUTH["rooms"])
    assert filled["area"].equals(filled["area"].round(1))
    assert "less error than the mean or mode" in imputer.evaluation_.verdict


def test_draws_vary_and_their_cells_agree(imputer):
    blank = pd.DataFrame(np.nan, range(400), GAPPY.columns)
    first, second = imputer.draw(blank, 2)
    assert (first["area"] != second["area"]).mean() > 0.9
    assert first["area"].std() == pytest.approx(TRUTH["area"].std(), rel=0.25)
    assert first["area"].corr(first["rooms"]) > 0.75
    assert first["area"].between(20, 150).all()


def test_a_table_unlike_its_own_is_pointed_out(imputer):
    imputer.transform(flats(seed=3))
    shuffled = flats().apply(
        lambda column: column.sample(frac=1, random_state=len(column.name)).array
    )
    with pytest.warns(heedful.HeedfulWarning, match="unlike what the model learned from"):
        imputer.transform(shuffled.assign(**(shuffled[["area", "rooms", "price"]] * 4)))


def test_a_hundred_rows_are_enough_to_learn_from():
    filled = heedful.Imputer().fit(flats(100)).transform(flats(100).assign(rooms=np.nan))
    assert (filled["rooms"] == flats(100)["rooms"]).mean() > 0.75


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("method", ["autoencoder", "rbm"])
def test_types_are_kept(method):
    frame = pd.DataFrame(
        {
            "count": pd.array([0, 0, 1, 2, 900, None], "Int64"),
            "size": pd.Categorical([3, None, 5, 3, 5, 3]),
            "flag": [True, False, None, True, True, False],
            "small": np.array([0.1, 0.25, np.nan, 0.5, 0.7, 0.2], np.float32),
            7: [1.5, 2.5, 3.5, np.nan, 1.5, 2.5],
        }
    )
    filled = heedful.Imputer(method=method).fit_transform(frame)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.notna().all(axis=None)
    assert 0 <= filled["count"][5] <= 900
    assert filled["flag"][2] in (True, False)


@pytest.mark.usefixtures("hasty")
def test_text_ids_and_empty_columns_pass_through():
    frame = GAPPY.assign(
        id=range(600), note=[None, *(f"flat {at}" for at in range(599))], none=np.nan
    )
    with pytest.warns(heedful.HeedfulWarning) as notes:
        filled = heedful.Imputer().fit_transform(frame)
    pd.testing.assert_frame_equal(filled.iloc[:, 4:], frame.iloc[:, 4:])
    assert "nothing can be learned of none" in str(notes[0].message)
    assert "note (free text or ids)" in str(notes[-1].message)


@pytest.mark.slow
def test_a_log_is_filled_from_its_neighbours_in_any_order_of_rows():
    truth = sensors()
    gaps = np.arange(len(truth)) % 150 >= 130
    gappy = truth.assign(flow=truth["flow"].mask(gaps))
    model = heedful.Imputer(time_column="time").fit(gappy)
    filled = model.transform(gappy)
    line = gappy["flow"].interpolate()
    assert rmse(filled["flow"], truth["flow"]) < 0.3 * rmse(line, truth["flow"])
    assert "less error than interpolation" in model.evaluation_.verdict
    pd.testing.assert_frame_equal(model.transform(gappy[::-1])[::-1], filled)
    assert "Filled" in model.report(gappy).html()


@pytest.mark.usefixtures("hasty")
def test_no_series_of_a_log_reads_another():
    one = sensors(100).assign(site="a", flow=lambda log: log["flow"].mask(log.index > 90))
    both = pd.concat([one, sensors(100).assign(site="b")], ignore_index=True)
    model = heedful.Imputer(time_column="time").fit(both)
    assert model.schema_.ids == ("site",)
    assert model.transform(both)["flow"][:100].tolist() == pytest.approx(
        model.transform(one)["flow"], abs=1e-4
    )


@pytest.mark.usefixtures("hasty")
@pytest.mark.filterwarnings("ignore:Gaps are left", "ignore:.*read as seconds")
def test_the_types_of_a_database_export_are_kept(tmp_path):
    given = pl.DataFrame(
        {
            "money": [Decimal("0.90"), None, Decimal("2.50"), Decimal("7.25")] * 3,
            "paid": [True, None, False, True] * 3,
            "zip": [10001, 94110, None, 10001] * 3,
            "long": [None, *(2**60 + 7 * at for at in range(11))],
            "took": [timedelta(seconds=at * at) for at in range(12)],
            "tags": [[at, 1] for at in range(12)],
        }
    )
    filled = heedful.Imputer().fit_transform(given)
    assert filled.schema == given.schema
    assert filled[:, 3:].equals(given[:, 3:])
    assert filled[:, :3].null_count().row(0) == (0, 0, 0)
    assert set(filled["zip"]) == {10001, 94110}
    given.write_parquet(tmp_path / "a.parquet")
    assert main(["impute", str(tmp_path / "a.parquet"), "--out", str(tmp_path / "b.parquet")]) == 0
    assert pl.read_parquet(tmp_path / "b.parquet").rows() == filled.rows()


@pytest.mark.usefixtures("hasty")
def test_an_index_is_not_learned_from():
    model = heedful.Imputer().fit(GAPPY.set_axis(pd.Index(np.arange(600) * 7, name="customer")))
    assert model.transform(GAPPY).notna().all(axis=None)
