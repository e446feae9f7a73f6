import re

import numpy as np
import pytest
import torch
from sentences import SOUNDS, noises

import heedful
from heedful import HeedfulWarning
from heedful.base.splits import split_randomly
from heedful.data.text.corpus import Corpus
from heedful.errors import DataError
from heedful.text.base.ngrams import compute_ngram_losses, predict_from_neighbours
from heedful.text.base.trainer import compute_sampling_probabilities, sample_softmax_candidates
from heedful.text.generate.estimator import _chunk_lines
from heedful.text.generate.splits import split_text_tail

PROMPTS = [f"The red {animal} by the gate now" for animal in SOUNDS]


def test_the_generator_remembers_the_animal(generator):
    written = generator.predict(PROMPTS, max_tokens=2, temperature=0)
    assert written == [f" {sound}." for sound in SOUNDS.values()]
    losses = generator.evaluation_.scores.iloc[:, 0]
    assert losses["heedful"] < losses["counting single tokens"] / 3
    assert generator.loss(noises(50, 1)) == pytest.approx(losses["heedful"], rel=0.25)


def test_writing_goes_on_past_the_context(generator):
    (text,) = generator.predict("", max_tokens=400, temperature=0.5)
    lines = text.split("\n")[:-1]
    found = [re.fullmatch(r"The \w+ (\w+) by the \w+ \w+ (\w+)\.", line) for line in lines]
    assert len(set(lines)) > 30
    assert np.mean([bool(line) and SOUNDS.get(line[1]) == line[2] for line in found]) > 0.85


def test_streaming_and_batches_write_the_same(generator):
    (alone,) = generator.predict("The", max_tokens=60)
    pieces = list(generator.stream("The", max_tokens=60))
    together = generator.predict(["The", PROMPTS[0], "The"], max_tokens=60)
    assert (len(pieces), "".join(pieces), together[0]) == (60, alone, alone)
    assert together[2] != alone


def test_a_prompt_over_the_context_is_named(generator):
    with pytest.warns(HeedfulWarning, match="line 2: the model looks back over 24 tokens"):
        generator.predict(["The", "\n".join(noises(9))], max_tokens=3)


@pytest.mark.slow
def test_characters_from_a_text_too_short_to_score():
    model = heedful.TextGenerator(tokens="characters", context=8).fit("abcdefg\n" * 20)
    assert model.predict("abc", max_tokens=12, temperature=0) == ["defg\nabcdefg"]
    assert "no score" in model.evaluation_.verdict


def test_masks_are_filled_from_both_sides(filler):
    lines = ["The red [MASK] by the gate now moos.", "", "The red  cat by the yard now <mask>."]
    assert filler.predict(lines) == [
        "The red cow by the gate now moos.",
        "",
        "The red  cat by the yard now purrs.",
    ]
    accuracy = filler.evaluation_.scores["accuracy"]
    assert accuracy["heedful"] > accuracy["guessing from the two neighbours"]


def test_candidates_keep_to_their_lines_and_masks(filler):
    long = " ".join(noises(30))
    table = filler.candidates([f"{long} The [MASK]", "The red dog [MASK] the hill now [MASK]."], 2)
    assert table[["line", "mask"]].to_numpy().tolist()[::2] == [[1, 1], [2, 1], [2, 2]]
    assert table["token"].tolist()[2::2] == ["by", "barks"]
    with pytest.raises(DataError, match=r"no \[MASK\]"):
        filler.predict("The dog")


def test_ngram_chances_add_up_and_use_the_context():
    training = np.array([0, 1, 2] * 30)
    last = [
        [loss[-1] for loss in compute_ngram_losses(training, np.array([0, 1, t]), 4)]
        for t in range(4)
    ]
    assert np.exp(-np.array(last)).sum(0) == pytest.approx(1)
    assert np.exp(-last[2][0]) == pytest.approx(1 / 3, abs=0.01)
    assert np.exp(-last[2][1]) > 0.97


def test_neighbours_back_off():
    training, test = np.array([1, 2, 3, 1, 4, 5, 1, 4, 5]), np.array([1, 0, 3, 1, 0, 9])
    assert predict_from_neighbours(training, test, np.array([1, 4])).tolist() == [2, 4]


def test_a_shortlist_holds_the_answers_and_stands_in_for_the_rest():
    chances, answers = (
        compute_sampling_probabilities(1e5 / np.arange(1, 5001)),
        torch.tensor([4999, 3, 4999]),
    )
    lists = [
        sample_softmax_candidates(answers, chances, np.random.default_rng(seed))
        for seed in range(20)
    ]
    assert all(torch.equal(one.tokens[one.answers], answers) for one in lists)
    assert max(len(one.tokens) for one in lists) < 1200
    assert np.mean([(1 / one.probabilities).sum() for one in lists]) == pytest.approx(
        5000, rel=0.03
    )


def test_repeats_stay_on_one_side():
    keys = Corpus.from_texts(
        [*noises(200), *(line.upper()[:-1] for line in noises(200))]
    ).hash_texts()
    seen = np.isin(keys, keys[:50])
    split = split_randomly(keys, seen, 500, seed=0)
    assert len(split.test) == len(split.validation) == 30
    assert sum(len(set(keys[rows])) for rows in split) == 200
    assert not seen[split.test].any()


def test_a_text_that_repeats_itself_is_not_scored_on_the_copy():
    for lines, scored in ((noises(600), True), (noises(300) * 2, False)):
        corpus = Corpus.from_texts(lines)
        split = split_text_tail(corpus, corpus.hash_texts(), np.zeros(600, dtype=bool), 10_000)
        assert bool(len(split.test)) == scored


def test_nor_is_one_long_line_that_does():
    corpus = _chunk_lines(Corpus.from_texts(" ".join(noises(250) * 3)))
    split = split_text_tail(corpus, corpus.hash_texts(), np.zeros(len(corpus), dtype=bool), 10_000)
    assert not len(split.test)
