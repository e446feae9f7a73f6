"""Reports and model files of the table jobs hold no individual's data unless it is asked for."""

import json

import numpy as np
import pandas as pd
import pytest
from tables import flats

import heedful
from heedful.engine.model_file import read_header
from heedful.errors import OptionError

pytestmark = pytest.mark.usefixtures("hasty")


def make_staff_table(row_count=120):
    random = np.random.default_rng(0)
    return flats(row_count).assign(
        who=[f"Secretname{i % 30} Smith" for i in range(row_count)],
        note=[f"secretnote{i}" for i in range(row_count)],
        salary=random.integers(30_000, 99_999, row_count),
    )


@pytest.mark.parametrize("estimator", [heedful.Embedder, heedful.AnomalyDetector])
def test_a_report_has_only_the_columns_that_are_named(estimator):
    frame = make_staff_table()
    frame.loc[7, "price"] = 20_000
    model = estimator(ignore="note").fit(frame)
    assert "secret" not in model.report(frame).html().lower()
    page = model.report(frame, show="who").html()
    assert "Secretname7 Smith" in page
    assert "secretnote" not in page
    with pytest.raises(OptionError, match="Remove it from --show or --ignore"):
        model.report(frame, show="note")
    with pytest.raises(OptionError, match="Train a new one with --ignore 'salary'"):
        model.set_params(ignore="salary").report(frame)


def test_a_model_file_has_no_names_or_exact_values(tmp_path):
    frame, path = make_staff_table(), tmp_path / "model.safetensors"
    heedful.Imputer().fit(frame).save(path)
    header = read_header(path)
    assert "secret" not in json.dumps(header).lower()
    (salary,) = (one for one in header["state"]["schema"]["encodings"] if one["name"] == "salary")
    assert len(salary["levels"]) > 10
    assert not frame["salary"].isin(salary["levels"]).any()
    assert "the categories of town (2)" in header["summary"]["stored data"]


@pytest.mark.parametrize("values", [[52_000, 61_000], [0.5, 0.75, 9.1], [1e3, 2e3, 3e3, 1e6]])
def test_levels_of_a_short_column_are_inside_its_range_and_are_none_of_its_values(values):
    levels = heedful.Imputer().prepare(pd.DataFrame({"x": values})).schema.encodings[0].levels
    assert (np.diff([values[0], *levels, values[-1]]) > 0).all()
    assert not set(levels) & set(values)
