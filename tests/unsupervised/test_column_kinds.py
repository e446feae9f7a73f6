"""Which columns the table jobs read as numbers or categories, and which they pass through."""

import numpy as np
import pandas as pd
import pytest

import heedful
from heedful.data.tables.table import Table
from heedful.errors import DataError, OptionError

ROW_COUNT = 300
RANDOM = np.random.default_rng(0)
SIZE = RANDOM.normal(50, 10, ROW_COUNT).round(1)


def draw(values):
    return RANDOM.choice(values, ROW_COUNT)


def follow_size(values):
    """Return `values` in the order of `SIZE`, with noise."""
    ranks = (SIZE + RANDOM.normal(0, 5, ROW_COUNT)).argsort().argsort()
    return np.array(values)[ranks * len(values) // ROW_COUNT]


def prepare(values, name="列", **options):
    return heedful.Imputer(**options).prepare(pd.DataFrame({"x": SIZE, name: values}))


def get_kind(rows):
    if rows.schema.left_out:
        return "passed through"
    return "numbers" if rows.schema.numeric[1] else "categories"


COLUMNS = {
    "sparse codes": (draw([1, 2, 5, 9]), "categories"),
    "two-level codes": (draw([10 * a + b for a in range(1, 9) for b in (1, 2, 3)]), "categories"),
    "ordered postcodes": (follow_size([13529, 34141, 48058, 63309]), "categories"),
    "many postcodes": (draw(RANDOM.integers(10_000, 99_999, 60)), "categories"),
    "versions": (draw(["1.1", "1.10", "1.2"]), "categories"),
    "counts": (RANDOM.poisson(3, ROW_COUNT), "numbers"),
    "skewed counts": (RANDOM.geometric(0.03, ROW_COUNT), "numbers"),
    "curing days": (follow_size([3, 7, 14, 28, 56, 90]), "numbers"),
    "multiples": (draw([10, 20, 30, 40]), "numbers"),
    "converted units": ((RANDOM.integers(10, 30, ROW_COUNT) * 1.8 + 32).round(), "numbers"),
    "mostly zero": (draw([0] * 12 + [3103, 7688, 15024]), "numbers"),
    "salaries": (RANDOM.integers(30_000, 99_999, ROW_COUNT), "numbers"),
    "meter readings": (10_000 + RANDOM.integers(80, 160, ROW_COUNT).cumsum(), "numbers"),
    "large amounts": ((SIZE * 1e6 + RANDOM.integers(10**6, size=ROW_COUNT)).round(), "numbers"),
    "phone numbers": (5_550_000_000 + RANDOM.choice(10**7, ROW_COUNT, False), "passed through"),
    "sorted keys": (np.sort(10_000 + RANDOM.choice(89_999, ROW_COUNT, False)), "passed through"),
    "full names": (draw([f"Ann{i} Lee{i}" for i in range(40)]), "passed through"),
    "frequent names": (draw([f"Ann Lee{i}" for i in range(21)]), "passed through"),
    "e-mail addresses": (draw(["a@example.test", "b@example.test"]), "passed through"),
    "repeated ids": (draw([f"P{i:04}" for i in range(60)]), "passed through"),
    "towns": (draw([f"Town{i}" for i in range(40)]), "categories"),
    "random keys": (100_000 + RANDOM.choice(899_999, ROW_COUNT, False), "passed through"),
    "foreign keys": (draw(RANDOM.integers(4_500_000_000, 4_500_100_000, 60)), "passed through"),
    "few names": (draw(["Anna Berg", "Lopez, María", "Oyelaran Ade"]), "passed through"),
    "titled names": (draw(["Mr. Berg", "Dr. Ade", "Ms Quill"]), "passed through"),
    "Korean names": (draw(["김민수", "이서연", "박지훈", "최유진"]), "passed through"),
    "Korean districts": (draw(["강남구", "서초구", "송파구", "양천구"]), "categories"),
    "cities": (draw(["San Jose", "Santa Maria", "New York", "El Paso"]), "categories"),
    "words": (draw(["Art", "Math", "Music", "Law", "Drama", "Latin"]), "categories"),
    "ranks": (draw(["First Owner", "Second Owner", "Third Owner"]), "categories"),
    "decimal codes": (draw([250.01, 401.9, 272.4]), "numbers"),
    "measurements": ((SIZE * 1000 + RANDOM.integers(99, size=ROW_COUNT)).round(), "numbers"),
}


@pytest.mark.parametrize(("values", "expected"), COLUMNS.values(), ids=COLUMNS)
def test_values_settle_the_kind_under_any_name(values, expected):
    assert get_kind(prepare(values)) == expected


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("Kontonummer", "salaries", "passed through"),
        ("계좌번호", "salaries", "passed through"),
        ("account balance", "salaries", "numbers"),
        ("market cap", "salaries", "numbers"),
        ("sales by region", "skewed counts", "numbers"),
        ("Código postal", "counts", "categories"),
        ("price", "sparse codes", "numbers"),
        ("환자명", "towns", "passed through"),
        ("job title", "full names", "categories"),
        ("product name", "towns", "categories"),
        ("subject", "words", "categories"),
        ("account", "words", "categories"),
        ("owner", "ranks", "categories"),
        ("dx_code", "decimal codes", "categories"),
        ("lines of code", "skewed counts", "numbers"),
        ("Cd", "skewed counts", "numbers"),
        ("Reynolds number", "measurements", "numbers"),
    ],
)
def test_names_settle_what_values_cannot(name, values, expected):
    assert get_kind(prepare(COLUMNS[values][0], name)) == expected


def test_the_denoiser_passes_through_integers_that_may_be_ids():
    frame = pd.DataFrame({"x": SIZE, "列": COLUMNS["salaries"][0]})
    assert heedful.Denoiser().prepare(frame).measured == ["x"]
    assert heedful.Denoiser(numbers="列").prepare(frame).measured == ["x", "列"]


@pytest.mark.parametrize(("values", "expected"), [("random keys", 1), ("sorted keys", 2)])
def test_a_log_passes_through_keys_and_keeps_cumulative_readings(values, expected):
    times = pd.date_range("2026-01-01", periods=ROW_COUNT, freq="h")
    frame = pd.DataFrame({"time": times, "x": SIZE, "列": COLUMNS[values][0]})
    assert len(heedful.Denoiser(time_column="time").prepare(frame).measured) == expected


def test_character_width_and_spaces_do_not_split_a_category():
    narrow, wide = "A 1", "\uff21\u3000\uff11"
    rows = prepare(draw([narrow, narrow, wide, "A  1", "m²", "m2"]))
    assert sorted(rows.schema.encodings[1].spellings) == [narrow, "m2", "m²"]
    new_rows = heedful.Imputer().prepare(pd.DataFrame({"x": [1, 2], "列": [wide] * 2}), like=rows)
    assert new_rows.cells[:, 1].tolist() == [0, 0]


def test_a_thousands_separator_does_not_make_an_account_a_quantity():
    values = [f"{value:,}" for value in COLUMNS["phone numbers"][0]]
    kinds = [get_kind(prepare(values, name)) for name in ("account", "y")]
    assert kinds == ["passed through", "numbers"]


def test_an_amount_that_repeats_with_its_person_is_no_code():
    person = RANDOM.integers(30, size=ROW_COUNT)
    amounts = RANDOM.integers(30_000, 99_999, 30)[person]
    frame = pd.DataFrame({"x": SIZE, "employee": [f"p{i}" for i in person], "y": amounts})
    assert heedful.Imputer().prepare(frame).measured == ["x", "y"]


def test_a_quantity_with_gaps_is_written_in_values_that_occur():
    encoding = prepare(COLUMNS["curing days"][0]).schema.encodings[1]
    cells = (np.array([-4, 8, 20, 50, 200]) - encoding.centre) / encoding.scale
    assert encoding.decode(cells).tolist() == [3, 7, 14, 56, 90]


@pytest.mark.parametrize(
    ("values", "case_sensitive", "expected_count"),
    [
        (draw(["AA", "Aa", "aa", "unknown"]), None, 4),
        (draw(["mW", "MW", "kW"]), None, 3),
        (follow_size(["a", "A", "b", "B"]), None, 4),
        (draw(["Oslo", "OSLO", "oslo", "Rome"]), None, 2),
        (draw(["Y", "y", "N", "n"]), None, 2),
        (draw(["Y", "y", "N", "n"]), True, 4),
        (draw(["AA", "Aa", "aa", "unknown"]), False, 2),
    ],
)
def test_spellings_merge_unless_told_apart(values, case_sensitive, expected_count):
    rows = prepare(values, case_sensitive=case_sensitive)
    assert len(np.unique(rows.cells[:, 1])) == rows.schema.encodings[1].width == expected_count


@pytest.mark.parametrize("kind", ["numbers", "categories"])
def test_the_advised_option_uses_a_column_that_passes_through(kind):
    frame = pd.DataFrame({"phone": COLUMNS["phone numbers"][0][:50]})
    with pytest.raises(DataError, match="pass it to --numbers or --categories"):
        heedful.Imputer().prepare(frame)
    rows = heedful.Imputer(**{kind: "PHONE"}).prepare(frame)
    assert rows.schema.numeric.tolist() == [kind == "numbers"]


def test_a_column_has_one_kind():
    with pytest.raises(OptionError, match="both --numbers and --categories"):
        prepare(SIZE, "y", numbers="y", categories="y")


def test_too_many_columns_are_refused_before_cells_are_parsed(monkeypatch):
    frame = pd.DataFrame(np.full((3, 2001), 0.5)).add_prefix("x")
    monkeypatch.delattr(Table, "numbers")
    with pytest.raises(DataError, match=r"has 2,001 columns.*--ignore"):
        heedful.Imputer().prepare(frame)


def test_ignored_and_id_columns_do_not_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("heedful.data.rows.column_selection.MAX_MODEL_COLUMNS", 2)
    frame = pd.DataFrame({"id": range(ROW_COUNT), "x": SIZE, "y": SIZE, "z": SIZE})
    assert heedful.Imputer(ignore="z").prepare(frame).measured == ["x", "y"]


def test_a_long_log_is_split_by_tag_and_has_elapsed_time():
    hours = pd.Timestamp("2026-01-01") + pd.to_timedelta([*range(20), 50], "h")
    frame = pd.DataFrame({"time": hours.repeat(2), "tag": ["flow", "heat"] * 21, "y": SIZE[:42]})
    rows = heedful.Imputer(time_column="time").prepare(frame)
    assert rows.schema.ids == ("tag",)
    assert rows.elapsed.tolist() == [*range(20), 50] * 2
    assert rows.segments.tolist() == [0] * 20 + [1] + [2] * 20 + [3]


def test_a_time_column_of_none_reads_a_plain_table():
    assert prepare(SIZE, time_column="none").series is None


def test_the_detector_keeps_a_single_9999_as_a_value():
    frame = pd.DataFrame({"x": np.append(SIZE, 9999)})
    assert heedful.AnomalyDetector().prepare(frame).values[-1, 0] == 9999


def test_the_embedder_refuses_short_texts_with_one_label():
    frame = pd.DataFrame({"query": [f"find item{i}" for i in range(60)], "intent": ["a", "b"] * 30})
    with pytest.raises(DataError, match="mostly the texts in 'query'"):
        heedful.Embedder().prepare(frame)
