import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sentences import chases, new_pairs, noises, pairs

from heedful.cli.app import main

(SOURCE, TARGET), (OTHER, ITS_TARGET) = new_pairs()[:2]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, write, translator, generator, filler, classifier):
    monkeypatch.chdir(tmp_path)
    for name, model in zip("tgfc", (translator, generator, filler, classifier), strict=True):
        model.save(f"{name}.safetensors")
    for name, lines in zip(("en.txt", "ko.txt"), zip(*pairs(30), strict=True), strict=True):
        write("\n".join(lines), name)
    write(f"{SOURCE}\n\n{OTHER}\n", "input.txt")
    write("", "empty.txt")
    return lambda command: (main(shlex.split(command)), *capsys.readouterr())


def test_translating_lines(run, write):
    status, out, err = run("translate input.txt --model t.safetensors")
    assert (status, out) == (0, f"{TARGET}\n\n{ITS_TARGET}\n")
    assert "When it was trained: BLEU" in err
    write(out, "right.txt")
    _, _, err = run("translate input.txt --model t.safetensors --references right.txt --out a.txt")
    assert "BLEU 100.0 and chrF 100.0 on 2 pairs" in err
    assert Path("a.txt").read_text(encoding="utf-8") == out


@pytest.mark.usefixtures("hasty")
def test_training_on_two_files(run):
    status, out, _ = run("translate --train en.txt ko.txt --save a.safetensors --report a.html")
    assert (status, out) == (0, "")
    assert "30 pairs" in run("info a.safetensors")[1]
    assert "<svg" in Path("a.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("hasty")
def test_a_saved_translator_keeps_its_direction(run):
    table = pd.DataFrame(pairs(20), columns=["en", "ko"])
    table.to_csv("pairs.csv", index=False)
    run("translate --train pairs.csv --source ko --save a.safetensors")
    reads = "reads column 'ko', with the right results in 'en'"
    assert reads in run("translate pairs.csv --model a.safetensors")[2]
    assert reads in run("translate --train pairs.csv --model a.safetensors")[2]
    assert "no such column" in run("translate pairs.csv --model a.safetensors --source kr")[2]


def test_other_columns_of_words_are_not_taken_for_pairs(run, write):
    write(f"author,text\nAnna,{SOURCE}\nBob,{OTHER}\n", "a.csv")
    _, out, err = run("translate a.csv --model t.safetensors")
    assert out == f"{TARGET}\n{ITS_TARGET}\n"
    assert "reads column 'text'." in err


@pytest.mark.usefixtures("hasty")
def test_columns_without_names_are_found_by_what_they_hold(run, write):
    texts, labels = chases(20)
    write("".join(f"{a}\t{b}\n" for a, b in zip(texts, labels, strict=True)), "a.tsv")
    write("".join(f"{at}\t{text}\n" for at, text in enumerate(texts)), "b.tsv")
    run("classify --train a.tsv --save a.safetensors")
    _, _, err = run("classify b.tsv --model a.safetensors")
    assert "reads column 'column_2'." in err
    assert "right on" not in err


def test_json_from_standard_input(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SOURCE.encode())))
    answer = json.loads(run("translate - --model t.safetensors --json")[1])
    assert answer["result"] == [{"source": SOURCE, "translation": TARGET}]


@pytest.mark.slow
def test_a_new_process_writes_what_the_model_did_before_saving(run, generator):
    command = "-m heedful generate --model g.safetensors --text The --max-tokens 50"
    out = subprocess.run([sys.executable, *command.split()], capture_output=True, check=True).stdout
    assert out.decode() == f"The{generator.predict('The', max_tokens=50)[0]}\n"
    assert (
        run("generate --model g.safetensors --text The --max-tokens 50 --seed 1")[1] != out.decode()
    )


def test_a_terminal_obeys_no_code_in_a_prompt(run, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("generate --model g.safetensors --text '\x1b[2J'")[1].startswith(r"\x1b[2J")


def test_a_table_in_a_text_file_runs_no_formula(run):
    run("classify --model c.safetensors --text '=SUM(A1)' --out a.txt")
    assert Path("a.txt").read_text(encoding="utf-8").splitlines()[1].startswith("'=SUM(A1)\t")


def test_unmasking(run):
    command = "unmask --model f.safetensors --text 'The red [MASK] by the gate now moos.'"
    assert run(command)[1] == "The red cow by the gate now moos.\n"
    assert pd.read_csv(io.StringIO(run(f"{command} --top-k 3")[1]))["token"][0] == "cow"


def test_classifying_keeps_the_tables_cells_and_scores_its_labels(run):
    texts, labels = chases(200, 1)
    pd.DataFrame({"id": "007", "text": texts, "who": labels}).to_csv("new.csv", index=False)
    status, out, err = run("classify new.csv --model c.safetensors --label who")
    table = pd.read_csv(io.StringIO(out), dtype=str)
    assert (status, set(table["id"])) == (0, {"007"})
    assert (table["prediction"] == table["who"]).mean() > 0.95
    assert "texts from new.csv" in err


@pytest.mark.parametrize("option", ["--model", "--pretrained"])
@pytest.mark.usefixtures("hasty")
def test_classifying_from_an_encoder(run, option):
    texts = noises(30)
    pd.DataFrame({"text": texts, "label": [text.split()[2] for text in texts]}).to_csv("a.csv")
    command = f"classify --train a.csv {option} f.safetensors --text 'The cow'"
    status, out, _ = run(command)
    assert (status, out.splitlines()[0]) == (0, "text,prediction,probability")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("translate input.txt --model t.safetensors --pretrained a", "not both"),
        ("translate --model t.safetensors", "INPUT"),
        ("translate --train en.txt", "two columns of text"),
        ("translate --train en.txt input.txt", "has 30 lines and input.txt has 3"),
        ("translate --train empty.txt ko.txt", "empty.txt is empty"),
        ("translate --train en.txt ko.txt --beams 0", "--beams"),
        ("translate input.txt --train en.txt ko.txt --out ko.txt", "also an input"),
        ("translate input.txt --model g.safetensors", "not Translator"),
        ("translate input.txt --model t.safetensors --architecture lstm", "keeps its"),
        ("generate --train en.txt --context 1", "--context"),
        ("unmask input.txt --train en.txt", "no [MASK]"),
        ("classify --train en.txt", "--label"),
        ("compare en.txt ko.txt", "100 different pairs"),
    ],
)
def test_errors(run, command, message):
    status, out, err = run(command)
    assert (status, out) == (2, "")
    assert message in err
