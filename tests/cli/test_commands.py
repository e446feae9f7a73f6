import io
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from samples import stores

import heedful
from heedful.cli.app import main
from heedful.series.forecast import trainer as forecast_trainer


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model):
    """Run a command in a folder that holds sales.csv and a model of it."""
    monkeypatch.chdir(tmp_path)
    stores().to_csv("sales.csv", index=False)
    model.save("old.safetensors")
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_the_main_job_matches_the_library(run, model):
    status, out, err = run(
        "forecast sales.csv --horizon 7 --out a.csv --report a.html --save a.safetensors"
    )
    assert (status, out) == (0, "")
    assert "3 series of y, by store" in err
    assert model.evaluation_.verdict in err
    assert pd.read_csv("a.csv")["forecast"].tolist() == pytest.approx(
        model.predict(stores())["forecast"]
    )
    assert "What the forecast drew on" in Path("a.html").read_text(encoding="utf-8")
    assert run("forecast sales.csv --model a.safetensors")[1] == Path("a.csv").read_bytes().decode()


def test_json_from_standard_input(run, monkeypatch):
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(stores(length=154).to_csv().encode()))
    )
    status, out, err = run("forecast - --model old.safetensors --horizon 2 --json --quiet")
    answer = json.loads(out)
    assert (status, err, answer["warnings"]) == (0, "", [])
    assert answer["verdict"].startswith("On rows newer than its training")
    assert [row["date"] for row in answer["result"]] == ["2024-06-03", "2024-06-04"] * 3


def test_learning_from_another_file(run):
    stores(["new"], 30).to_csv("new.csv", index=False)
    status, out, _ = run("forecast new.csv --train sales.csv --horizon 3 --budget 0.001s")
    assert status == 0
    assert pd.read_csv(io.StringIO(out))["store"].tolist() == ["new"] * 3


def test_a_terminal_gets_a_table_with_names_as_text(run, monkeypatch):
    stores(["[red]x\x1b[2J"]).to_csv("odd.csv", index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "120")
    out = run("forecast odd.csv --model old.safetensors")[1]
    assert "[red]x\\x1b[2J  2024-05-20" in out


def test_info(run, model):
    assert "7 steps" in run("info old.safetensors")[1]
    assert (
        json.loads(run("info old.safetensors --json")[1])["summary"]["verdict"]
        == model.evaluation_.verdict
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("sales.csv", "--horizon 24"),
        ("none.csv --horizon 7", "Cannot read none.csv"),
        (". --horizon 7", "Cannot read ."),
        ("sales.csv --horizon soon", "--horizon"),
        ("sales.csv --horizon 7 --colour red", "--colour"),
        ("sales.csv --horizon 7 --target z", "no such column"),
        ("sales.csv --horizon 7 --quantiles low", "--quantiles takes numbers"),
        ("sales.csv --horizon 7 --encoding klingon", "no encoding called"),
        ("sales.csv --horizon 7 --report none/a.html", "no folder none"),
        ("sales.csv --horizon 7 --report a.pdf", "must end in .html"),
        ("sales.csv --horizon 7 --save sales.csv", "also an input"),
        ("sales.csv --model sales.csv", "not a whole model file"),
        ("sales.csv --model old.safetensors --horizon 8", "from 1 to 7"),
    ],
)
def test_a_fault_gives_a_message_status_2_and_no_file(run, options, message):
    status, out, err = run(f"forecast {options} --out a.csv")
    assert (status, out) == (2, "")
    assert message in err
    assert sorted(path.name for path in Path().iterdir()) == ["old.safetensors", "sales.csv"]


def test_ctrl_c_saves_the_best_model_so_far(run, monkeypatch):
    batches = forecast_trainer.ForecastTrainer._batches

    def interrupted(*arguments):
        yield from (batch for batch, _ in zip(batches(*arguments), range(20), strict=False))
        raise KeyboardInterrupt

    monkeypatch.setattr(forecast_trainer.ForecastTrainer, "_batches", interrupted)
    assert run("forecast sales.csv --horizon 7 --save a.safetensors --out a.csv")[0] == 130
    assert len(heedful.load("a.safetensors").predict(stores())) == 21
    assert not Path("a.csv").exists()


@pytest.mark.parametrize("command", ["--help", "forecast --help", "info old.safetensors"])
def test_help_and_info_import_neither_torch_nor_pandas(run, command):
    arguments = [sys.executable, "-X", "importtime", "-m", "heedful", *command.split()]
    imports = subprocess.run(arguments, capture_output=True, check=True).stderr.decode()
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "cyclopts" in modules
    assert not modules & {"torch", "pandas"}


def test_backtests_with_their_errors(run):
    status, out, err = run(
        "forecast sales.csv --horizon 7 --backtest 2 --errors e.csv --budget 0.001s"
    )
    assert (status, len(pd.read_csv(io.StringIO(out)))) == (0, 3 * 2 * 7)
    assert "over 2 backtests" in err
    errors = pd.read_csv("e.csv")
    assert (errors["store"].count(), errors["ahead"].count()) == (3, 7)


def test_known_columns_and_a_total(run):
    frame = stores(length=147).assign(price=lambda f: f.index % 5)
    frame.query("date <= '2024-05-19'").to_csv("past.csv", index=False)
    frame.drop(columns="y").to_csv("plans.csv", index=False)
    command = "forecast past.csv --horizon 7 --known price --total --budget 0.001s"
    assert "'price' is --known, but has no value for 2024-05-20" in run(command)[2]
    status, out, _ = run(f"{command} --future plans.csv")
    assert status == 0
    assert pd.read_csv(io.StringIO(out))["mean"].tolist() == pytest.approx(
        [140, 280, 420], rel=0.05
    )
    assert "also an input" in run(f"{command} --future plans.csv --out plans.csv")[2]


def test_regress(run):
    frame = stores().assign(x=lambda f: f["y"] + f.index % 3)
    frame.to_csv("runs.csv", index=False)
    frame.drop(columns="y").to_csv("new.csv", index=False)
    first = run(
        "regress new.csv --train runs.csv --target y --budget 0.001s "
        "--save r.safetensors --report r.html"
    )
    assert first[0] == 0
    assert (pd.read_csv(io.StringIO(first[1]))["prediction"] - frame["y"]).abs().mean() < 1.5
    assert run("regress new.csv --model r.safetensors")[1] == first[1]
    assert "of the class Forecaster" in run("regress new.csv --model old.safetensors")[2]
