"""Near copies share a group, and ordinary data that is dense or templated does not."""

import numpy as np
import pytest

from heedful.base.labels import split_class_templates
from heedful.base.near_duplicates import group_images, group_rows, group_texts
from heedful.base.splits import split_randomly

ORIGINALS = np.repeat(np.arange(60), 5)
EXPECTED = (5 * ORIGINALS).tolist()
LATIN, HAN = "abcdefghijklmnop ", "".join(map(chr, range(0x4E00, 0x4E40)))


@pytest.mark.parametrize("alphabet", [LATIN, HAN])
@pytest.mark.parametrize("footer", ["", " This message is confidential, so please delete it."])
def test_texts_that_differ_in_a_reference_are_grouped(alphabet, footer):
    bodies = ["".join(row) for row in np.random.default_rng(0).choice(list(alphabet), (60, 50))]
    texts = [f"{bodies[body]} #{index}{footer}" for index, body in enumerate(ORIGINALS)]
    assert group_texts(texts).tolist() == EXPECTED


def test_templated_texts_stay_apart():
    texts = [f"Dear team, my order {index * 7919 % 100_000} was late again" for index in range(900)]
    assert len(set(group_texts(texts))) > 850


def test_noisy_rows_are_grouped_in_any_units():
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(60, 8))[ORIGINALS] + generator.normal(0, 0.02, (300, 8))
    assert group_rows(rows * 10.0 ** np.arange(8)).tolist() == EXPECTED


def test_dense_and_categorical_rows_do_not_chain():
    generator = np.random.default_rng(0)
    assert np.bincount(group_rows(generator.normal(size=(3000, 2)))).max() < 60
    assert len(set(group_rows(np.empty((900, 0)), generator.integers(2, size=(900, 5))))) == 900


def test_noisy_shifted_and_mirrored_images_are_grouped():
    generator = np.random.default_rng(0)
    images = generator.random((60, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
    noisy = images + generator.normal(0, 0.05, images.shape)
    copies = images, noisy, 0.7 * images, np.roll(images, 1, 2), images[:, :, ::-1]
    assert group_images(np.stack(copies, 1).reshape(-1, 32, 32, 3)).tolist() == EXPECTED


def test_strict_grouping_keeps_similar_images_apart():
    generator = np.random.default_rng(0)
    originals = generator.normal(size=(4, 8, 8, 1)).repeat(5, 0)
    similar = originals + generator.normal(0, 0.08, originals.shape)
    assert len(set(group_images(similar))) == 4
    assert len(set(group_images(similar, strict=True))) == 20


def test_split_keeps_groups_whole_and_scores_few_large_ones():
    training, validation, test = split_randomly(ORIGINALS, np.zeros(300, bool), 500, seed=0)
    assert len(validation) == len(test) == 30
    assert set(ORIGINALS[training]).isdisjoint(ORIGINALS[[*validation, *test]])


def test_group_that_is_a_whole_class_is_split():
    keys = np.arange(300)
    assert len(set(split_class_templates(ORIGINALS, keys, ORIGINALS))) == 300
    assert split_class_templates(ORIGINALS, keys, ORIGINALS % 3).tolist() == EXPECTED
