"""Every verb on made-up inputs of two sizes, as a command and in Python."""

import contextlib
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import heedful
from benchmarks import published_protocols
from benchmarks.costs import run_module
from benchmarks.protocols import made_up

BUDGET = "5s"
DRAW_BUDGET = "1m"  # `draw` refuses a budget that leaves a stage untrained
_SYLLABLES = [a + b for a in "bdklmnrst" for b in "aeiou"]


def _series(count):
    frame = made_up(count // 500, 500)
    return frame.assign(x=frame["y"].shift(2).bfill() + frame.index % 7)


def _table(count):
    random = np.random.default_rng(count)
    values = random.normal(size=(count, 4)) @ np.random.default_rng(0).normal(size=(4, 12))
    frame = pd.DataFrame(values + random.normal(0, 0.3, values.shape)).round(3).add_prefix("x")
    frame = frame.mask(random.random(frame.shape) < 0.03)
    return frame.assign(
        kind=np.where(values[:, 0] > np.quantile(values[:, 0], 0.9), "rare", "usual")
    )


def _texts(count):
    random = np.random.default_rng(count)
    words = np.array([a + b for a in _SYLLABLES for b in _SYLLABLES])
    lines = [words[random.zipf(1.3, random.integers(6, 16)) % len(words)] for _ in range(count)]
    columns = {"text": map(" ".join, lines), "translation": (" ".join(w[::-1]) for w in lines)}
    return pd.DataFrame({name: list(cells) for name, cells in columns.items()})


def _labelled(count):
    frame = _texts(count)[["text"]]
    return frame.assign(label=frame["text"].str[0])


def _column(frame):
    return frame["text"].tolist()


def _masked(count):
    return _texts(count)[["text"]] + " [MASK]"


def _pictures(count):
    captions, pictures = heedful.captioned_shapes(count, count)
    return {"x_train": pictures, "y_train": [caption.split()[3] for caption in captions]}


def _captions(count):
    return pd.DataFrame({"text": heedful.captioned_shapes(count)[0]})


# For each: the options of training, its data, the data to act on, its small size, and the call.
TRAINED = {
    "forecast": ("--horizon 24", _series, _series, 10_000, lambda m, x: m.predict(x)),
    "regress": ("--target y", _series, _series, 10_000, lambda m, x: m.predict(x)),
    "impute": ("", _table, _table, 10_000, lambda m, x: m.transform(x)),
    "denoise": ("", _table, _table, 10_000, lambda m, x: m.transform(x)),
    "embed": ("", _table, _table, 10_000, lambda m, x: m.transform(x)),
    "anomalies": ("", _table, _table, 10_000, lambda m, x: m.detect(x)),
    "balance": ("--label kind", _table, _table, 10_000, lambda m, x: m.resample(x)),
    "translate": ("", _texts, _texts, 100, lambda m, x: m.predict(_column(x))),
    "generate": ("", _texts, _texts, 20, lambda m, x: m.predict(_column(x))),
    "unmask": ("", _texts, _masked, 1000, lambda m, x: m.predict(_column(x))),
    "classify": ("", _labelled, _labelled, 1000, lambda m, x: m.predict(x)),
    "classify pictures": ("", _pictures, _pictures, 1000, lambda m, x: m.predict(x["x_train"])),
    "draw": ("--shapes", None, _captions, 100, lambda m, x: m.predict(_column(x))),
}
PUBLISHED = {
    "summarize": ("Summarizer", [], lambda m, text: m.predict([text])),
    "answer": ("Answerer", ["--question", "Who?"], lambda m, text: m.predict(["Who?"], text)),
}


def _saved(data, name):
    if isinstance(data, dict):
        np.savez(path := f"{name}.npz", **data)
    else:
        data.to_csv(path := f"{name}.csv", index=False)
    return path


def _row(command, call):
    started = time.perf_counter()
    call()
    seconds = time.perf_counter() - started
    return run_module(["heedful", *command])["seconds"], seconds


def verbs(folder):
    rows, columns = {}, ["command", "Python", "command, 10x", "Python, 10x"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        contextlib.chdir(scratch),
        warnings.catch_warnings(action="ignore"),
    ):
        for name, (options, teaching, making, small, call) in TRAINED.items():
            verb, saved = name.split()[0], f"{name.replace(' ', '-')}.safetensors"
            tables = teaching in (_series, _table)
            source = [_saved(teaching(90_000 if tables else 20_000), "train")] if teaching else []
            source = ["--train", *source] if source and not tables else source
            learn = [
                "heedful",
                verb,
                *source,
                *options.split(),
                "--budget",
                DRAW_BUDGET if verb == "draw" else BUDGET,
                "--save",
                saved,
            ]
            rows[name] = {"size": small, "training": run_module(learn)["seconds"]}
            model, times = heedful.load(saved), []
            for count in (small, 10 * small):
                out = ["--out", "out.npy" if verb == "draw" else "out.csv"]
                command = [verb, _saved(data := making(count), "input"), "--model", saved, *out]
                times += _row(command, partial(call, model, data))
            rows[name] |= dict(zip(columns, times, strict=True))
            print(name, rows[name], flush=True)
        words = " ".join(dict.fromkeys(list(published_protocols.xquad(folder))[1])).split()
        for verb, (kind, options, call) in PUBLISHED.items():
            call(model := getattr(heedful, kind)(), "It is opened on first use.")
            times = []
            for count in (200, 2000):
                Path("input.txt").write_text(text := " ".join(words[:count]), encoding="utf-8")
                times += _row([verb, "input.txt", *options], partial(call, model, text))
            rows[verb] = {"size": 200} | dict(zip(columns, times, strict=True))
        writer, times = heedful.load("generate.safetensors"), []
        for count in (8, 80):
            text = " ".join(["baba"] * count)
            command = ["explain", "--model", "generate.safetensors", "--text", text]
            times += _row(
                [*command, "--report", "a.html"],
                lambda text=text: writer.explain(text).save("b.html"),
            )
        rows["explain"] = {"size": 8} | dict(zip(columns, times, strict=True))
        command = ["bias", "--pretrained", published_protocols.GPT2]
        times = _row(command, partial(heedful.bias, heedful.published_model(command[2])))
        rows["bias"] = dict(zip(columns, times, strict=False))
        command = ["heedful", "compare", _saved(_texts(20_000), "train"), "--budget", "30s"]
        rows["compare"] = {"training": run_module(command)["seconds"]}
        rows["info"] = {"command": run_module(["heedful", "info", saved])["seconds"]}
    return {f"`{name}`": row for name, row in rows.items()}
