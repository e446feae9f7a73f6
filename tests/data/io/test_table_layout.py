"""Headers, footers, totals and other rows that are not data."""

import io
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest

from heedful import Imputer, read_table
from heedful.data.io.writer import EXCLUDED_ROWS_KEY, write_table
from heedful.data.rows.rewriting import prepare_output
from heedful.data.text.text_tables import read_text_table
from heedful.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::heedful.errors.HeedfulWarning")
ROWS = [f"Firm {index},{index * 7 % 11 + 1}.5,{100 + index * index}" for index in range(12)]
SUMS = ",".join(str(sum(float(row.split(",")[index]) for row in ROWS)) for index in (1, 2))


def make_csv(*rows):
    return "\n".join(["name,a,b", *rows, ""])


@pytest.mark.parametrize(
    "footer",
    [
        ",,\n,,\nData from database: Indicators,,\nLast Updated: 01/28/2025,,",
        "Source: Statistics Office, table 4, 2024, revised",
        "\nSpecial value:\n:,not available\nb,break in time series",
        "자료: 통계청",
        "(注)1 推計値",
        "\n1,Provisional figures for the last year",
        "\nRows exported:,12",
        "\nAll figures are provisional until March",
    ],
)
def test_footers_are_cut(write, footer):
    table = read_table(write(make_csv(*ROWS, footer)))
    assert (table.names, len(table.frame)) == (["name", "a", "b"], 12)
    assert "notes from row" in table.notes[0]


@pytest.mark.parametrize(
    ("rows", "excluded"),
    [
        ([*ROWS, f"Total,{SUMS}"], [14]),
        ([*ROWS, f"Insgesamt,{SUMS}", "Source: ONS"], [14]),
        ([*ROWS, f",{SUMS}"], [14]),
        ([f"전국,{SUMS}", *ROWS], [2]),
        (["x,1,2", "y,3,4", "North total,4,6", "z,5,6", "w,7,9", "South total,12,15"], [4, 7]),
        (["-,kg,EUR", *ROWS], [2]),
        (["-,-,", *ROWS], [2]),
        (["----,---,---", *ROWS], [2]),
        ([*ROWS, "World Bank,1,1", "x,-1,-1", f"Total,{SUMS}"], [16]),
        ([*ROWS, "Max,11.5,221"], []),
        ([*ROWS, "name,a,b", *ROWS], [14]),
        ([*ROWS[:5], ",,", "", '"two\nlines",1,2', "", ",,", *ROWS[5:]], [7, 11]),
        ([*ROWS, "Total,3.5,140"], []),
        ([*ROWS, "Firm 12,,"], []),
        (["x,2,4", "y,4,2", "z,3,3", ",3,3"], []),
        (["x,1.25,10", "y,2.75,80", "z,8.00,30", "Average,4.00,40"], [5]),
        ([*ROWS, "", "Firm 12,,"], []),
        ([*ROWS[:8], "", "Rome,NA,n/a", *ROWS[8:]], []),
    ],
)
def test_rows_that_are_not_data_are_set_aside(write, rows, excluded):
    table = read_table(write(make_csv(*rows)))
    assert table.names == ["name", "a", "b"]
    assert ([] if table.excluded_rows is None else table.excluded_rows.index.tolist()) == excluded
    records = [row for row in rows if row and not row.startswith("Source")]
    assert len(table.frame) == len(records) - len(excluded)


def test_a_total_in_any_language_below_dates(write):
    rows = [f"2024-01-0{day};{day},5" for day in range(1, 10)]
    assert len(read_table(write("\n".join(["date;y", *rows, "Jumlah;49,5"]))).frame) == 9


@pytest.mark.parametrize("last", ["Note: this is fine,", "\nThis one has no label yet,"])
def test_a_last_sentence_is_no_footer(write, last):
    assert len(read_text_table(write(f"text,label\nGood.,1\nBad.,0\nFine.,1\n{last}\n")).frame) == 4


def test_a_series_named_total_stays(write):
    rows = [f"2024-01-0{day},{cells}" for day in "123" for cells in ("A,1", "B,2", "Total,3")]
    assert len(read_table(write("\n".join(["date,store,sales", *rows]))).frame) == 9


@pytest.mark.parametrize(
    "periods",
    ["2020.11,2020.12,2021.01", "202011,202012,202101", "2021,2015,1990", "2022,2023,2024 p)"],
)
@pytest.mark.parametrize("title", ["", "Population\nUnit:,persons,Area:,all\n\n"])
def test_a_header_of_periods(write, periods, title):
    rows = "".join(f"r{index},{index}.5,20.5,{9 - index}.5\n" for index in range(6))
    table = read_table(write(f"{title}region,{periods}\n{rows}"))
    assert (table.names, len(table.frame)) == (["region", *periods.split(",")], 6)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("area,2020,,2021,\narea,H1,H2,H1,H2", ["2020 H1", "2020 H2", "2021 H1", "2021 H2"]),
        (",2020,,,\narea,Q1,Q2,Q3,Q4", ["2020 Q1", "2020 Q2", "2020 Q3", "2020 Q4"]),
        ("area,In,In,Out,Out\narea,men,women,men,women", ["In men", "In women", "Out men"]),
    ],
)
def test_two_header_rows_are_joined(write, header, names):
    table = read_table(write(header + "\n" + "".join(f"r{n},1.5,{n},3,4\n" for n in range(5))))
    assert table.names[: len(names) + 1] == ["area", *names]


def test_every_row_and_known_cell_comes_out_as_it_went_in(write, hasty):
    rows = [f"  note {n} ,{n * 7 % 11}.25,{n * 5 % 13}.5" for n in range(30)]
    rows[3:6] = ["  note 3 ,<0.5,inf", "  note 4 ,,2.5", "  note 5 ,-999,2.5"]
    path = write(make_csv("-,kg,EUR", *rows))
    model = Imputer()
    data = model.prepare(path)
    result = prepare_output(model.fit(data).complete(data), data, has_types=False)
    lines = result.to_csv(index=False, lineterminator="\n").splitlines()
    changed = [
        old for old, new in zip(path.read_text().splitlines(), lines, strict=True) if old != new
    ]
    assert changed == rows[4:6]
    assert np.all(result["a"].iloc[5:7].astype(float) >= 0)


def test_empty_rows_can_be_taken_as_gaps(write):
    table = read_table(write("a,b\n1,2\n,\n3,4\n\n5,6\n,\n")).with_blank_rows()
    np.testing.assert_equal(table.numbers("a"), [1, np.nan, 3, 5])


def test_a_table_of_texts_loses_its_export_details_and_footer(write):
    rows = "".join(f"This is sentence {index}.,a\n" for index in range(5))
    table = read_text_table(write(f"Exported by,Kim\n\ntext,label\n{rows}\nSource: survey\n"))
    assert (table.names, len(table.frame)) == (["text", "label"], 5)


@pytest.mark.parametrize("name", ["a.csv", "a.pdf", "a.xlsx", "a.parquet"])
@pytest.mark.parametrize("kind", ["PDF", "Word"])
def test_a_document_is_named(write, name, kind):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", "<document/>")
    with pytest.raises(DataError, match=f"is a {kind} document"):
        read_table(write(b"%PDF-1.7\n1 0 obj\n" if kind == "PDF" else stream.getvalue(), name))


@pytest.mark.parametrize(
    "preamble", ["# Site 4, river, gauge\n# Flow, daily, mean", "TOA5,site,17"]
)
def test_comments_as_wide_as_the_table_are_skipped(write, preamble):
    table = read_table(write(f"{preamble}\n{make_csv(*ROWS)}"))
    assert (table.names, len(table.frame)) == (["name", "a", "b"], 12)


def test_a_header_of_wavelengths_is_a_header(write):
    rows = [f"sample {index},0.{index}1,0.{index}5,0.3" for index in range(9)]
    table = read_table(write("\n".join(["sample,400.5,402.1,405.7", *rows])))
    assert table.names == ["sample", "400.5", "402.1", "405.7"]


@pytest.mark.parametrize("last_row", ["Max,12", "TRAILER,12", "12 records,"])
def test_a_summary_below_dates_is_not_data(write, last_row):
    rows = [f"2024-{month:02}-01,{month}" for month in range(1, 13)]
    assert len(read_table(write("\n".join(["date,y", *rows, last_row]))).frame) == 12


def test_a_no_break_space_does_not_split_a_label(write):
    table = read_table(write("city,y\nNew York,1\nNew\xa0York,2\nLe\xa0Mans,3\n"))
    assert table.read_labels("city").tolist() == ["New York", "New York", "Le\xa0Mans"]


def test_a_units_row_leaves_parquet_columns_numeric(write, tmp_path):
    rows = Imputer().prepare(write(make_csv("unit,kg,EUR", *ROWS)))
    write_table(prepare_output(rows.table.frame, rows, True), path := tmp_path / "out.parquet")
    result = pq.read_table(path)
    assert result["name"][0].as_py() == "unit"
    assert result["a"].to_pylist()[:2] == [None, 1.5]
    assert result.field("a").metadata == {EXCLUDED_ROWS_KEY.encode(): b'{"0": "kg"}'}


def test_empty_rows_that_become_data_have_no_note(write):
    table = read_table(write(make_csv(*ROWS[:5], ",,", *ROWS[5:])))
    assert table.notes
    assert table.with_blank_rows().notes == []
