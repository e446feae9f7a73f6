import copy
from functools import partial

import pandas as pd
import pytest
from samples import BRIEF
from sentences import new_pairs, pairs

import heedful
from heedful import HeedfulWarning
from heedful.data.text.corpus import Corpus
from heedful.errors import DataError, OptionError
from heedful.nn import RecurrentEncoderDecoder
from heedful.text.base.translation_scores import (
    COPY_BASELINE,
    RETRIEVAL_BASELINE,
    compute_bleu_and_chrf,
    evaluate_translations,
)
from heedful.text.translate import estimator as translator_module

SOURCES, TARGETS = map(list, zip(*new_pairs(), strict=True))
briefly = pytest.mark.filterwarnings("ignore:Training got through")


def test_translates_new_sentences_with_case_and_punctuation(translator):
    assert translator.predict(SOURCES) == translator.predict(SOURCES, beams=1) == TARGETS
    chrf = translator.evaluation_.scores["chrF"]
    assert chrf["heedful"] > 97 > chrf[RETRIEVAL_BASELINE] > chrf[COPY_BASELINE]
    assert "held-out pairs" in translator.evaluation_.verdict


@pytest.mark.slow
def test_the_lstm_learns_too(tmp_path, monkeypatch):
    narrow = partial(RecurrentEncoderDecoder, width=64)
    monkeypatch.setattr(translator_module, "RecurrentEncoderDecoder", narrow)
    backwards = pd.DataFrame(pairs(300), columns=["en", "ko"])
    model = heedful.Translator(architecture="lstm", source="ko").fit(backwards)
    model.save(tmp_path / "a.safetensors")
    outputs = heedful.load(tmp_path / "a.safetensors").predict(TARGETS)
    assert compute_bleu_and_chrf(outputs, SOURCES)["BLEU"] > 80


def test_each_line_in_gives_a_line_out(translator):
    lines = [SOURCES[0], "", SOURCES[1].replace(" ", "\u2028\r", 1), " "]
    assert translator.predict(lines) == [TARGETS[0], "", TARGETS[1], ""]
    assert (translator.predict([]), translator.predict([""])) == ([], [""])


def test_no_sentence_of_a_short_line_is_dropped(translator, monkeypatch):
    monkeypatch.setitem(translator._learned, "longest", 100)
    assert translator.predict(" ".join(SOURCES[:2])) == [" ".join(TARGETS[:2])]


def test_a_long_line_is_split_and_named(translator):
    with pytest.warns(HeedfulWarning, match="line 2: longer than the model has learned"):
        outputs = translator.predict([SOURCES[0], " ".join(SOURCES[:9]), SOURCES[1]])
    assert outputs == [TARGETS[0], " ".join(TARGETS[:9]), TARGETS[1]]


@briefly
@pytest.mark.slow
def test_pairs_that_cannot_be_used_are_named():
    rows = [*pairs(20), ("dog " * 600, "개"), ("The dog.", " ")]
    with pytest.warns(HeedfulWarning) as notes:
        model = heedful.Translator(budget=BRIEF).fit(pd.DataFrame(rows, columns=["en", "ko"]))
    said = " ".join(str(note.message) for note in notes)
    assert "line 21: longer than 512 tokens" in said
    assert "line 22: one side is empty" in said
    assert "too little" in model.evaluation_.verdict


def test_only_new_pairs_are_scored_afresh(translator):
    old, translator = pairs()[:5], copy.copy(translator)  # as if loaded: it knows only exact copies
    verdict = translator.evaluate([*SOURCES, *dict(old)], [*TARGETS, *dict(old).values()]).verdict
    assert f"BLEU 100.0 and chrF 100.0 on {len(SOURCES)} pairs" in verdict
    assert "Not scored: 5" in verdict
    assert "None of this is new" in translator.evaluate(pd.DataFrame(old)).verdict


def test_a_loss_is_said_plainly():
    test = Corpus("a", ["one two three"], [1], ["one two three four"])
    assert (
        "no better than copying the source"
        in evaluate_translations(test, ["five"], None, "1 pair").verdict
    )


def test_bleu_reads_scripts_without_spaces():
    reference = ["我今天早上在公园里看见了一只很大的黑狗。"]
    assert 50 < compute_bleu_and_chrf([reference[0].replace("黑", "白")], reference)["BLEU"] < 100


@pytest.mark.parametrize(
    "options", [{"beams": 0}, {"temperature": -1}, {"top_p": 2}, {"beams": 2, "top_k": 3}]
)
def test_bad_decoding_options(translator, options):
    with pytest.raises(OptionError, match="--"):
        translator.predict("The dog.", **options)


def test_one_list_is_not_enough():
    with pytest.raises(DataError, match="two columns of text"):
        heedful.Translator().fit(pd.DataFrame({"en": SOURCES}))


def test_the_report_shows_attention_with_readable_labels(translator):
    page = translator.report(text=SOURCES[0]).html()
    assert "What it attended to" in page
    assert f">{TARGETS[0].split()[0]}</text>" in page
