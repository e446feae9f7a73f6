"""The baselines for image classification."""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.neighbors import KNeighborsClassifier

from heedful.base.labels import MAJORITY_BASELINE
from heedful.base.trainer import sample_row_indices
from heedful.data.images.image_dataset import ImageDataset
from heedful.data.images.image_files import Array
from heedful.data.ragged import Integers

_THUMBNAIL_SIDE = 16
_MAX_SAMPLE_COUNT = 20_000
_MIN_SECONDS = 3
_FIT_RATE = 3e6  # samples times the sum of features and labels, per second on one core


def read_thumbnails(dataset: ImageDataset, channels: int) -> Array:
    shape = (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE, channels)
    return dataset.read_pixels(np.arange(len(dataset)), shape).numpy()


class PixelBaselines(NamedTuple):
    """Training `thumbnails` with their class indices. `predict` fits on them in about `seconds`."""

    thumbnails: Array
    targets: Integers
    seconds: float | None

    @property
    def channels(self) -> int:
        return int(self.thumbnails.shape[3])

    def take(self, rows: Integers) -> PixelBaselines:
        return self._replace(thumbnails=self.thumbnails[rows], targets=self.targets[rows])

    def predict(self, thumbnails: Array) -> dict[str, Integers]:
        """Return each baseline's class indices for `thumbnails`."""
        max_count = _MAX_SAMPLE_COUNT
        if self.seconds is not None:
            width = thumbnails[0].size + self.targets.max()
            max_count = min(max_count, int(max(self.seconds, _MIN_SECONDS) * _FIT_RATE / width))
        training = self.take(sample_row_indices(len(self.targets), max_count))
        features, queries = (
            pixels.reshape(len(pixels), -1) / np.float32(255)
            for pixels in (training.thumbnails, thumbnails)
        )
        methods = {
            "the nearest pictures": KNeighborsClassifier(min(5, len(features)), weights="distance"),
            "a linear model of the pixels": RidgeClassifierCV((1, 10, 100, 1000)),
        }
        with warnings.catch_warnings(action="ignore"):  # scikit-learn warns of many small classes
            predictions = {
                name: method.fit(features, training.targets).predict(queries)
                for name, method in methods.items()
            }
        return predictions | {
            MAJORITY_BASELINE: np.full(len(queries), np.bincount(self.targets).argmax())
        }
