import zipfile

import pandas as pd
import pytest

from heedful import read_table
from heedful.data.io.writer import write_table
from heedful.files import TABLE_SUFFIXES

FORMULAS = ["=1+1", "+cmd|' /C calc'!A0", "-2+3", "@SUM(A1)", "'=already"]
PLAIN = ["-5", "+ve", "@kim", "-1e-5", "007", "'quoted", "{=A1}", "한글"]


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_text_and_numbers_come_back_as_they_went(tmp_path, suffix):
    frame = pd.DataFrame({"=name": FORMULAS + PLAIN, "value": 1.23456789e-9})
    write_table(frame, tmp_path / f"out{suffix}")
    table = read_table(tmp_path / f"out{suffix}")
    assert table.frame["=name"].tolist() == FORMULAS + PLAIN
    assert (table.numbers("value") == 1.23456789e-9).all()


def test_only_formulas_get_an_apostrophe(tmp_path):
    write_table(pd.DataFrame({"=name": FORMULAS + PLAIN}), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()
    assert lines == [f"'{cell}" for cell in ["=name", *FORMULAS]] + PLAIN


def test_a_workbook_holds_no_formulas(tmp_path):
    write_table(pd.DataFrame({"=name": FORMULAS + PLAIN}), tmp_path / "out.xlsx")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        assert b"<f" not in book.read("xl/worksheets/sheet1.xml")
