"""The tables, pictures, gaps and scores for the jobs that need no labels."""

import time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier as Trees
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import trustworthiness
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

TABLES = {
    "wine": "wine_quality.csv",
    "housing": "california_housing.csv.gz",
    "adult": "adult_train.csv.gz",
    "abalone": "abalone.csv",
    "spam": "spambase.csv",
    "letter": "letter.csv",
    "credit": "german_credit.csv",
    "concrete": "concrete.csv",
}
IMBALANCED = {
    "mammography": ("imbalanced/mammography.csv", "label"),
    "phoneme": ("imbalanced/phoneme.csv", "label"),
    "yeast": ("imbalanced/yeast.csv", "site"),
    "page blocks": ("imbalanced/page_blocks.csv", "label"),
    "adult": ("adult_train.csv.gz", "income"),
}
ANOMALIES = ("cardio.csv", "thyroid.csv", "ionosphere.csv", "satimage2.csv.gz")
NOISY = [(name, noise) for name in ("fashion_mnist", "cifar10_subset") for noise in (25, 50)]


def table(folder, file):
    frame = pd.read_csv(folder / "tables" / file)
    return frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))


def hidden_cells(frame, dependent):
    """A fifth of them. If `dependent`, by a logistic of three columns, which stay whole."""
    random = np.random.default_rng(0)
    chance = np.full(frame.shape, 0.2)
    if dependent:
        whole = random.choice(frame.select_dtypes(float).dropna(axis=1).columns, 3, replace=False)
        drive = frame[whole].rank(pct=True).to_numpy() @ random.normal(size=(3, frame.shape[1]))
        chance = expit((drive - drive.mean(0)) / drive.std(0) - 1.65) * ~frame.columns.isin(whole)
    return frame.notna() & (random.random(frame.shape) < chance)


def relative_error(frame, hidden, filled):
    """The mean over columns of the RMSE over the mean's, or the error rate over the mode's."""
    ratios = []
    for name in frame.columns[hidden.any()]:
        truth, seen = frame[name][hidden[name]], frame[name][~hidden[name]]
        guess = filled[name][hidden[name]].astype(truth.dtype)
        if truth.dtype == float:
            ratios.append(
                np.sqrt(((guess - truth) ** 2).sum() / ((seen.mean() - truth) ** 2).sum())
            )
        else:
            ratios.append((guess != truth).sum() / (seen.mode()[0] != truth).sum())
    return np.mean(ratios)


def imputing(folder, name, fill, kinds=("at random", "dependent")):
    rows = {}
    for kind in kinds:
        errors, seconds = {}, 0
        for label, file in TABLES.items():
            hidden = hidden_cells(frame := table(folder, file), kind == "dependent")
            started = time.perf_counter()
            filled = fill(frame.mask(hidden))
            seconds += time.perf_counter() - started
            errors[label] = relative_error(frame, hidden, filled)
        rows[f"{name}, {kind}"] = errors | {"mean": np.mean([*errors.values()]), "seconds": seconds}
    return rows


def pictures(folder, name):
    with np.load(folder / "images" / f"{name}.npz") as arrays:
        return dict(arrays)


def mapping(folder, model, shaped=lambda images: images):
    """MNIST's test digits in two numbers, from a model of its training digits."""
    digits, times = pictures(folder, "mnist"), [time.perf_counter()]
    model.fit(shaped(digits["x_train"]))
    times.append(time.perf_counter())
    codes = model.transform(shaped(digits["x_test"]))
    fitting, mapped = np.diff([*times, time.perf_counter()])
    trust = trustworthiness(flat(digits["x_test"]), codes, n_neighbors=5)
    return {"trustworthiness": trust, "fitting, s": fitting, "10,000 new digits, s": mapped}


def flat(images):
    return images.reshape(len(images), -1) / np.float32(255)


def with_noise(images, noise):
    """As a file would hold them: rounded, and cut off at black and white."""
    noisy = images + np.random.default_rng(len(images)).normal(0, noise, images.shape)
    return noisy.round().clip(0, 255).astype(np.uint8)


def psnr(clean, cleaned):
    squares = (flat(clean) - flat(np.asarray(cleaned))) ** 2
    return float(np.mean(-10 * np.log10(squares.mean(1))))


def outliers(folder, scores_of):
    frames = {file.split(".")[0]: table(folder, f"anomaly/{file}") for file in ANOMALIES}
    areas = {
        name: roc_auc_score(frame["label"], -scores_of(frame.drop(columns="label")))
        for name, frame in frames.items()
    }
    return areas | {"mean": np.mean([*areas.values()])}


def hidden_blocks(known):
    """About a tenth of the hours, in blocks of 6 to 48."""
    random, hidden = np.random.default_rng(0), np.zeros(len(known), dtype=bool)
    for start in random.integers(len(known), size=len(known) // 270):
        hidden[start : start + random.integers(6, 49)] = True
    return hidden & known


def balancing(folder, name, resample):
    """Over 3 folds. `resample` takes a frame of features and their labels, and gives more."""
    rows = {}
    for title, (file, label) in IMBALANCED.items():
        frame = table(folder, file).drop(columns="sequence_name", errors="ignore").dropna()
        features, labels = frame.drop(columns=label), frame[label].astype(str)
        folds = StratifiedKFold(3, shuffle=True, random_state=0).split(features, labels)
        scores = pd.DataFrame(
            _balanced_fold(*(part.iloc[at] for at in fold for part in (features, labels)), resample)
            for fold in folds
        )
        spread = scores.filter(like="F1").std().max()
        rows[f"{title}, {name}"] = scores.mean().to_dict() | {"spread of F1": spread}
    return rows


def _balanced_fold(features, labels, unseen, truth, resample):
    more, classes = resample(features, labels)
    columns = pd.get_dummies(features).columns
    scaler = StandardScaler().fit(pd.get_dummies(features))
    real, x, test = (
        scaler.transform(pd.get_dummies(one).reindex(columns=columns, fill_value=0))
        for one in (features, more, unseen)
    )
    counts, row = labels.value_counts(), {}
    for kind, model in (
        ("linear", LogisticRegression(max_iter=500)),
        ("trees", Trees(random_state=0)),
    ):
        chances = pd.DataFrame(model.fit(x, classes).predict_proba(test), columns=model.classes_)
        row[f"F1, {kind}"] = f1_score(truth, chances.idxmax(axis=1), average="macro")
        row[f"AP, {kind}"] = np.mean(
            [average_precision_score(truth == one, chances[one]) for one in counts.index[1:]]
        )

    # The realism of the largest class that got new rows.
    held = test[(truth == (rare := counts.index[1])).to_numpy()][:1000]
    new = x[len(real) :][np.asarray(classes)[len(real) :] == rare]
    new = new[np.random.default_rng(0).permutation(len(new))[: len(held)]]
    both, is_new = np.concatenate([held, new]), np.arange(len(held) + len(new)) >= len(held)
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    row["told apart"] = cross_val_score(Trees(), both, is_new, scoring="roc_auc", cv=folds).mean()
    return row | {"distance": NearestNeighbors().fit(real).kneighbors(new, 1)[0].mean()}
