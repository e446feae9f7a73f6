"""heedful's entries for the jobs that need no labels."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow.csv import write_csv
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM

from benchmarks import unsupervised_protocols as protocols
from benchmarks.costs import measured, run_module
from heedful import RBM, AnomalyDetector, Balancer, Denoiser, Embedder, Imputer


def imputing(folder):
    return protocols.imputing(folder, "heedful", lambda gappy: Imputer().fit_transform(gappy))


def codes(folder):
    digits = protocols.pictures(folder, "mnist")
    with measured() as cost:
        model = Embedder(30).fit(digits["x_train"])
    test, linear = protocols.flat(digits["x_test"]), PCA(30).fit(protocols.flat(digits["x_train"]))
    ours = protocols.flat(model.inverse_transform(model.transform(digits["x_test"])))
    theirs = linear.inverse_transform(linear.transform(test))
    return {
        "heedful": {"squared error": ((ours - test) ** 2).sum(1).mean()} | cost,
        "PCA": {"squared error": ((theirs - test) ** 2).sum(1).mean()},
    }


def mapping(folder):
    return {"heedful": protocols.mapping(folder, Embedder(2))}


def denoising(folder):
    rows = {"heedful": {}, "heedful, from noisy pictures alone": {}, "no denoising": {}}
    for name, noise in protocols.NOISY:
        arrays = protocols.pictures(folder, name)
        train, clean = arrays["x_train"], arrays["x_test"][:500]
        noisy = protocols.with_noise(clean, noise)
        models = (
            Denoiser(noise=noise).fit(train),
            Denoiser().fit(protocols.with_noise(train, noise)),
        )
        for row, cleaned in zip(
            rows.values(), [*(m.transform(noisy) for m in models), noisy], strict=True
        ):
            row[f"{name.split('_')[0]}, {noise}"] = protocols.psnr(clean, cleaned)
    return rows


def outliers(folder):
    def scores(frame):
        return AnomalyDetector().fit(frame).score_samples(frame)

    return {"heedful": protocols.outliers(folder, scores)}


def blocks(folder):
    frame = pd.read_csv(folder / "series" / "beijing_pm25.csv.gz")
    truth, hidden = frame["pm2.5"], protocols.hidden_blocks(frame["pm2.5"].notna().to_numpy())
    gappy = frame.assign(**{"pm2.5": truth.mask(hidden)})
    with measured() as cost:
        filled = Imputer(time_column="year,month,day,hour").fit_transform(gappy)["pm2.5"]
    line = gappy["pm2.5"].interpolate(limit_direction="both")
    errors = [{"RMSE": np.sqrt(((guess - truth)[hidden] ** 2).mean())} for guess in (filled, line)]
    return {"heedful": errors[0] | cost, "linear interpolation": errors[1]}


def balancing(folder):
    return protocols.balancing(folder, "heedful", Balancer(folds=0).fit_resample)


def rbm_epoch(folder):
    """Persistent CD-1 with 500 hidden units on MNIST. Each side in turn, the best of two."""
    digits, rows = protocols.pictures(folder, "mnist")["x_train"], {}
    pixels = protocols.flat(digits)
    for batch in (100, 256, 500) * 2:
        model = RBM(500, gibbs_steps=1, batch_size=batch, epochs=2).fit(digits)
        with measured() as cost:
            BernoulliRBM(500, batch_size=batch, n_iter=2).fit(pixels)
        both = {"heedful": model.history_["seconds"].max(), "scikit-learn": cost["seconds"]}
        for name, seconds in both.items():
            row, column = rows.setdefault(name, {}), f"batch {batch}, s"
            row[column] = min(seconds / 2, row.get(column, np.inf))
    return rows


def rbm_digits(folder):
    digits = protocols.pictures(folder, "mnist")
    with measured() as cost:
        model = RBM(500).fit(digits["x_train"])
    train, test = (model.transform(digits[part]) for part in ("x_train", "x_test"))
    accuracy = (
        LogisticRegression(max_iter=400).fit(train, digits["y_train"]).score(test, digits["y_test"])
    )
    return {
        "heedful": model.log_likelihood(digits["x_test"])._asdict() | {"accuracy": accuracy} | cost
    }


def rbm_imputing(folder):
    def nearest(gappy):
        """Five neighbours, on standardised numbers and one-hot categories."""
        numbers, words = gappy.select_dtypes(float), gappy.select_dtypes(exclude=float)
        hot = {
            name: pd.get_dummies(words[name], dtype=float).mask(words[name].isna())
            for name in words
        }
        parts = pd.concat({"": (numbers - numbers.mean()) / numbers.std()} | hot, axis=1)
        model = KNNImputer().fit(parts.sample(min(len(parts), 8000), random_state=0).to_numpy())
        parts[:] = model.transform(parts.to_numpy())
        return (parts[""] * numbers.std() + numbers.mean()).assign(
            **{name: parts[name].idxmax(axis=1) for name in words}
        )

    ours = protocols.imputing(
        folder, "RBM", lambda gappy: Imputer(method="rbm").fit_transform(gappy), ["at random"]
    )
    return ours | protocols.imputing(folder, "nearest neighbours", nearest, ["at random"])


def million(_):
    """Whole commands, from CSV to CSV, on made-up rows: 27 numbers, 3 categories, 5% missing."""
    rows, verbs = {}, ["impute", "denoise", "embed", "anomalies"]
    verbs += ["impute --method rbm", "balance --label class --ratio 0.2"]
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch, "rows.csv"), Path(scratch, "out.csv")
        for count in (100_000, 1_000_000):
            _write_rows(count, data)
            for verb in verbs:
                cost = run_module(["heedful", *verb.split(), data, "--out", out])
                rows.setdefault(f"`{verb}`", {})[f"{count:,} rows, s"] = cost["seconds"]
                rows[f"`{verb}`"]["peak GB"] = cost["peak GB"]
    return rows


def _write_rows(count, path):
    random = np.random.default_rng(0)
    causes = np.tanh(random.normal(size=(count, 5)) @ random.normal(size=(5, 30)))
    values = causes + random.normal(0, 0.2, causes.shape)
    columns = [(10 * column).round(3) for column in values.T[3:]]
    columns += [
        np.array(list("abcd"))[np.digitize(column, [-0.8, 0, 1.3])] for column in values.T[:3]
    ]
    arrays = [pa.array(column, mask=random.random(count) < 0.05) for column in columns[:-1]]
    write_csv(pa.table([*arrays, columns[-1]], [*(f"c{at}" for at in range(29)), "class"]), path)
