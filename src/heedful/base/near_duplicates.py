"""Group near-duplicate texts, table rows and images, so that a split keeps each group together.

Locality-sensitive hashing proposes a linear number of pairs, close pairs are linked, and connected
components become groups. Dense or templated data also links, but into components that are wide or
very large. Those are rejected, and their members are grouped again at a tighter threshold.

Each `group_` function returns one group id per sample: the index of the first sample in its group.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.nn.functional import adaptive_avg_pool2d

from heedful.data.ragged import Flags, Integers

type Array = NDArray[Any]
type Distance = Callable[[Array, Array], Array]  # of two (pair_count, feature_count) arrays

_MAX_GROUP_FRACTION = 0.1  # a larger component is a common pattern, not one sample's copies
_ALLOWED_GROUP_SIZE = 10  # whatever the sample count
_CHUNK_SIZE = 2**22  # array elements that are compared at once

_TEXT_THRESHOLDS = (0.45, 0.3, 0.15)  # Jaccard distances between sets of character n-grams
_NGRAM_LENGTH = 4
_BOILERPLATE_FRACTION = 0.2  # n-grams that occur more often per text are ignored
_BIN_COUNT, _BAND_WIDTH = 64, 2  # of the MinHash signature
_HASH_BITS = 22
_EMPTY_BIN = np.iinfo(np.uint32).max
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
_SKETCH_WIDTH, _MIN_FILLED_BINS = 8, 3  # hashes for a text, and the bins that each hash needs

_ROW_THRESHOLDS = (0.15, 0.04, 0.01)  # RMS differences, in standard deviations of each column
_MIN_COLUMNS_TO_TRIM = 6  # from this width, a copy may differ freely in one column
_IMAGE_THRESHOLDS = (0.3, 0.15, 0.05)  # RMS differences, in standard deviations of each image
_STRICT_IMAGE_THRESHOLDS = (0.07, 0.03)  # at 0.15, a seventh of Fashion-MNIST would be copies
_FEATURE_SIDE = 8  # pixels that images are averaged down to
_MAX_EXHAUSTIVE_COUNT = 10_000  # images that are all compared with each other, in about a second
_NEIGHBOUR_COUNT = 24  # the last of them shows how far an image is from unrelated ones
_DISTANCE_RATIO, _STRICT_RATIO = 0.6, 0.3  # of a copy to that last neighbour, at most
_MIN_CONTRAST = 0.02  # of the pixel range, so that the noise of a blank image is not amplified
_HASH_ROUNDS, _PROJECTION_COUNT = 15, 8
_CELL_WIDTH = 5  # times the threshold
_SUBSET_WIDTH = 4  # columns that most rounds hash, so that some avoid a changed or missing cell


def group_texts(texts: Sequence[str], strict: bool = False) -> Integers:
    """Group texts that share most of their character n-grams, apart from boilerplate.

    With `strict`, only the closest copies are grouped, and no paraphrases.
    """
    codes, distinct = pd.factorize(np.array(_normalize_texts(texts), dtype=object))
    passes = [(_compute_jaccard_distance, threshold) for threshold in _TEXT_THRESHOLDS[strict:]]
    signatures = _compute_minhash(distinct.tolist(), _find_boilerplate(distinct.tolist()))
    groups = _group(signatures, _hash_bands, passes)
    return _index_first_members(groups[codes])


def sketch_texts(
    texts: Sequence[str], boilerplate: Integers | None = None
) -> tuple[Array, Integers]:
    """Return a few 16-bit hashes for each text, which near copies share, and the `boilerplate`.

    A whole MinHash signature would match better, but a short text could be recovered from it.
    Only sketches that ignore the same `boilerplate` can be compared. A hash of 0 matches nothing.
    """
    normalized = _normalize_texts(texts)
    if boilerplate is None:
        boilerplate = _find_boilerplate(list(set(normalized)))
    bands = _compute_minhash(normalized, boilerplate).reshape(len(texts), _SKETCH_WIDTH, -1)
    hashes = (bands.sum(2, np.uint64) * _HASH_MULTIPLIER >> 48).astype(np.uint16)
    return hashes * ((bands != _EMPTY_BIN).sum(2) >= _MIN_FILLED_BINS), boilerplate


def match_sketches(sketches: Array, known_sketches: Array) -> Flags:
    """Flag the `sketches` that share three hashes with a known one, or two if most share three."""
    is_match = _match_hashes(sketches, known_sketches, 3)
    return _match_hashes(sketches, known_sketches, 2) if is_match.mean() > 0.5 else is_match


def _match_hashes(sketches: Array, known_sketches: Array, hash_count: int) -> Flags:
    """A combination of hashes that many `known_sketches` have is a template, and is ignored."""
    is_match = np.zeros(len(sketches), dtype=bool)
    multipliers = 2 ** (16 * np.arange(hash_count, dtype=np.int64))
    for columns in combinations(range(_SKETCH_WIDTH), hash_count):
        hashes, known_hashes = (part.take(columns, 1) for part in (sketches, known_sketches))
        keys, counts = np.unique(known_hashes @ multipliers, return_counts=True)
        rare_keys = keys[counts <= _ALLOWED_GROUP_SIZE]
        is_match |= hashes.all(1) & np.isin(hashes @ multipliers, rare_keys)
    return is_match


def group_rows(numbers: Array, categories: Array | None = None) -> Integers:
    """Group rows whose cells are nearly equal, unless the columns are so few that many rows are.

    Args:
        numbers: (row_count, column_count) in any units, with NaN where missing.
        categories: (row_count, column_count) of integer codes, with NaN or -1 where missing.
    """
    features = _standardize(numbers)
    if categories is not None:  # any two codes are far apart
        codes = np.where(categories >= 0, 2 * categories, np.nan).astype(np.float32)
        features = np.hstack([features, codes])
    features = features[
        :, np.fmax.reduce(features, initial=-np.inf) > np.fmin.reduce(features, initial=np.inf)
    ]
    if not features.size:
        return np.arange(len(features))
    passes: list[tuple[Distance, float]] = [(_compute_rms_distance, t) for t in _ROW_THRESHOLDS]
    if features.shape[1] >= _MIN_COLUMNS_TO_TRIM:
        passes.insert(0, (partial(_compute_rms_distance, trim=True), _ROW_THRESHOLDS[1]))
    groups = _group(features, _hash_projections, passes)
    if not _is_mostly_linked(groups):
        return groups
    # Rows that link as often with each column shuffled are alike by coincidence.
    shuffled = np.random.default_rng(0).permuted(features, axis=0)
    valid = [p for p in passes if not _is_mostly_linked(_link(shuffled, _hash_projections, *p))]
    return groups if valid == passes else _group(features, _hash_projections, valid)


def group_images(images: Iterable[Array], strict: bool = False) -> Integers:
    """Group (height, width, channels) images that differ in noise, size, brightness or position.

    With `strict`, only the closest copies are grouped, with no mirrored and few shifted ones.
    """
    thumbnails = _shrink_images(images)
    thumbnails /= np.ptp(thumbnails) or 1
    thumbnails -= thumbnails.mean((1, 2, 3), keepdims=True)
    thumbnails /= thumbnails.std((1, 2, 3), keepdims=True).clip(_MIN_CONTRAST)
    thresholds = _STRICT_IMAGE_THRESHOLDS if strict else _IMAGE_THRESHOLDS
    passes = [(_compute_rms_distance, threshold) for threshold in thresholds]
    groups = _group(thumbnails.reshape(len(thumbnails), -1), _hash_projections, passes)
    if not _NEIGHBOUR_COUNT < len(groups) <= _MAX_EXHAUSTIVE_COUNT:
        return groups
    merged = merge_groups(groups, _link_outstanding_neighbours(thumbnails, strict))
    return np.where(np.bincount(merged)[merged] > _get_max_group_size(len(groups)), groups, merged)


def merge_groups(*groupings: Integers) -> Integers:
    """Join the samples that share an id in any of `groupings`."""
    indices = np.arange(len(groupings[0]))
    first_members = np.concatenate([_index_first_members(ids) for ids in groupings])
    return _find_components(len(indices), np.tile(indices, len(groupings)), first_members)


type Hasher = Callable[[Array, float], Iterator[Array]]  # one bucket per sample, for each round


def _group(features: Array, hasher: Hasher, passes: Iterable[tuple[Distance, float]]) -> Integers:
    """Merge the valid components of each pass. Looser passes may be rejected in dense regions."""
    groups = np.arange(len(features))
    max_size = _get_max_group_size(len(features))
    is_pending = np.ones(len(features), dtype=bool)
    previous_threshold = 0.0
    for distance, threshold in passes:
        if threshold > previous_threshold:  # this pass can link samples that were not yet linked
            is_pending[:] = True
        previous_threshold, rows = threshold, np.flatnonzero(is_pending)
        if not len(rows):
            continue
        subset, indices = features[rows], np.arange(len(rows))
        components = _link(subset, hasher, distance, threshold)
        is_distant = ~_are_close(subset, indices, components, distance, 1.5 * threshold)
        sizes = np.bincount(components, minlength=len(rows))
        is_wide = np.bincount(components, is_distant, len(rows)) > sizes / 4
        is_pending[rows] = is_rejected = (is_wide | (sizes > max_size))[components]
        accepted = np.arange(len(features))
        accepted[rows[~is_rejected]] = rows[components[~is_rejected]]
        groups = merge_groups(groups, accepted)
    return groups


def _link(features: Array, hasher: Hasher, distance: Distance, threshold: float) -> Integers:
    """Return the connected components of the close pairs among neighbours in a hash bucket."""
    components, generator = np.arange(len(features)), np.random.default_rng(0)
    for buckets in hasher(features, threshold):
        order = generator.permutation(np.flatnonzero(pd.Index(buckets).duplicated(keep=False)))
        order = order[np.argsort(buckets[order])]
        left, right = order[:-1], order[1:]
        is_candidate = (buckets[left] == buckets[right]) & (components[left] != components[right])
        left, right = left[is_candidate], right[is_candidate]
        if (is_close := _are_close(features, left, right, distance, threshold)).any():
            edges = components[left[is_close]], components[right[is_close]]
            components = _find_components(len(features), *edges)[components]
    return components


def _shrink_images(images: Iterable[Array]) -> Array:
    """Return float32 (image_count, _FEATURE_SIDE, _FEATURE_SIDE, channels)."""
    batches = [images] if isinstance(images, np.ndarray) else (image[None] for image in images)
    pooled = [
        adaptive_avg_pool2d(torch.tensor(chunk, dtype=torch.float32).movedim(3, 1), _FEATURE_SIDE)
        for batch in batches
        for chunk in np.array_split(batch, min(batch.size // _CHUNK_SIZE + 1, len(batch)))
    ]
    channels = max(chunk.shape[1] for chunk in pooled)
    joined = torch.cat([chunk.expand(-1, channels, -1, -1) for chunk in pooled])
    return joined.movedim(1, 3).contiguous().numpy()


def _link_outstanding_neighbours(thumbnails: Array, strict: bool) -> Integers:
    """Link each image, mirrored too unless `strict`, to neighbours far closer than the rest."""
    images, max_ratio = torch.from_numpy(thumbnails), _STRICT_RATIO if strict else _DISTANCE_RATIO
    features, edges = images.flatten(1), []
    for rows in torch.arange(len(features)).split(_CHUNK_SIZE // len(features)):
        distances = torch.cdist(features[rows], features)
        if not strict:
            distances = distances.minimum(torch.cdist(images[rows].flip(2).flatten(1), features))
        nearest, neighbours = distances.topk(_NEIGHBOUR_COUNT, largest=False)
        is_copy = nearest < max_ratio * nearest[:, -1:]
        edges.append(
            torch.stack([rows[:, None].expand_as(neighbours)[is_copy], neighbours[is_copy]])
        )
    return _find_components(len(features), *torch.cat(edges, 1).numpy())


def _get_max_group_size(sample_count: int) -> float:
    return max(_MAX_GROUP_FRACTION * sample_count, _ALLOWED_GROUP_SIZE)


def _is_mostly_linked(groups: Integers) -> bool:
    return bool(np.count_nonzero(np.bincount(groups)) < len(groups) / 2)


def _are_close(
    features: Array, left: Integers, right: Integers, distance: Distance, threshold: float
) -> Flags:
    is_close, step = left == right, max(_CHUNK_SIZE // features.shape[1], 1)
    pairs = np.flatnonzero(~is_close)
    for start in range(0, len(pairs), step):
        chunk = pairs[start : start + step]
        is_close[chunk] = distance(features[left[chunk]], features[right[chunk]]) <= threshold
    return np.asarray(is_close)


def _find_components(sample_count: int, left: Integers, right: Integers) -> Integers:
    graph = coo_array((np.ones(len(left), bool), (left, right)), (sample_count, sample_count))
    return _index_first_members(connected_components(graph, directed=False)[1])


def _index_first_members(ids: Array) -> Integers:
    index = pd.Index(ids)
    return np.asarray(np.flatnonzero(~index.duplicated())[index.factorize()[0]])


def _standardize(numbers: Array) -> Array:
    frame = pd.DataFrame(np.where(np.isfinite(numbers), numbers, np.nan), dtype=float)
    return np.asarray((frame - frame.mean()) / frame.std(), np.float32)


def _compute_rms_distance(left: Array, right: Array, trim: bool = False) -> Array:
    """Over the columns that both rows have, less the largest difference if `trim`."""
    squares = np.square(left - right)
    counts = (~np.isnan(squares)).sum(1)
    np.fmax(squares, 0, out=squares)
    if trim:
        squares[np.arange(len(squares)), squares.argmax(1)] = 0
    is_comparable = counts > left.shape[1] / 2
    return np.asarray(np.where(is_comparable, np.sqrt(squares.sum(1) / counts.clip(1)), np.inf))


def _hash_projections(features: Array, threshold: float) -> Iterator[Array]:
    """Yield each sample's cell in a randomly rotated and shifted grid."""
    generator, filled = np.random.default_rng(0), np.nan_to_num(features)
    column_count = features.shape[1]
    for round_index in range(_HASH_ROUNDS):
        is_subset = round_index % 3 and column_count >= _MIN_COLUMNS_TO_TRIM
        columns = generator.permutation(column_count)[: _SUBSET_WIDTH if is_subset else None]
        scale = 1 / (np.sqrt(len(columns)) * _CELL_WIDTH * threshold)
        directions = np.zeros((column_count, _PROJECTION_COUNT), np.float32)
        directions[columns] = generator.normal(0, scale, (len(columns), _PROJECTION_COUNT))
        cells = np.floor(filled @ directions + generator.random(_PROJECTION_COUNT, np.float32))
        yield cells.astype(np.int64) @ generator.integers(2**62, size=_PROJECTION_COUNT)


def _normalize_texts(texts: Sequence[str]) -> list[str]:
    return [" ".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts]


def _find_boilerplate(texts: list[str]) -> Integers:
    """Return the truncated hashes of the n-grams that are too frequent to identify a text."""
    counts = np.zeros(2**_HASH_BITS, np.int64)
    for _, hashes in _hash_ngrams(texts):
        counts += np.bincount(hashes >> (32 - _HASH_BITS), minlength=len(counts))
    return np.flatnonzero(counts > max(_BOILERPLATE_FRACTION * len(texts), _ALLOWED_GROUP_SIZE))


def _compute_minhash(texts: list[str], boilerplate: Integers) -> Array:
    """Return (text_count, _BIN_COUNT) one-permutation MinHash signatures of character n-grams."""
    is_informative = np.ones(2**_HASH_BITS, dtype=bool)
    is_informative[boilerplate] = False
    signatures = np.full(len(texts) * _BIN_COUNT, _EMPTY_BIN, np.uint32)
    for text_indices, hashes in _hash_ngrams(texts):
        mask = is_informative[hashes >> (32 - _HASH_BITS)]
        bins = text_indices[mask] * _BIN_COUNT + hashes[mask] % _BIN_COUNT
        np.minimum.at(signatures, bins, hashes[mask])
    return signatures.reshape(len(texts), _BIN_COUNT)


def _hash_ngrams(texts: list[str]) -> Iterator[tuple[Integers, Array]]:
    """Yield the text index and the hash of each n-gram, for a chunk of texts at a time."""
    lengths = np.array([len(text) + 2 for text in texts], dtype=np.int64)
    boundaries = np.flatnonzero(np.diff(np.cumsum(lengths) // _CHUNK_SIZE)) + 1
    for rows in np.split(np.arange(len(texts)), boundaries):
        joined = "".join(f" {texts[row]} " for row in rows).encode("utf-32-le", "replace")
        characters, text_indices = np.frombuffer(joined, "<u4"), np.repeat(rows, lengths[rows])
        hashes = np.zeros(max(len(characters) - _NGRAM_LENGTH + 1, 0), np.uint64)
        for offset in range(_NGRAM_LENGTH):
            hashes = (hashes + characters[offset : offset + len(hashes)]) * _HASH_MULTIPLIER
        starts = text_indices[: len(hashes)]
        is_within_text = starts == text_indices[_NGRAM_LENGTH - 1 :]
        yield starts[is_within_text], (hashes[is_within_text] >> 32).astype(np.uint32)


def _hash_bands(signatures: Array, _threshold: float) -> Iterator[Array]:
    for start in range(0, _BIN_COUNT, _BAND_WIDTH):
        yield np.ascontiguousarray(signatures[:, start : start + _BAND_WIDTH]).view(np.int64)[:, 0]


def _compute_jaccard_distance(left: Array, right: Array) -> Array:
    is_used = (left != _EMPTY_BIN) | (right != _EMPTY_BIN)
    return np.asarray(1 - ((left == right) & is_used).sum(1) / is_used.sum(1).clip(1))
