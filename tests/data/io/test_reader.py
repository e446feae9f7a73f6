import gzip
import re

import numpy as np
import pandas as pd
import pytest
from samples import panel_of

from heedful import HeedfulError, read_table

DAYS = pd.date_range("2024-01-10", periods=20)
SALES = 1000.5 + 37 * (np.arange(20) * 7 % 20)
FRAME = pd.DataFrame({"date": DAYS, "sales": SALES})


def text(separator=",", date="%Y-%m-%d", number=str):
    rows = [f"{day:{date}}{separator}{number(v)}" for day, v in zip(DAYS, SALES, strict=True)]
    return "\n".join([f"date{separator}sales", *rows, ""])


def european(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces after commas": text(", "),
    "windows": "\ufeff" + text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "title": "Sales report\n\n" + text(),
    "padded title": "Sales report,\n,\n" + text(),
    "export details": "Exported by,Kim\nFilter,none\n\n" + text(),
    "excel's hint": "sep=;\n" + text(";"),
    "empty rows": text().replace("\n", "\n\n", 5) + ",\n,\n",
    "empty column": text().replace("\n", ",\n"),
    "totals row": text() + "Total,27040\n",
    "no header": text().partition("\n")[2],
    "capitals": text().upper(),
    "decimal commas": text(";", number=lambda v: str(v).replace(".", ",")),
    "thousands points": text(";", number=european),
    "thousands spaces": text(";", number=lambda v: european(v).replace(".", "\u00a0")),
    "thousands commas": text(number=lambda v: f'"{v:,}"'),
    "currency": text(number=lambda v: f"${v}"),
    "exponents": text(number=lambda v: f"{v:E}"),
    "day first": text(date="%d/%m/%Y"),
    "month first": text(date="%m/%d/%y"),
    "dots": text(date="%d.%m.%Y"),
    "year first": text(date="%Y/%m/%d"),
    "month names": text(date="%d %b %Y"),
    "short month names": text(date="%d-%b-%y"),
    "weekdays": text(date='"%A, %B %d, %Y"'),
    "twelve hours": text(date="%m/%d/%Y 12:00:00 AM"),
    "digits": text(date="%Y%m%d"),
    "korean": re.sub(r"(\d+)-(\d+)-(\d+)", r"\1년 \2월 \3일", text()),
    "serial days": FRAME.assign(date=45301 + np.arange(20)).to_csv(index=False),
    "unix time": FRAME.assign(date=1704844800 + 86400 * np.arange(20)).to_csv(index=False),
    "saved index": FRAME.to_csv(),
    "gzip": gzip.compress(text().encode()),
}


def assert_clean(panel):
    assert panel.series.values.tolist() == SALES.tolist()
    assert (panel.format_time(panel.first[0]), panel.format_time(panel.last[0])) == (
        "2024-01-10",
        "2024-01-29",
    )


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(write, form):
    assert_clean(panel_of(write(FORMS[form])))


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet", ".jsonl"])
def test_other_formats(tmp_path, suffix):
    path = tmp_path / f"data{suffix}"
    if suffix == ".xlsx":
        FRAME.to_excel(path, index=False, startrow=2, startcol=1, engine="xlsxwriter")
    elif suffix == ".parquet":
        FRAME.set_index("date").to_parquet(path)
    else:
        FRAME.to_json(path, orient="records", lines=True, date_format="iso")
    assert_clean(panel_of(path))


def test_sheets(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path, engine="xlsxwriter") as book:
        pd.DataFrame({"note": ["hello"]}).to_excel(book, sheet_name="About", index=False)
        FRAME.to_excel(book, sheet_name="Sales", index=False)
    assert_clean(panel_of(path))
    assert "--sheet" in read_table(path).notes[0]
    assert read_table(path, sheet="About").names == ["note"]
    with pytest.raises(HeedfulError, match="It has About, Sales"):
        read_table(path, sheet="Costs")


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_encodings_are_named_and_never_guessed(write, encoding):
    path = write(text().replace("sales", "매출").encode(encoding))
    with pytest.raises(HeedfulError, match="--encoding, such as cp1252, cp949 or utf-16"):
        read_table(path)
    assert read_table(path, encoding=encoding).names == ["date", "매출"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("date,sales\n", "no rows of data"),
        ("date,sales,sales\n2024-01-01,1,2\n", "two columns named 'sales'"),
        (text().replace("1259.5", "lots"), r"column 'sales', row 3: 'lots' is not a number"),
        (text().replace("1259.5", "1,259.5"), "row 3 has more cells than the header"),
        (text().replace("1259.5", '"1259.5'), "row 3 opens a quotation"),
        (text() + "Source,99\n", r"row 22: 'Source' is not a date"),
        (text().replace("2024-01-11", "2024-02-31"), r"row 3: '2024-02-31' is not a date"),
        (text(date="%Y-%m-%d 09:00 EST"), "is not a date"),
        ("date,y\n01/02/2024,1\n01/03/2024,2\n", "--date-order dmy"),
        (text(";", number=lambda v: f"{v / 1000:.3f}"), "--decimal"),
        (gzip.compress(text().encode())[:-20], "damaged"),
        ("name\nKim\nLee\n", "no column of numbers"),
    ],
)
def test_faults_are_named(write, content, message):
    with pytest.raises(HeedfulError, match=message):
        panel_of(write(content))


def test_options_settle_what_is_ambiguous(write):
    path = write("date;y\n01/02/2024;1.500\n01/03/2024;2.500\n")
    assert (
        panel_of(
            write("date,y\n01/02/2024,1\n01/03/2024,2\n", "d.csv"), date_order="dmy"
        ).format_time(650)
        == "2024-03-01"
    )
    assert read_table(path, decimal=",").numbers("y").tolist() == [1500, 2500]
    assert read_table(path, decimal=".").numbers("y").tolist() == [1.5, 2.5]


def test_another_column_can_settle_the_decimal_mark(write):
    assert read_table(write("a;b\n1.500;0,5\n2.500;1,25\n")).numbers("a").tolist() == [1500, 2500]


def test_a_lone_column_keeps_its_decimal_commas_and_its_gaps(write):
    np.testing.assert_equal(read_table(write("y\n1,5\n\n2,25\n")).numbers("y"), [1.5, np.nan, 2.25])


def test_missing_and_infinite_cells(write):
    table = read_table(
        write("k,y\na,1\nb,n/a\nc,-999.0\nd,inf\ne,off\nf,(2)\n"), missing_values="-999,OFF"
    )
    np.testing.assert_equal(table.numbers("y"), [1, np.nan, np.nan, np.nan, np.nan, -2])
    assert "row 5 is infinite" in table.notes[0]


def test_a_row_wider_than_all_the_first_ones_is_kept(write):
    rows = [f"s{row},1,2" for row in range(300)]
    with pytest.raises(HeedfulError, match="row 302 has more cells"):
        read_table(write("\n".join(["id,a,b", *rows, "last,1,2,3"])))


def test_the_size_limit_holds_after_unpacking(write, monkeypatch):
    monkeypatch.setattr("heedful.data.io.source.MAX_INPUT_BYTES", 1000)
    with pytest.raises(HeedfulError, match="over the limit"):
        read_table(write(gzip.compress(b"1\n" * 1000)))


@pytest.mark.parametrize("separator", ",;\t")
def test_lines_longer_than_the_csv_modules_cells(write, separator):
    names = [f"{'long name ' * 50}{at}" for at in range(300)]
    text = "".join(separator.join(row) + "\n" for row in (names, ["1"] * 300, ["2"] * 300))
    assert read_table(write(text)).names == names
