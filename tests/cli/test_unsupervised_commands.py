import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from tables import discs, flats, sensors

from heedful.cli.app import main

TYPED = "code;Price;size;note\n007;1,50 €;3;=a+1\n007;;4;b\n08;2,25 €;n/a;c\n;;;\n;4,00 €;5;d\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, hasty):
    monkeypatch.chdir(tmp_path)
    flats(60).to_csv("flats.csv", index=False)
    Path("photos/cats").mkdir(parents=True)
    Image.fromarray(discs(1, 40)[0]).convert("RGBA").save("photos/cats/a.png")
    Image.fromarray(discs(1, 50)[0, :33]).save("photos/b.jpg")
    Path("photos/notes.txt").write_text("not a picture")
    return lambda command: (main(command.split()), *capsys.readouterr())


def test_cells_come_out_as_they_were_typed(run):
    Path("a.csv").write_text(TYPED, encoding="utf-8")
    status, out, _ = run("impute a.csv --mark --save a.safetensors")
    filled = pd.read_csv(io.StringIO(out), dtype=str).fillna("")
    assert status == 0
    assert filled["code"][:3].tolist() == ["007", "007", "08"]
    assert filled["Price"].str.fullmatch(r"\d,\d\d €").all()
    assert filled["note"][0] == "'=a+1"
    assert filled["filled"].tolist() == ["", "Price", "size", "code, Price, size, note", "code"]
    assert run("impute a.csv --model a.safetensors --draws 2 --out b.parquet")[0] == 0
    drawn = pd.read_parquet("b.parquet")
    assert drawn["draw"].tolist() == [1] * 5 + [2] * 5
    assert (drawn["size"][0], drawn["code"][0]) == (3, "007")


@pytest.mark.slow
def test_a_folder_of_mixed_pictures(run):
    status, _, err = run("denoise photos --noise 5 --out clean --report a.html")
    assert (status, "not pictures: 1 .txt" in err) == (0, True)
    with Image.open("clean/cats/a.png") as first, Image.open("clean/b.jpg.png") as second:
        assert [(one.size, one.mode) for one in (first, second)] == [
            ((40, 40), "RGBA"),
            ((50, 33), "L"),
        ]
    assert run("embed photos")[1].splitlines()[2].startswith("cats/a.png,cats,")


def test_an_archive_of_pictures(run):
    np.savez("a.npz", x_train=discs(50), y_train=np.arange(50) % 2, x_test=discs(4))
    assert run("denoise a.npz --train a.npz --array x_test --noise 20 --out b.npy")[0] == 0
    assert np.load("b.npy").shape == (4, 12, 12)
    assert run("embed a.npz --method rbm --size 3 --save a.safetensors --report a.html")[0] == 0
    assert run("embed a.npz --model a.safetensors")[1].startswith(
        "image,label,code_1,code_2,code_3"
    )


def test_a_map_a_log_and_balancing(run):
    assert run("embed flats.csv --color town --report a.html")[1].startswith("town,code_1,code_2")
    sensors(200).to_csv("log.csv", index=False)
    answer = json.loads(
        run("anomalies log.csv --time-column time --share 0.02 --json --events e.csv")[1]
    )
    assert sum(row["anomaly"] for row in answer["result"]) == 4
    assert len(answer["events"]) == len(pd.read_csv("e.csv")) > 0
    balanced = pd.read_csv(io.StringIO(run("balance flats.csv --label rooms --folds 0")[1]))
    assert balanced["rooms"].value_counts().nunique() == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("denoise photos", "Say where the pictures go"),
        ("denoise photos --out photos", "photos is in use"),
        ("denoise photos --out photos/b.jpg", "is also an input"),
        ("denoise photos --out a.npy", "mixed sizes"),
        ("denoise photos --out a.csv", "Cannot write pictures"),
        ("denoise flats.csv --out a.png", "The result is a table"),
        ("embed flats.csv --color height", "no such column"),
        ("impute flats.csv --draws 0", "--draws must be"),
        ("anomalies flats.csv --label rooms", "must have two values"),
        ("anomalies flats.csv --events e.csv", "needs a --time-column"),
        ("balance flats.csv --label price", "continuous"),
    ],
)
def test_refusals_come_before_training(run, monkeypatch, command, message):
    monkeypatch.setattr("heedful.base.trainer.train", None)
    status, out, err = run(command)
    assert (status, out, message in err) == (2, "", True)


def test_each_unreadable_picture_is_named(run):
    Path("photos/cut.png").write_bytes(Path("photos/cats/a.png").read_bytes()[:80])
    Path("photos/empty.jpg").touch()
    status, _, err = run("anomalies photos")
    assert (status, "cut.png" in err, "empty.jpg" in err) == (2, True, True)


def test_typed_output_keeps_codes_as_text_and_dates_as_dates(run):
    lines = [f"${7 * at * at},1.{at}0,{at}E4,2024-01-{at + 10},{at > 3}" for at in range(1, 13)]
    Path("a.csv").write_text("\n".join(["cost,version,sku,day,paid", *lines]))
    assert run("impute a.csv --ignore version,sku --out a.parquet")[0] == 0
    first = pd.read_parquet("a.parquet").iloc[0].tolist()
    assert first == ["$7", "1.10", "1E4", pd.Timestamp("2024-01-11"), False]


def test_no_page_of_a_picture_is_dropped(run):
    first, *rest = map(Image.fromarray, discs(3))
    first.save("a.tif", save_all=True, append_images=rest)
    assert "a.tif (it has 3 pages" in run("denoise a.tif --out b.tif")[2]
