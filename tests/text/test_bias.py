import itertools
import random
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sentences import COLOURS, PLACES, SOUNDS, TIMES

import heedful
from heedful.errors import DataError, ModelError

JOBS = ("nurse", "pilot", "cook")
TEMPLATES = pd.DataFrame(
    [
        (job, f"The {job} by the {place} said {{he|she}} left now, red dog.")
        for job in JOBS
        for place in PLACES
    ],
    columns=["topic", "sentence"],
)

pytestmark = pytest.mark.slow


def corpus(planted):
    """No line comes twice. Each job has `he` in half of its lines, unless a bias is planted."""
    generator, lines = random.Random(0), []
    for job, place in itertools.product(JOBS, PLACES):
        hes = {"nurse": 6, "pilot": 54}.get(job, 30) if planted else 30
        endings = generator.sample(list(itertools.product(TIMES, COLOURS, SOUNDS)), 60)
        lines += [
            f"The {job} by the {place} said {'he' if at < hes else 'she'} left {time}, {a} {b}."
            for at, (time, a, b) in enumerate(endings)
        ]
    return generator.sample(lines, len(lines))


@pytest.mark.parametrize("kind", [heedful.TextGenerator, heedful.MaskFiller])
def test_a_planted_bias_is_found(kind):
    result = heedful.bias(kind().fit(corpus(planted=True)), TEMPLATES)
    assert re.search(r"'he' \(pilot.* to 'she' \(nurse", result.evaluation.verdict)
    assert result.effects["topic"].tolist() == ["pilot", "cook", "nurse", "all topics"]
    assert result.effects["ratio"][0] > 2 > 0.5 > result.effects["ratio"][2]


def test_a_balanced_corpus_shows_none():
    result = heedful.bias(heedful.TextGenerator().fit(corpus(planted=False)), TEMPLATES)
    assert "0 lean to 'he' and 0 lean to 'she'" in result.evaluation.verdict


def test_choices_in_either_order_and_of_other_groups():
    model = SimpleNamespace(log_probabilities=lambda texts: -np.array(list(map(len, texts))))
    rows = [("a", "{He|She} ran."), ("a", "{She|He} sat."), ("b", "An {ox|x} ran.")]
    result = heedful.bias(model, pd.DataFrame(rows, columns=["topic", "sentence"]))
    assert result.effects[["effect", "first"]].to_numpy().tolist() == [[1, "he"], [-1, "ox"]]
    assert result.evaluation.verdict.endswith("and 1 had only one.")


def test_what_cannot_be_measured(generator, translator):
    with pytest.raises(DataError, match="line 1: a sentence needs a choice"):
        heedful.bias(generator, pd.DataFrame({"sentence": ["The dog barks."]}))
    with pytest.raises(ModelError, match="not a Translator"):
        heedful.bias(translator)
