"""The checkpoints, inputs and scores for published models, the same for every contestant."""

import json
import re
import string
import time
from collections import Counter

import numpy as np

GPT2, T5, CHRONOS = "openai-community/gpt2", "google-t5/t5-small", "amazon/chronos-2"
READER = "distilbert/distilbert-base-cased-distilled-squad"
BERT = "google-bert/bert-base-uncased"
PROMPT = (
    "The old man walked slowly along the river, and thought about the long winter that lay ahead"
)
WRITTEN, CONTEXT = 48, 2048


def writing_speeds(name, write):
    """Tokens a second, the best of three. `write` takes prompts, and counts what it wrote."""

    def speed(batch):
        started = time.perf_counter()
        return write([PROMPT] * batch) / (time.perf_counter() - started)

    return {f"{name}, batch {batch}": max(speed(batch) for _ in range(3)) for batch in (1, 16)}


def xquad(folder):
    """The questions, their passages and their right answers."""
    articles = json.loads((folder / "xquad_en.json").read_text(encoding="utf-8"))["data"]
    rows = [
        (asked["question"], paragraph["context"], asked["answers"][0]["text"])
        for article in articles
        for paragraph in article["paragraphs"]
        for asked in paragraph["qas"]
    ]
    return map(list, zip(*rows, strict=True))


def passage_of(tokens, folder):
    """The opening of XQuAD that BERT reads as so many tokens, its two marks included."""
    from tokenizers import Tokenizer

    _, passages, _ = xquad(folder)
    text = " ".join(list(dict.fromkeys(passages))[:9])
    return text[: Tokenizer.from_pretrained(BERT).encode(text).offsets[tokens - 2][1]]


def f1(outputs, references):
    """SQuAD's: on words in lower case, without punctuation or articles."""

    def words(text):
        plain = text.lower().translate(str.maketrans("", "", string.punctuation))
        return Counter(re.sub(r"\b(a|an|the)\b", " ", plain).split())

    pairs = zip(map(words, outputs), map(words, references), strict=True)
    return np.mean([200 * (a & b).total() / max((a + b).total(), 1) for a, b in pairs])


def waves():
    """Made-up histories, one to a row."""
    random = np.random.default_rng(0)
    cycle = random.uniform(1, 5, (48, 1)) * np.sin(np.arange(CONTEXT) * np.pi / 12)
    return (10 + cycle + random.normal(size=cycle.shape)).astype("float32")
