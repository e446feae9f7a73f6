"""The format-1 Summarizer has random weights, so rounding decides its text but not its logits."""

import gzip
import json
from pathlib import Path

import numpy as np
import torch

import heedful

SAVED = Path(__file__).parents[1] / "saved" / "1"


@torch.no_grad()
def compute_logits(path):
    """Every 20th logit at each step of a fixed target."""
    model = heedful.load(path)
    source = model._add_source_tokens(
        model.vocabulary_.encode_sentences(["The red dog chases a cow."])
    )[0]
    states = model.module_(torch.tensor([source]), torch.tensor([[0, 7, 300, 42]]))
    return model.module_.logits(states)[0, :, ::20].numpy()


def test_logits_match_those_of_the_release_that_saved_it(tmp_path):
    path = tmp_path / "a.safetensors"
    path.write_bytes(gzip.decompress((SAVED / "Summarizer.safetensors.gz").read_bytes()))
    expected = json.loads((SAVED / "Summarizer.logits.json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(compute_logits(path), expected, atol=1e-3)
