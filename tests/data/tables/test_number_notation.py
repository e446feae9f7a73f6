"""Signs, units, flags, limits and missing-value codes in columns of numbers."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from heedful import Imputer, read_table
from heedful.errors import DataError

NAN = np.nan
TEMPERATURES = [f"{14 + index % 7 * 0.3:.1f}" for index in range(20)]


@pytest.fixture
def read_cells(write):
    def read(cells, **options):
        frame = pd.DataFrame({"key": [f"k{index}" for index in range(len(cells))], "y": cells})
        return read_table(write(frame.to_csv(index=False)), **options)

    return read


@pytest.mark.parametrize(
    "negative",
    [
        *("1,234.50-", "1.234,50 -", "(1,234.50)", "($1,234.50)", "$(1,234.50)", "-$1,234.50"),
        *("$-1,234.50", "\N{MINUS SIGN}1234.5", "\N{EN DASH}1 234,5", "<1,234.50>", "1234.50 CR"),
        *("1234.50Dr", "△1,234.5", "▲ 1,234.5", "▼1234.5", "1.234,50- €", "1.234,50 S"),
        *("(1234.5) EUR", "CHF -1'234.50", "\N{FULLWIDTH HYPHEN-MINUS}1234.5"),
    ],
)
def test_accounting_negatives(read_cells, negative):
    table = read_cells([negative, "7", negative])
    assert table.is_numeric("y")
    assert table.numbers("y").tolist() == [-1234.5, 7, -1234.5]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["123.9 b", ":", ": c", "5.5 ep", "7"], [123.9, NAN, NAN, 5.5, 7]),
        (["123 p)", "..", "x", "4[r]", "5*", "6²", "[c]", "7"], [123, NAN, NAN, 4, 5, 6, NAN, 7]),
        (["26,600원", "₩900", "0"], [26600, 900, 0]),
        (["5 kg", "6.5kg", "7"], [5, 6.5, 7]),
        (["1 star", "3 stars", "5 stars"], [1, 3, 5]),
        (["Rs.5", "Rs. 1,00,000.50"], [5, 100000.5]),
        (["12,-", "13,50"], [12, 13.5]),
        (["$ 5.00", "$ -"], [5, 0]),
        (["▲1.5", "▼2.5"], [1.5, -2.5]),
        (["5.1%", "0", "4.9"], [5.1, 0, 4.9]),
        (["<0.5", "1.25", "> 9"], [0.5, 1.25, 9]),
    ],
)
def test_flags_and_units(read_cells, cells, expected):
    table = read_cells(cells)
    assert table.is_numeric("y")
    np.testing.assert_equal(table.numbers("y"), expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["12A", "14A", "3A"],
        ["1st", "2nd", "3rd"],
        ["<=50K", ">50K", ">50K"],
        ["500ml", "1L", "2kg"],
        ["2024년", "2025년", "2026년"],
        ["RM101", "RM102", "RM103"],
        ["1.jpg", "2.jpg", "3.jpg"],
        ["x", "x", ""],
    ],
)
def test_codes_are_not_numbers(read_cells, cells):
    assert not read_cells(cells).is_numeric("y")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["5.0%", "5.1%", "0.050"], "row 2: '5.0%' and .*row 4: '0.050'"),
        (["¥765", "$5.22", "$5.02"], "row 2: '¥765' and .*row 3: '.5.22'"),
        (["5만원", "900원"], "row 2.* and .*row 3"),
        (["5 kg", "300 g"], "row 2.* and .*row 3"),
        (["10", "11", "1O"], "row 4: '1O' is not a number"),
        (["△1", "▲2"], "both"),
    ],
)
def test_mixed_notations_are_refused(read_cells, cells, message):
    with pytest.raises(DataError, match=message):
        read_cells(cells).numbers("y")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["26,600원", "900원"], ["1,235원", "-5원"]),
        (["$1,000.00", "($2.50)"], ["$1,234.60", "($5.00)"]),
        (["2.849,12", "423,71-"], ["1.234,60", "5,00-"]),
        (["<0.5", "1.25", "2.5 p", "3.5"], ["1234.6", "-5.0"]),
    ],
)
def test_new_cells_are_written_like_their_column(read_cells, cells, expected):
    decimals = 0 if "원" in cells[0] else 2
    assert (
        read_cells(cells).format_numbers("y", np.array([1234.6, -5]), decimals).tolist() == expected
    )


@pytest.mark.parametrize("code", ["-999", "-9999.0", "-99.9", "-32768", "1e20", "-3.4028235e38"])
@pytest.mark.parametrize("others", [TEMPERATURES, [f"-{cell}" for cell in TEMPERATURES]])
def test_a_negative_code_is_missing(read_cells, code, others):
    table = read_cells([*others, code])
    assert np.flatnonzero(table.get_blank_mask("y")).tolist() == [20]
    assert "row 22" in table.notes[0]


@pytest.mark.parametrize(
    "values",
    [
        [*range(-2000, 2000, 150), -999],
        [*range(0, 40000, 2000), 99999, 99999],
        [*range(10), 99],
        [*(price + 0.99 for price in range(3, 15)), *[99.99] * 3],
        [*[0] * 50, *range(1000, 41000, 2000), *[99999] * 5],
        [*range(20), *[-1] * 5],
        [*[0] * 20, 999, 999],
        [*range(20), -5000],
        [5, 20, 99.99, 150, -99.99, -99.99],
    ],
)
def test_real_extremes_are_kept(values):
    assert read_table(pd.DataFrame({"y": values})).numbers("y").tolist() == values


@pytest.mark.parametrize(
    ("cells", "advice", "options", "expected"),
    [
        (["9999"] * 2, "--missing-values 9999", {"missing_values": "9999"}, NAN),
        (["9999"], "--missing-values 9999", {"missing_values": "9999"}, NAN),
        (["9999", "8888"], "--missing-values 9999,8888", {"missing_values": "9999,8888"}, NAN),
        (["-1"] * 3, "--missing-values -1", {"missing_values": "-1"}, NAN),
        (["-200"] * 3, "--missing-values -200", {"missing_values": "-200"}, NAN),
        (["9999"] * 2, "--missing-values none", {"missing_values": "none"}, 9999),
        (["5000", "-999"], "--missing-values none", {"missing_values": "none"}, -999),
        (["off"], "--missing-values", {"missing_values": "off"}, NAN),
        (["3 DR", "5 CR"], "--negative cr", {"negative": "cr"}, -5),
        (["3 DR", "5 CR"], "--negative dr", {"negative": "dr"}, 5),
    ],
)
def test_following_the_advice_gives_the_value(read_cells, cells, advice, options, expected):
    with pytest.raises(DataError, match=advice):
        read_cells([*TEMPERATURES, *cells]).numbers("y")
    np.testing.assert_equal(
        read_cells([*TEMPERATURES, *cells], **options).numbers("y")[-1], expected
    )


@pytest.mark.parametrize(
    ("others", "code"),
    [([0, 1] * 10, 999), (range(0, 360, 7), 999), (range(-2000, 5000, 130), -999)],
)
def test_a_repeated_code_near_the_other_values_is_refused(others, code):
    with pytest.raises(DataError, match=f"--missing-values {code}"):
        read_table(pd.DataFrame({"y": [*others, *[code] * 4]})).numbers("y")


def test_the_advised_code_matches_float32_and_decimal_commas(write):
    frame = pd.DataFrame({"y": np.float32([*range(20), 999.9])})
    path = write("k;y\n" + "a;1,5\n" * 3 + "a;999,9\n")
    for table in (read_table(frame), read_table(path, decimal=",")):
        assert table.with_missing_values("999.9").get_blank_mask("y")[-1]


def test_keeps_outliers_keeps_a_single_code(read_cells):
    table = replace(read_cells([*TEMPERATURES, "9999"]), keeps_outliers=True)
    assert table.numbers("y")[-1] == 9999


def test_spreadsheet_errors_in_other_languages_are_missing(read_cells):
    table = read_cells([*TEMPERATURES, "#NV", "#WERT!", "#¡DIV/0!", "#####"])
    assert table.get_blank_mask("y").sum() == 4


def test_a_column_of_mixed_units_can_be_ignored():
    frame = pd.DataFrame({"price": ["$5", "¥700"] * 10, "y": TEMPERATURES})
    with pytest.raises(DataError, match="--ignore"):
        Imputer().prepare(frame)
    assert Imputer(ignore="price").prepare(frame).schema.names == ["y"]


def test_blank_and_unusable_cells_are_told_apart(read_cells):
    table = read_cells(["1.5", "", "<0.5", "-inf", "2.5"])
    assert table.get_blank_mask("y").tolist() == [False, True, False, False, False]
    assert table.get_unusable_mask("y").tolist() == [False, False, True, True, False]
    assert table.get_infinite_signs("y").tolist() == [0, 0, 0, -1, 0]


@pytest.mark.parametrize("sequence", [pd.Index, np.array, pd.Series, tuple, iter])
def test_names_can_be_any_sequence(read_cells, sequence):
    assert read_cells(["1", "2"]).resolve_columns(sequence(["Y", "key"]), "--known") == ["y", "key"]


def test_decimal_applies_to_a_table_that_was_read(read_cells):
    assert read_table(read_cells(["1.234", "2.500"]), decimal=",").numbers("y")[0] == 1234
