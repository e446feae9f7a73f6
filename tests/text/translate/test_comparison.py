from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from sentences import pairs

import heedful
from heedful.data.text.corpus import Corpus
from heedful.engine.device import choose_hardware
from heedful.errors import DataError
from heedful.text.translate.comparison import _summarize_trials
from heedful.text.translate.recall import measure_gradient_decay, measure_recall


@pytest.mark.slow
def test_both_models_are_measured_in_every_way():
    result = heedful.compare(
        pd.DataFrame(list({s[:-1]: (s, t) for s, t in pairs(220)}.values())[:200]), budget="0.01s"
    )
    for table in (result.by_time, result.by_length, result.by_amount):
        assert set(table["model"]) == {"Transformer", "LSTM"}
    ninth, third, whole = result.by_amount["pairs"].unique()
    assert (ninth, third) == (round(whole / 9), round(whole / 3))
    assert 2 * 15 <= result.by_length["pairs"].sum() <= 2 * 30
    assert result.recall["accuracy"].max() < 0.5  # there was no time to learn
    assert "Transformer none" in result.evaluation.verdict
    assert result.report().html().count("<svg") == 6


@pytest.mark.parametrize("winner", ["Transformer", "LSTM"])
def test_the_verdict_names_whichever_wins(winner):
    test = Corpus("a", ["x"], [1], ["the dog runs home"])
    runs = {
        name: SimpleNamespace(
            outputs=test.answers if name == winner else ["a cat"],
            tokens_seen_=1,
            history_=pd.DataFrame({"seconds": [1]}),
            writing_speed=1,
            module_=torch.nn.Linear(1, 1),
        )
        for name in ("Transformer", "LSTM")
    }
    recall = pd.DataFrame({"model": winner, "gap": [4, 16, 64], "accuracy": [1, 0.95, 0.1]})
    verdict = _summarize_trials(runs, test, recall, 60).verdict
    assert f"the {winner} (BLEU 100.0, chrF 100.0, 0.0M weights) is ahead" in verdict
    assert f"{winner} 16" in verdict


def test_too_few_pairs():
    with pytest.raises(DataError, match="100 different pairs"):
        heedful.compare(pd.DataFrame(pairs(50)))


@pytest.mark.slow
def test_the_recall_task_can_be_learned():
    assert measure_recall("Transformer", 4, None, choose_hardware("cpu"), 0)["accuracy"] > 0.95


def test_the_gradient_vanishes_only_without_attention():
    far = measure_gradient_decay(0).loc[100]
    assert far["LSTM without attention"] < 1e-9
    assert min(far["LSTM"], far["Transformer"]) > 1e-3
