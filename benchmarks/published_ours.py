"""heedful's entries with published checkpoints."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import published_protocols as protocols
from benchmarks.costs import measured
from benchmarks.text_ours import fitted
from heedful import (
    Answerer,
    Forecaster,
    MaskFiller,
    Summarizer,
    TextClassifier,
    TextGenerator,
    Translator,
)

_PRECISIONS = ("float32", "auto", "int8")
_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _continued(model, prompts):
    texts = model.predict(prompts, max_tokens=protocols.WRITTEN, temperature=0)
    return len(model.vocabulary_.encode(texts).tokens)


def writing(_):
    def speeds(precision):
        writer = TextGenerator(pretrained=protocols.GPT2, precision=precision)
        translator = Translator(pretrained=protocols.T5, to="German", precision=precision)

        def translated(prompts):
            texts = translator.predict(prompts, beams=1)
            return len(translator.vocabulary_.encode(texts).tokens)

        row = protocols.writing_speeds("GPT-2", lambda prompts: _continued(writer, prompts))
        return row | protocols.writing_speeds("T5-small", translated)

    return {f"heedful, {precision}": speeds(precision) for precision in _PRECISIONS}


def memory(_):
    with measured() as cost:
        _continued(TextGenerator(pretrained=protocols.GPT2), [protocols.PROMPT])
    return {"heedful": cost}


def perplexity(folder):
    """GPT-2's, on the first 30 passages of XQuAD."""
    _, passages, _ = protocols.xquad(folder)
    text, rows = "\n".join(list(dict.fromkeys(passages))[:30]), {}
    for precision in _PRECISIONS:
        model = TextGenerator(pretrained=protocols.GPT2, precision=precision, context=256)
        nats = model.loss(text) * len(text)
        tokens = len(model.vocabulary_.encode([text]).tokens)
        rows[precision] = {"perplexity": np.exp(nats / tokens)}
        rows[precision]["over float32"] = np.exp(nats / tokens) / rows["float32"]["perplexity"]
    return rows


def xquad(folder):
    (questions, passages, answers), rows = protocols.xquad(folder), {}
    for precision in _PRECISIONS[1:]:
        model = Answerer(pretrained=protocols.READER, precision=precision)
        model.predict(questions[:1], passages[:1])
        with measured() as cost:
            found = model.predict(questions, passages)["answer"]
        rows[f"heedful, {precision}"] = {"F1": protocols.f1(found, answers)} | cost
    return rows


def chronos(_):
    """The whole blended forecast, from a frame to a frame."""
    frame = pd.DataFrame(protocols.waves().T).add_prefix("y")
    model, rows = Forecaster(48, pretrained=protocols.CHRONOS, budget=1).fit(frame[:200]), {}
    for precision in _PRECISIONS[1:]:
        model.set_params(precision=precision).predict(frame[:20])
        started = time.perf_counter()
        model.predict(frame)
        rows[f"heedful, {precision}"] = {"seconds": time.perf_counter() - started}
    return rows


def intents(folder):
    model, cost = fitted(TextClassifier(pretrained=_ENCODER), folder / "banking77_train.csv")
    test = model.prepare(folder / "banking77_test.csv")
    return {"all-MiniLM-L6-v2": {"accuracy": model.score(test.texts, test.answers)} | cost}


def dialogues(folder):
    """Every fifth test dialogue, against its first summary."""
    test = pd.read_json(folder / "dialogsum_test.jsonl", lines=True)[::5]
    pairs, name = (test["dialogue"].tolist(), test["summary1"].tolist()), "google/flan-t5-small"
    untuned = Summarizer(pretrained=name).evaluate(*pairs).scores.to_dict("index")
    model, cost = fitted(Summarizer(pretrained=name, budget="8m"), folder / "dialogsum_dev.jsonl")
    tuned = model.evaluate(*pairs).scores.loc["heedful"].to_dict()
    return {"fine-tuned": tuned | cost, "as published": untuned.pop("heedful")} | untuned


def explorer(folder):
    """BERT-base's page: its size, and the time in Chromium to open it and each other view."""
    from playwright.sync_api import sync_playwright

    model, rows = MaskFiller(pretrained=protocols.BERT), {}
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for tokens in (30, 128, 512):
            path, page = Path(scratch, f"{tokens}.html"), browser.new_page()
            with measured() as cost:
                model.explain(protocols.passage_of(tokens, folder), rank=False).save(path)
            row = {"MB": path.stat().st_size / 1e6, "to write, s": cost["seconds"]}
            for at, view in enumerate(("first paint, s", "model view, s", "step view, s")):
                with measured() as cost:
                    page.click(f"#View-{at}") if at else page.goto(path.as_uri())
                    page.wait_for_selector("#view[aria-busy=false]")
                    page.evaluate("new Promise(requestAnimationFrame)")
                row[view] = cost["seconds"]
            rows[f"heedful, {tokens} tokens"] = row
    return rows
