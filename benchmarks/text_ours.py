"""heedful's entries on text, with default options but for the budget."""

import warnings

from benchmarks import text_protocols as protocols
from benchmarks.costs import measured
from heedful import HeedfulWarning, TextClassifier, TextGenerator, Translator
from heedful.text.classify.evaluation import TFIDF, predict_baselines

warnings.simplefilter("ignore", HeedfulWarning)
_LEADS = (10, 7, 5, 3, 2)  # over the peer's time, tried until one is enough


def fitted(model, *data):
    """The model, and what the whole fit cost: vocabulary, training and verdict."""
    with measured() as cost:
        model.fit(*data)
    return model, cost | {"million tokens": model.tokens_seen_ / 1e6}


def _multi30k(folder, name, **options):
    model, cost = fitted(Translator(**options), *protocols.multi30k(folder, "train"))
    english, german = protocols.multi30k(folder, "test_2016_flickr")
    searches = {"BLEU": {}, "greedy": {"beams": 1}}
    scores = {
        key: protocols.bleu(model.predict(english, **how), german) for key, how in searches.items()
    }
    return {name: scores | cost}


def multi30k(folder):
    return _multi30k(folder, "Transformer, 10m", budget="10m")


def multi30k_lstm(folder):
    return _multi30k(folder, "LSTM, 10m", budget="10m", architecture="lstm")


def multi30k_hour(folder):
    return _multi30k(folder, "Transformer, 60m", budget="60m")


def translation_race(folder, peers):
    (peer,), rows = peers.values(), {}
    english, german = protocols.multi30k(folder, "val")
    for budget in (round(peer["seconds"] / lead) for lead in _LEADS[2:]):
        model, cost = fitted(Translator(budget=budget), *protocols.multi30k(folder, "train"))
        score = protocols.bleu(model.predict(english, beams=1), german)
        rows[f"heedful, budget {budget}s"] = {"BLEU": score} | cost
        if score >= peer["BLEU"]:
            break
    return rows


def _shakespeare(folder, **options):
    training, last = protocols.shakespeare(folder)
    model, cost = fitted(TextGenerator(tokens="characters", **options), training)
    return {"loss": model.loss(last)} | cost


def shakespeare_race(folder, peers):
    (peer,), rows = peers.values(), {}
    for budget in (round(peer["seconds"] / lead) for lead in _LEADS):
        row = rows[f"heedful, budget {budget}s"] = _shakespeare(folder, budget=budget, context=64)
        if row["loss"] <= protocols.TARGET_LOSS:
            break
    return rows


def shakespeare(folder):
    return {"heedful, budget 10m": _shakespeare(folder, budget="10m")}


def banking(folder):
    model, cost = fitted(TextClassifier(), folder / "banking77_train.csv")
    training, test = (model.prepare(folder / f"banking77_{part}.csv") for part in ("train", "test"))
    baselines = predict_baselines(training, test.texts, seconds=None)
    return {
        "heedful": {"accuracy": model.score(test.texts, test.answers)} | cost,
        TFIDF: {"accuracy": (baselines[TFIDF] == test.answers).mean()},
    }


def korean(folder):
    model, cost = fitted(Translator(), folder / "tatoeba_en_ko.tsv")
    rows = model.evaluation_.scores.to_dict("index")
    return rows | {"heedful": rows["heedful"] | cost}
