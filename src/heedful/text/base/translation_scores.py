"""BLEU and chrF, and the copy and retrieval baselines for translation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sacrebleu import BLEU, CHRF
from sklearn.feature_extraction.text import TfidfVectorizer

from heedful.base.evaluation import MODEL, Evaluation
from heedful.base.verdict import check_win
from heedful.data.text.corpus import Corpus

COPY_BASELINE, RETRIEVAL_BASELINE = "copying the source", "looking up the nearest training sentence"
_MAX_RETRIEVAL_PAIRS = 100_000  # a larger training set is subsampled


def compute_bleu_and_chrf(outputs: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Return BLEU and chrF. BLEU uses characters for scripts without word spacing."""
    text = " ".join(references)
    tokenizer_name = "char" if len(text) > 14 * len(text.split()) and not text.isascii() else "13a"
    max_order = min(
        4, max(len(BLEU(tokenize=tokenizer_name).tokenizer(line).split()) for line in references)
    )
    metrics = {
        "BLEU": BLEU(tokenize=tokenizer_name, force=True, max_ngram_order=max_order),
        "chrF": CHRF(),
    }
    return {
        name: metric.corpus_score(outputs, [references]).score for name, metric in metrics.items()
    }


def retrieve_nearest_targets(training: Corpus, sources: Sequence[str]) -> list[str]:
    """Return, for each source, the target of the nearest training text by TF-IDF."""
    step = len(training) // _MAX_RETRIEVAL_PAIRS + 1
    vectorizer = TfidfVectorizer(
        token_pattern=r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]+|\S", dtype=np.float32
    )
    training_features, queries = (
        vectorizer.fit_transform(training.texts[::step]).T.tocsr(),
        vectorizer.transform(sources),
    )
    rows = [
        (queries[start : start + 50] @ training_features).toarray().argmax(1)
        for start in range(0, len(sources), 50)
    ]
    return [training.answers[row * step] for row in np.concatenate(rows)]


def evaluate_translations(
    test: Corpus, outputs: list[str], training: Corpus | None, scope: str
) -> Evaluation:
    """Compare `outputs` with the baselines by chrF, which suits all scripts and small samples."""
    methods = {MODEL: outputs, COPY_BASELINE: test.texts}
    if training:
        methods[RETRIEVAL_BASELINE] = retrieve_nearest_targets(training, test.texts)
    scores = pd.DataFrame(
        {name: compute_bleu_and_chrf(text, test.answers) for name, text in methods.items()}
    ).T
    formatted_scores = {
        name: f"{row.BLEU:.1f} and {row.chrF:.1f}" for name, row in scores.iterrows()
    }
    baseline = str(scores["chrF"].drop(MODEL).idxmax())
    baseline_scores = [f"{formatted_scores[name]} for {name}" for name in methods if name != MODEL]
    verdict = (
        f"BLEU {scores.BLEU[MODEL]:.1f} and chrF {scores.chrF[MODEL]:.1f} on {scope}, against "
        f"{', and '.join(baseline_scores)}."
    )
    examples = pd.DataFrame({"source": test.texts, "reference": test.answers, "heedful": outputs})
    return Evaluation(verdict, scores, baseline, details=examples).report_problems(
        check_win(scores.chrF[MODEL], scores.chrF[baseline], baseline)
    )
