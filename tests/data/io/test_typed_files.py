"""Typed cells keep their values and types through every input and output format."""

import json
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from heedful import Imputer, read_table
from heedful.data.io.writer import check_output_capacity, write_table
from heedful.data.rows.rewriting import prepare_output, replace_cells
from heedful.data.text.text_tables import read_text_table
from heedful.errors import DataError, OutputError

pytestmark = pytest.mark.filterwarnings("ignore::heedful.errors.HeedfulWarning")
ROW_COUNT = 120
VALUES = [index * 7 % 11 + 0.5 for index in range(ROW_COUNT)]


def write_workbook(path, rows, edit=lambda sheet: None):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        duration = workbook.add_format({"num_format": "[h]:mm:ss"})
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                sheet.write(row, column, cell, duration if isinstance(cell, timedelta) else None)
        edit(sheet)
    return path


def convert_file(source, target):
    """Write `source` as a table job does, with the first cell of each column of numbers redone."""
    rows = Imputer().prepare(source)
    changed = np.outer(np.arange(len(rows)) == 0, rows.schema.numeric)
    frame = replace_cells(rows, rows.cells, changed)
    write_table(prepare_output(frame, rows, target.suffix != ".csv"), target)
    return target


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("suffix", [".xlsx", ".jsonl"])
def test_a_typed_number_is_not_parsed_as_text(tmp_path, suffix, decimal):
    rows = [(1.701, "7,5", 1.702), (1.762, "6,5", "2,5"), (1.5, "5,5", "n/a")]
    path = tmp_path / f"a{suffix}"
    write_table(pd.DataFrame(rows, columns=["price", "remark", "mixed"]), path)
    table = read_table(path, decimal=decimal)
    assert table.numbers("price").tolist() == [1.701, 1.762, 1.5]
    np.testing.assert_equal(table.numbers("mixed"), [1.702, 2.5, np.nan])


def test_merged_cells_hold_their_value_and_a_merged_title_is_no_header(tmp_path):
    def merge(sheet):
        sheet.merge_range("A1:C1", "Report")
        sheet.merge_range("A3:A4", "north")
        sheet.merge_range("B5:C5", 9)

    rows = [[], ["region", "a", "b"], [None, 1, 2], [None, 3, 4], ["south"]]
    frame = read_table(write_workbook(tmp_path / "a.xlsx", rows, merge)).frame
    assert frame.to_numpy().tolist() == [["north", 1, 2], ["north", 3, 4], ["south", 9, 9]]


def test_a_workbook_of_texts_keeps_merged_labels_and_original_cells(tmp_path):
    rows = [["text", "label", "price"], [" One. ", None, 1.5], ["Two.", None, 2]]
    path = write_workbook(tmp_path / "a.xlsx", rows, lambda sheet: sheet.merge_range("B2:B3", "a"))
    table = read_text_table(path)
    assert table.frame["text"].tolist() == ["One.", "Two."]
    originals = pd.DataFrame(table.originals).to_numpy().tolist()
    assert originals == [[" One. ", "a", 1.5], ["Two.", "a", 2]]


def test_merged_cells_of_an_opendocument_file(tmp_path):
    def make_cell(text, attribute=""):
        return f'<table:table-cell office:value-type="string" {attribute}><text:p>{text}</text:p></table:table-cell>'  # noqa: E501

    rows = [
        make_cell("region") + make_cell("city"),
        make_cell("north", 'table:number-rows-spanned="2"') + make_cell("Oslo"),
        "<table:covered-table-cell/>" + make_cell("Bergen"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><table:table table:name="a">{body}'
            "</table:table></office:document-content>",
        )
    assert read_table(path).frame["region"].tolist() == ["north", "north"]


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        hidden, visible = workbook.add_worksheet("Lookup"), workbook.add_worksheet("Sales")
        hidden.write_column(0, 0, ["code", *range(20)])
        visible.write_column(0, 0, ["sales", 1, 2])
        visible.activate()
        hidden.hide()
    assert read_table(path).names == ["sales"]
    assert read_table(path, sheet="Lookup").names == ["code"]


@pytest.mark.parametrize("value", ["", 0])
def test_a_formula_without_a_value_is_named(tmp_path, value):
    rows = [["a", "b"], [1, 2], [2]]
    path = write_workbook(
        tmp_path / "a.xlsx", rows, lambda sheet: sheet.write_formula("B3", "=A3*2", value=value)
    )
    with pytest.raises(DataError, match="cell B3 holds a formula"):
        read_table(path)
    write_workbook(path, rows, lambda sheet: sheet.write_formula("B3", "=A3*2", value=4))
    assert read_table(path).numbers("b").tolist() == [2, 4]


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_durations_are_seconds_and_come_back_as_durations(tmp_path, suffix):
    durations = [timedelta(hours=20 + value) for value in VALUES]
    path = write_workbook(
        tmp_path / "a.xlsx", [("wait", "y"), *zip(durations, VALUES, strict=True)]
    )
    assert read_table(path).numbers("wait")[0] == 20.5 * 3600
    output = read_table(convert_file(path, tmp_path / f"b{suffix}"))
    assert output.frame["wait"].tolist() == durations


def test_a_partitioned_directory_is_one_table(tmp_path):
    frame = pd.DataFrame({"store": ["007", "a b"] * 2, "y": [1.5, 2.5, 3.5, 4.5]})
    frame.to_parquet(tmp_path / "sales", partition_cols=["store"])
    (tmp_path / "sales/_SUCCESS").touch()
    result = read_table(tmp_path / "sales").frame.sort_values("y")
    assert result["store"].tolist() == frame["store"].tolist()


@pytest.fixture
def typed_columns():
    return pa.table(
        {
            "y": VALUES,
            "price": pa.array([Decimal(f"{value:.3f}") for value in VALUES], pa.decimal128(10, 3)),
            "id": pa.array([*(2**63 + n for n in range(ROW_COUNT - 1)), None], pa.uint64()),
            "vector": pa.array([None] * 119 + [[*range(2000), None]], pa.list_(pa.int32())),
            "blob": [bytes([255, index]) for index in range(ROW_COUNT)],
            "born": [date(1850 + index, 1, 2) for index in range(ROW_COUNT)],
            "code": [f"{index}" for index in range(ROW_COUNT)],
        }
    )


def test_parquet_comes_back_with_its_types(tmp_path, typed_columns):
    pq.write_table(typed_columns, tmp_path / "a.parquet")
    output = pq.read_table(convert_file(tmp_path / "a.parquet", tmp_path / "b.parquet"))
    assert output.to_pydict() == typed_columns.to_pydict()
    assert output.schema.types[:-1] == pq.read_schema(tmp_path / "a.parquet").types[:-1]
    assert pd.read_parquet(tmp_path / "b.parquet")["id"][1] == 2**63 + 1


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_other_formats_hold_every_value(tmp_path, typed_columns, suffix):
    pq.write_table(typed_columns, tmp_path / "a.parquet")
    table = read_table(convert_file(tmp_path / "a.parquet", tmp_path / f"b{suffix}"))
    assert table.numbers("price").tolist() == VALUES
    assert table.read_labels("id").iloc[1] == str(2**63 + 1)
    assert json.loads(table.read_labels("vector").iloc[-1]) == [*range(2000), None]
    assert table.read_labels("blob").iloc[0] == "/wA="
    assert table.read_labels("born").iloc[[0, -1]].tolist() == ["1850-01-02", "1969-01-02"]


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl", ".xlsx"])
def test_versions_and_long_ids_are_unchanged(tmp_path, suffix):
    columns = {
        "version": ["1.10", "1.1", "1.2"] * 40,
        "ref": [str(10**18 + index % 9) for index in range(ROW_COUNT)],
    }
    values = [*VALUES[:-1], np.inf]
    pd.DataFrame(columns | {"y": values}).to_csv(tmp_path / "a.csv", index=False)
    rows = Imputer().prepare(tmp_path / "a.csv")
    write_table(prepare_output(rows.table.frame, rows, True), path := tmp_path / f"b{suffix}")
    frame = read_table(path).frame
    assert frame[list(columns)].to_dict("list") == columns
    assert frame["y"].iloc[0] == 0.5
    assert str(frame["y"].iloc[-1]) == "inf"


def test_early_timestamps_are_text_in_a_workbook(tmp_path):
    times = [datetime(1899, 12, 31, 6), datetime(1900, 1, 1), datetime(2024, 1, 1, 6)]
    write_table(pd.DataFrame({"time": times}), tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").read_labels("time").tolist() == list(map(str, times))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": pd.DataFrame({"note": ["a", "b" * 32_768]})}, "'note', row 1 has 32,768"),
        ({"row_count": 1_048_576}, "1,048,576 rows"),
        ({"column_count": 16_385}, "16,385 columns"),
    ],
)
def test_what_a_sheet_cannot_hold_is_refused(arguments, message):
    with pytest.raises(OutputError, match=message):
        check_output_capacity("a.XLSX", **arguments)
    check_output_capacity("a.csv", **arguments)


def test_a_full_disk_is_an_output_error(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pathlib.Path.write_bytes", fail)
    with pytest.raises(OutputError, match="No space left"):
        write_table(pd.DataFrame({"y": VALUES}), tmp_path / "a.xlsx")


def test_typed_fractions_beside_percentages_are_refused():
    frame = pd.DataFrame({"rate": [0.05, 0.048, 0.052, "5.1%", "4.9%"]})
    with pytest.raises(DataError, match="different units"):
        read_table(frame).numbers("rate")


def test_a_json_array_is_a_table(write):
    table = read_table(write('[\n {"a": 1, "b": "x"},\n {"a": 2}\n]', "rows.json"))
    assert table.numbers("a").tolist() == [1, 2]


def test_nan_inside_a_list_is_kept(tmp_path):
    columns = {"x": np.arange(20) % 7 + 0.5, "vector": [[np.nan, 1.0]] * 20}
    pq.write_table(pa.table(columns), source := tmp_path / "in.parquet")
    rows = Imputer().prepare(source)
    for suffix in (".parquet", ".jsonl"):
        write_table(prepare_output(rows.table.frame, rows, True), tmp_path / f"out{suffix}")
    assert np.isnan(pq.read_table(tmp_path / "out.parquet")["vector"][0].as_py()[0])
    assert '"vector": ["nan", 1.0]' in (tmp_path / "out.jsonl").read_text()
