"""The manual's examples run, on small made-up files of the names that they use."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from drawn import halves, stripes
from PIL import Image
from sentences import chases, noises, pairs
from tables import discs, flats, noisy, sensors, with_gaps

import heedful
from heedful.cli.app import app, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These download a published model, or take a cluster or minutes. Their commands are only parsed.
SLOW = (
    r"pretrained.{1,2}\S+/|published_model|Summarizer|Answerer|heedful (compare|summarize|answer)"
)
SLOW += r"|--engine|predict_folder|--resume|init_process_group|classify photo\.jpg"


def save_pictures(folder, names, pictures):
    for name, picture in zip(names, pictures, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / name)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder, and the variables that the Python examples take for granted."""
    folder, made_up = tmp_path_factory.mktemp("docs"), runpy.run_path(ROOT / "examples/made_up.py")
    (folder / "examples").mkdir()
    shutil.copy(ROOT / "examples/sf_temperatures.csv", folder / "examples")
    (sales, plans), runs = made_up["shops"](), made_up["pumps"]().head(900)
    table, log = flats(90), sensors(300).assign(date=lambda frame: frame["time"])
    table["fraud"] = table["quality"] = (table["area"] > 110).astype(int)
    (texts, labels), (captions, drawings), (photos, kinds) = chases(60), halves(20), stripes(20)
    tables = {
        **dict.fromkeys(("sales", "newer"), sales),
        **dict.fromkeys(("wines", "payments", "claims"), table),
        **dict.fromkeys(("air", "sensors"), log),
        "people": with_gaps(table)[0],
        "plans": plans,
        "spares": made_up["spares"]().head(30),
        "pumps": runs,
        "new": runs.assign(message="By the farm a dog"),
        "tickets": pd.DataFrame({"message": texts, "queue": labels}),
    }
    for name, frame in tables.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    lines = dict.fromkeys(("plays.txt", "other.txt", "notes.txt"), noises(60))
    lines |= {"pairs.tsv": map("\t".join, pairs(60)), "input.txt": ["A dog."]}
    lines |= dict(zip(("train.en", "train.de"), zip(*pairs(60), strict=True), strict=True))
    for name, rows in lines.items():
        (folder / name).write_text("\n".join(rows), encoding="utf-8")
    np.savez(folder / "digits.npz", discs(50))
    names = [f"{at}.png" for at in range(20)]
    for name, pictures in {
        "scans": noisy(discs(20)),
        "good": discs(20),
        "pictures": drawings,
    }.items():
        save_pictures(folder / name, names, pictures)
    save_pictures(folder / "photos", map("{}/{}".format, kinds, names, strict=True), photos)
    save_pictures(folder, ["new/1.jpg"], photos[:1])
    pd.DataFrame({"file_name": names, "text": captions}).to_csv(folder / "pictures/metadata.csv")
    given = {"sales": sales, "plans": plans, "runs": runs, "new": runs, "log": log, "table": table}
    given |= {"new_rows": table, "clean": discs(50), "noisy": noisy(discs(50)), "texts": texts}
    given |= {"features": flats(60), "labels": [0] * 45 + [1] * 15, "frame": tables["tickets"]}
    return folder, given


@pytest.mark.xdist_group("docs")
@pytest.mark.usefixtures("hasty")
@pytest.mark.filterwarnings("ignore::heedful.HeedfulWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
@pytest.mark.slow
def test_examples_run_and_links_lead_somewhere(page, files, monkeypatch, capsys):
    text, variables = page.read_text(encoding="utf-8"), files[1] | {"heedful": heedful}
    monkeypatch.chdir(files[0])
    shapes = heedful.captioned_shapes
    for name in ("heedful.captioned_shapes", "heedful.vision.generate.shapes.captioned_shapes"):
        monkeypatch.setattr(name, lambda: shapes(60), raising=False)
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.S):
        if language == "python":
            exec(
                compile(code, page.name, "exec") and ("" if re.search(SLOW, code) else code),
                variables,
            )
        for line in re.findall(r"^heedful .*", code.replace("\\\n", ""), re.M):
            arguments = shlex.split(line.partition(" > ")[0], comments=True)[1:]
            app.parse_args(arguments, exit_on_error=False)
            if not re.search(SLOW + r"|heedful bias", line):
                shutil.rmtree("clean", ignore_errors=True)
                assert main(arguments) == 0, (line, capsys.readouterr().err)
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target


def test_the_reference_is_current():
    maker = runpy.run_path(ROOT / "docs/make_reference.py")
    assert maker["PAGE"].read_text(encoding="utf-8") == maker["reference"](), "Run make reference."
