"""What users would pick instead, for the jobs that need no labels."""

import warnings
from functools import partial

import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor, IsolationForest

from benchmarks import unsupervised_protocols as protocols


def _miss_forest(gappy):
    gaps = gappy.isna()
    filled = gappy.fillna(
        {n: c.mean() if c.dtype == float else c.mode()[0] for n, c in gappy.items()}
    )
    for name in [name for name in gaps.sum().sort_values().index if gaps[name].any()] * 3:
        others, asked = pd.get_dummies(filled.drop(columns=name)).to_numpy(float), gaps[name]
        kind = ExtraTreesRegressor if gappy[name].dtype == float else ExtraTreesClassifier
        forest = kind(100, n_jobs=-1, random_state=0).fit(others[~asked], filled[name][~asked])
        filled.loc[asked, name] = forest.predict(others[asked])
    return filled


def _mice_forest(gappy):
    """With no mean matching, which trades error for spread."""
    from miceforest import ImputationKernel

    typed = gappy.astype(dict.fromkeys(gappy.select_dtypes(exclude=float), "category"))
    with warnings.catch_warnings(action="ignore"):
        kernel = ImputationKernel(
            typed.set_axis([f"c{at}" for at in range(typed.shape[1])], axis=1),
            mean_match_candidates=0,
            random_state=0,
        )
        kernel.mice(3)
    return kernel.complete_data().set_axis(gappy.columns, axis=1)


def imputing(folder):
    rows = protocols.imputing(folder, "miceforest", _mice_forest)
    return rows | protocols.imputing(folder, "missForest", _miss_forest)


def mapping(folder):
    from umap import UMAP

    models = {"UMAP": UMAP(), "PCA": PCA(2)}
    return {
        name: protocols.mapping(folder, model, protocols.flat) for name, model in models.items()
    }


def denoising(folder):
    """Each method at the best of its strengths on 60 training pictures."""
    from skimage import restoration

    def means(image, noise, strength, axis):
        size = {"patch_size": 3, "patch_distance": 6, "channel_axis": axis}
        return restoration.denoise_nl_means(image, h=strength * noise, sigma=noise, **size)

    def wavelets(image, noise, strength, axis):
        colour = {"channel_axis": axis, "convert2ycbcr": axis is not None}
        return restoration.denoise_wavelet(image, 1.4 * strength * noise, **colour)

    def variation(image, noise, strength, axis):
        return restoration.denoise_tv_chambolle(image, strength * noise, channel_axis=axis)

    def score(method, clean, noise, strength):
        axis, noisy = -1 if clean.ndim == 4 else None, protocols.with_noise(clean, noise) / 255
        cleaned = [255 * method(image, noise / 255, strength, axis).clip(0, 1) for image in noisy]
        return protocols.psnr(clean, cleaned)

    methods = {"non-local means": means, "wavelets": wavelets, "total variation": variation}
    rows = {label: {} for label in methods}
    for name, noise in protocols.NOISY:
        arrays = protocols.pictures(folder, name)
        for label, method in methods.items():
            tried = partial(score, method, arrays["x_train"][:2000:33], noise)
            strength = max((0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0, 1.25), key=tried)
            rows[label][f"{name.split('_')[0]}, {noise}"] = score(
                method, arrays["x_test"][:500], noise, strength
            )
    return rows


def outliers(folder):
    def scores(frame):
        return IsolationForest(random_state=0).fit(frame).score_samples(frame)

    return {"Isolation Forest": protocols.outliers(folder, scores)}


def balancing(folder):
    from imblearn.over_sampling import SMOTE, SMOTENC

    def resample(features, labels):
        """On standardised numbers, as it goes by distance."""
        numbers, words = features.select_dtypes(float), features.select_dtypes(exclude=float)
        options = {"k_neighbors": min(5, labels.value_counts().min() - 1), "random_state": 0}
        smote = SMOTENC(list(words), **options) if words.size else SMOTE(**options)
        scales = numbers.std().replace(0, 1)
        scaled = features.assign(**numbers / scales).astype(dict.fromkeys(words, object))
        more, classes = smote.fit_resample(scaled, labels)
        return more.assign(**more[list(numbers)] * scales), classes

    return protocols.balancing(folder, "SMOTE", resample)
