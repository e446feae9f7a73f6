import re
from xml.etree import ElementTree

import matplotlib
import pytest
from samples import BRIEF, stores

from heedful import Forecaster

HOSTILE = "<script>$x^$ & 한글\x1b"


def test_a_report_is_offline_and_keeps_names_as_text(model):
    settings = dict(matplotlib.rcParams)
    html = model.report(stores([HOSTILE])).html()
    assert "<script" not in html
    assert "&lt;script&gt;$x^$ &amp; 한글" in html
    assert not re.search(r"(src|href)=\"(?!#|data:)|url\((?!#)", html)
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.slow
def test_many_series_show_the_largest_and_the_worst():
    frame = stores([f"shop {n}" for n in range(12)])
    frame.loc[frame.eval("store == 'shop 0' and date > '2024-05-05'"), "y"] *= 3
    html = Forecaster(7, budget=BRIEF).fit(frame).report(frame).html()
    largest, worst = html.split("<h2>Backtest")[0], html.split("The worst series")[1]
    assert re.findall(r">(shop \d+)<", largest)[:2] == ["shop 11", "shop 10"]
    assert re.findall(r">(shop \d+)<", worst)[0] == "shop 0"
    assert "of the series have more error than repeating the last week" in worst


def test_an_explanation_saves_in_three_forms(model, tmp_path):
    for suffix in ("png", "svg", "html"):
        model.explain(stores(), series="b").save(tmp_path / f"why.{suffix}")
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    assert "b" in ElementTree.parse(tmp_path / "why.svg").getroot().itertext()
    assert "Linear weights" in (tmp_path / "why.svg").read_text(encoding="utf-8")
    assert "the forecast of b" in (tmp_path / "why.html").read_text(encoding="utf-8")
