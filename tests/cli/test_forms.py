"""Each verb gives the clean file's result for a table as people save it."""

import gzip
from pathlib import Path

import pandas as pd
import pytest
from jobs import JOBS
from sentences import chases

from heedful.cli.app import main
from heedful.data.io.writer import write_table

VERBS = {  # the estimator, and the columns of its result that must agree
    "forecast": ("Forecaster", "forecast"),
    "regress": ("SeriesRegressor", "prediction"),
    "impute": ("Imputer", "price"),
    "denoise": ("Denoiser", "price"),
    "embed": ("Embedder", "code_1"),
    "anomalies": ("AnomalyDetector", "score"),
    "balance": ("Balancer", "price"),
    "translate": ("Translator", -1),
    "summarize": ("Summarizer", -1),
    "answer": ("Answerer", "score"),
    "generate --max-tokens 3": ("TextGenerator", -1),
    "unmask": ("MaskFiller", -1),
    "classify": ("TextClassifier", "probability"),
}


def forms(frame):
    """Each is a file's name, and any options that it needs."""
    csv = frame.to_csv(index=False, na_rep="n/a")
    contents = {
        "clean.csv": csv.encode(),
        "german.csv": frame.to_csv(index=False, sep=";", decimal=",").encode("utf-8-sig"),
        "titled.tsv": ("Our data\r\n\r\n" + frame.to_csv(index=False, sep="\t") + "\n\n").encode(),
        "capitals.csv.gz": gzip.compress(
            frame.rename(columns=str.upper).to_csv(index=False).encode()
        ),
        "old.csv --encoding utf-16": csv.encode("utf-16"),
    }
    for form, content in contents.items():
        Path(form.split()[0]).write_bytes(content)
    for name in (typed := ("a.xlsx", "a.parquet", "a.jsonl")):
        write_table(frame, name)
    return [*contents, *typed]


@pytest.mark.usefixtures("hasty")
@pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")
@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.slow
def test_every_form_gives_one_result(verb, published, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (name, column), results = VERBS[verb], {}
    frame = (data := JOBS[name].data())[0]
    JOBS[name].new(published).fit(*data).save("m.safetensors")
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame({"id": [1, 2], "text": [f"{t}, [MASK]." for t in chases(2)[0]]})
    for form in forms(frame):
        assert main(f"{verb} {form} --model m.safetensors --out out.jsonl".split()) == 0, form
        result = pd.read_json("out.jsonl", lines=True).rename(columns=str.lower)
        results[form] = result.iloc[:, column] if column == -1 else result[column]
        pd.testing.assert_series_equal(results[form], results["clean.csv"], obj=form, rtol=1e-4)
