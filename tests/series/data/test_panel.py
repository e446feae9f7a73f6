import numpy as np
import pandas as pd
import pytest
from samples import dated, next_times, panel_of, stores, times, wave

from heedful import HeedfulError


def names(panel):
    return [panel.get_series_name(series) for series in range(len(panel.series))]


def test_three_layouts_give_the_same_series():
    long = stores()
    wide = long.pivot(index="date", columns="store", values="y")
    across = wide.T.rename(columns=lambda day: f"{day:%Y-%m-%d}")
    for frame in (long, wide, across):
        panel = panel_of(frame)
        assert names(panel) == ["a", "b", "c"]
        assert panel.series.values.tolist() == long["y"].tolist()
        assert panel.format_time(panel.last[0]) == "2024-05-19"


def test_numbered_columns_with_blank_ends(write):
    header = ",".join(f"V{n}" for n in range(1, 12))
    panel = panel_of(write(f"{header}\nH2,1,2,3,4,5,6,7,8,9,10\nH10,1,2,3,4,5,6,7,,,\n"))
    assert names(panel) == ["H2", "H10"]
    assert panel.series.lengths.tolist() == [10, 7]
    assert not panel.stale.any()


def test_numbered_sensors_are_columns():
    frame = pd.DataFrame({f"sensor_{n}": wave(50, seed=n) for n in range(12)})
    assert names(panel_of(frame)) == list(frame.columns)


def test_years_down_and_months_across():
    months = pd.date_range("2000-01", periods=12, freq="MS").strftime("%b")
    frame = pd.DataFrame(wave(36).reshape(3, 12), columns=months).assign(Year=[2001, 2002, 2003])
    panel = panel_of(frame)
    assert panel.series.values.tolist() == wave(36).tolist()
    assert next_times(panel, 1) == {"Year": [2004], "month": [1]}


@pytest.mark.parametrize("order", ["shuffled", "newest first"])
def test_the_order_of_rows_does_not_matter(order):
    frame = stores().sample(frac=1, random_state=0) if order == "shuffled" else stores()[::-1]
    panel = panel_of(frame)
    assert names(panel) == ["a", "b", "c"]
    assert panel.series.values.tolist() == stores()["y"].tolist()


def test_two_id_columns_beside_whole_number_measurements():
    frame = stores(range(6)).assign(branch=lambda f: f["store"] // 3, item=lambda f: f["store"] % 3)
    frame = frame.drop(columns="store").assign(
        y=lambda f: f["y"].round(), promo=np.arange(840) % 9 // 8
    )
    layout = panel_of(frame).reading.layout
    assert (layout.ids, layout.targets) == (("branch", "item"), ("y", "promo"))


def test_repeats_in_the_last_series_only():
    frame = stores(range(100, 250), 12)
    frame = pd.concat([frame, frame[frame["store"] >= 200].groupby("store").tail(1)])
    with pytest.raises(
        HeedfulError, match=r"store 200 has more than one row for 2024-01-12.*--aggregate"
    ):
        panel_of(frame)
    assert panel_of(frame, aggregate="sum").series[149][-1] == 2 * frame["y"].iloc[-1]


def test_ids_stay_text(write):
    panel = panel_of(write(stores(["NA", "007", "7"]).to_csv(index=False)))
    assert sorted(names(panel)) == ["007", "7", "NA"]


def test_a_stray_spelling_joins_its_series_but_two_series_stay_two():
    frame = stores(["North", "x", "X"])
    frame.loc[3, "store"] = "north"
    panel = panel_of(frame)
    assert names(panel) == ["North", "X", "x"]
    assert panel.notes == ["In 'store', 'north' is read as 'North'."]


def test_columns_that_are_no_measurements_are_named(write):
    frame = dated(wave(60)).assign(No=range(1, 61), weekday=np.arange(60) % 7, note="ok", blank="")
    panel = panel_of(write(frame.to_csv()))
    assert panel.reading.layout.targets == ("y",)
    assert panel.describe()[-1] == (
        "Left out: No (a row counter); Unnamed: 0 (a saved index); weekday (calendar); "
        "blank (empty); note (text)."
    )


def test_a_count_named_n_is_a_measurement():
    assert panel_of(dated(wave(9)).assign(n=np.arange(9) * 37 % 101)).reading.layout.targets == (
        "y",
        "n",
    )


def test_options_override_inference_in_any_letter_case():
    frame = stores().assign(cost=1.5, shipped=lambda f: f["date"] + pd.Timedelta(days=3))
    panel = panel_of(frame, target="COST", time_column="Shipped", id_column=["store"])
    assert next_times(panel, 1) == {"store": ["a"], "shipped": times("2024-05-23")}
    with pytest.raises(HeedfulError, match=r"--target names 'sales'.* It has date, y, store"):
        panel_of(frame, target="sales")


def test_absent_weeks_need_a_choice():
    frame = dated(np.arange(40) % 4 * 3, freq="W").query("y > 0")
    with pytest.raises(HeedfulError, match=r"--absent zero .* --absent gap"):
        panel_of(frame)
    assert panel_of(frame, absent="zero").series.values[:5].tolist() == [3, 6, 9, 0, 3]
    assert np.isnan(panel_of(frame, absent="gap").series.values[3])


def test_absent_zeros_run_to_the_end_unless_a_year_has_passed():
    frame = stores(length=500)
    frame = frame[
        frame["date"]
        < frame["store"].map({"a": "2030", "b": "2025-05-01", "c": "2024-03-01"}).map(pd.Timestamp)
    ]
    panel = panel_of(frame, absent="zero")
    assert panel.stale.tolist() == [False, False, True]
    assert panel.series[1][-14:].tolist() == [0] * 14


def test_a_code_for_missing_is_never_a_value():
    frame = dated(wave(100))
    frame.loc[[10, 50], "y"] = -999
    assert np.isnan(panel_of(frame).series.values).sum() == 2
    cleaned = panel_of(frame, missing_values=-999)
    assert (np.isnan(cleaned.series.values).sum(), cleaned.notes) == (2, [])


def test_a_stuck_sensor_is_pointed_out():
    frame = dated(wave(500, 24), freq="h")
    frame.loc[48:71, "y"] = 21.125
    (note,) = panel_of(frame).notes
    assert "stuck at 21.125 for 24 steps from 2024-01-03" in note
    assert "--missing-values" in note


def test_prices_that_seldom_change_are_not_suspect():
    assert panel_of(dated(np.repeat([990.0, 999, 1010, 995], 40))).notes == []
