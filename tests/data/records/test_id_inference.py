"""Which columns identify a series, and which rows are totals of others."""

import numpy as np
import pandas as pd
import pytest
from samples import dated, next_times, panel_of, times, wave

from heedful import HeedfulError, SeriesRegressor


def make_grid(step_count=12, **levels):
    dates = pd.date_range("2022-01-01", periods=step_count, freq="MS")
    index = pd.MultiIndex.from_product([dates, *levels.values()], names=["date", *levels])
    frame = index.to_frame(index=False)
    return frame.assign(y=np.random.default_rng(0).integers(50, 400, len(frame)))


def make_log(levels, frequency="D", row_count=60, name="well"):
    """Return readings that rotate through `levels`, which maps each id to its mean."""
    ids = np.resize(list(levels), row_count)
    noise = np.random.default_rng(0).normal(0, 1, row_count).round(2)
    return dated(pd.Series(ids).map(levels) + noise, frequency).assign(**{name: ids})


def get_ids(frame, **options):
    return panel_of(frame, **options).reading.layout.ids


@pytest.mark.parametrize(
    "levels",
    [
        {"store": list("abcd"), "product": list("wxyz")},
        {"매장": list("abc"), "상품": list("xyz")},
        {"a": range(10), "b": range(50)},
        {"a": range(1, 4), "b": list("xyz"), "c": (101, 205, 307)},
        {"lat": (52.5, 53.25, 54.0), "lon": (-1.5, 0.25)},
    ],
)
def test_a_grid_of_ids_is_found_among_other_columns(levels):
    frame = make_grid(**levels)
    random = np.random.default_rng(1)
    frame["promo"] = random.integers(0, 2, len(frame))
    frame["weather"] = random.choice(["sun", "rain", "snow"], len(frame))
    assert get_ids(frame) == tuple(levels)
    assert get_ids(frame.sample(frac=0.7, random_state=0), absent="zero") == tuple(levels)


def test_the_key_of_a_large_table_is_verified_beyond_its_sample(monkeypatch):
    monkeypatch.setattr("heedful.data.records.ids._MAX_SEARCH_CELLS", 10)
    frame = make_grid(100, store=list("ab"), product=list("xy"))
    frame = frame[(frame["product"] == "x") | (frame["date"] == frame["date"].max())]
    assert get_ids(frame) == ("store", "product")


@pytest.mark.parametrize(
    ("frequency", "expected"),
    [("D", ("2024-03-01", "2024-03-02")), ("12h", ("2024-01-31", "2024-01-31 12:00"))],
)
def test_interleaved_series_keep_their_own_timestamps(frequency, expected):
    panel = panel_of(make_log({"Ash": 10, "Birch": 500}, frequency))
    assert [round(panel.series[index].mean()) for index in (0, 1)] == [10, 500]
    assert list(panel.make_key_columns(np.arange(2), panel.last + 1)["date"]) == times(*expected)


@pytest.mark.parametrize(
    ("frequency", "shift", "expected"),
    [("W-MON", 3, ("2024-07-29", "2024-08-01")), ("MS", 14, ("2026-07-01", "2026-07-15"))],
)
def test_shifted_series_of_one_level_are_separate(frequency, shift, expected):
    first = dated(wave(30), frequency).assign(pozo="a")
    second = first.assign(pozo="b", date=first["date"] + pd.Timedelta(days=shift))
    panel = panel_of(pd.concat([first, second]))
    assert list(panel.make_key_columns(np.arange(2), panel.last + 1)["date"]) == times(*expected)


def test_a_rotation_of_similar_levels_is_refused_with_advice_that_works():
    frame = make_log({"Ash": 10, "Birch": 12.3}, row_count=200)
    with pytest.raises(HeedfulError, match="--id-column 'well', or --id-column none"):
        panel_of(frame)
    assert [len(panel_of(frame, id_column=name).series) for name in ("well", "none")] == [2, 1]


def test_weekday_names_and_events_are_not_ids():
    weekdays = dict(zip("월화수목금토일", range(100, 800, 100), strict=True))
    frame = make_log(weekdays, row_count=140, name="요일")
    is_sale = np.random.default_rng(0).random(140) < 0.3
    frame = frame.assign(event=np.where(is_sale, "sale", "none"), y=frame["y"] + 900 * is_sale)
    assert get_ids(frame) == ()


def test_regress_infers_the_same_ids():
    frame = make_log({"flow": 10, "level": 500}, name="tag").assign(x=wave(60))
    assert SeriesRegressor(target="y").prepare(frame).layout.ids == ("tag",)


def test_regress_learns_from_a_personal_column_only_on_request():
    emails = np.random.default_rng(0).choice(["ann@example.org", "bo@example.org"], 60)
    frame = dated(wave(60)).assign(x=wave(60, 5), contact=emails)
    assert SeriesRegressor(target="y").prepare(frame).layout.left_out == {"contact": "personal"}
    model = SeriesRegressor(target="y", features="x,contact")
    assert model.prepare(frame).layout.past == ("x", "contact")


@pytest.mark.parametrize(
    ("levels", "expected_count"),
    [({"aB3x": 10, "Ab3X": 10}, 2), ({"a1": 10, "A1": 500}, 2), ({"North": 10, "NORTH ": 10}, 1)],
)
def test_spellings_merge_only_for_one_series(levels, expected_count):
    frame = make_log(levels, "h", 300, "device_id").sample(frac=0.6, random_state=0)
    assert len(panel_of(frame, every="D", aggregate="mean").series) == expected_count


def test_an_order_total_is_not_split_by_its_lines():
    days = pd.date_range("2024-01-01", periods=30).repeat(2)
    orders = pd.DataFrame({"date": days, "Total": [50, None] * 30, "Currency": ["EUR", ""] * 30})
    orders["sku"] = np.resize(["mug", "cap", "pen"], 60)
    panel = panel_of(orders, target="Total", every="D", aggregate="sum")
    assert panel.series.values.tolist() == [50] * 30


def add_total(frame, column, label):
    others = [name for name in frame.columns if name not in (column, "y")]
    total = frame.groupby(others, as_index=False)["y"].sum().assign(**{column: label})
    return pd.concat([frame, total], ignore_index=True)


@pytest.mark.parametrize("label", ["Total", "Yhteensä", "", 0])
@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_a_total_is_not_combined_with_its_parts(label, aggregate):
    parts = make_grid(store=list("abc") if label != 0 else [1, 2, 3])
    frame = add_total(parts, "store", label)
    panel = panel_of(frame, id_column="none", target="y", aggregate=aggregate)
    assert panel.series.values.tolist() == parts.groupby("date")["y"].agg(aggregate).tolist()


def test_margins_and_subtotals_are_counted_once():
    parts = make_grid(region=list("ab"), item=list("xyz"))
    margins = add_total(add_total(parts, "item", "*"), "region", "*")
    places = margins.query("region != '*' or item == '*'")
    places = places.assign(place=places["region"] + places["item"])[["date", "place", "y"]]
    for frame in (margins, places):
        panel = panel_of(frame, id_column="none", aggregate="sum")
        assert panel.series.values.tolist() == parts.groupby("date")["y"].sum().tolist()
    with pytest.raises(HeedfulError, match="--id-column 'place'"):
        panel_of(places, id_column="none", aggregate="mean")
    assert len(panel_of(places, id_column="place", aggregate="mean").series) == 9


def test_a_company_named_total_is_added():
    frame = make_grid(company=["Shell", "BP", "Total"])
    panel = panel_of(frame, id_column="none", aggregate="sum")
    assert panel.series.values.sum() == frame["y"].sum()


def test_a_total_series_is_kept_and_named_in_long_and_wide_tables():
    frame = add_total(make_grid(store=list("ab")), "store", "Razem")
    for table in (frame, frame.pivot(index="date", columns="store", values="y")):
        panel = panel_of(table)
        assert len(panel.series) == 3
        assert "'Razem' is the total of the other series" in panel.notes[0]
        assert next_times(panel, 1)["date"] == times("2023-01-01")
