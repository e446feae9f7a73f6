import copy
import json
import struct
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from drawn import stripes
from matplotlib.image import imread
from PIL import Image
from samples import BRIEF
from sklearn.base import clone

import heedful
from heedful.cli.app import main
from heedful.data.images.image_dataset import ImageDataset
from heedful.engine.inference.linear_kernels import has_x86_kernels
from heedful.errors import DataError, ModelError


def by_class(count, seed=0):
    return {f"{y}/{at}.png": x for at, (x, y) in enumerate(zip(*stripes(count, seed), strict=True))}


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """A tiny random checkpoint: its folder, and the oracle from pictures to probabilities."""
    folder, names = tmp_path_factory.mktemp("vit"), {0: "cat", 1: "dog", 2: "owl"}
    sizes = {"hidden_size": 32, "num_attention_heads": 4, "intermediate_size": 48}
    config = transformers.ViTConfig(
        **sizes, num_hidden_layers=3, image_size=16, patch_size=4, id2label=names
    )
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(config).eval()
    for tensor in model.state_dict().values():
        tensor.add_(torch.randn_like(tensor) * 0.2)
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, **scaling)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, torch.no_grad()(
        lambda pictures: model(**processor(pictures, return_tensors="pt")).logits.softmax(-1)
    )


def test_it_learns_what_a_linear_model_cannot(viewer):
    assert viewer.score(*stripes(100, seed=1)) > 0.95
    assert viewer.evaluation_.scores["accuracy"]["a linear model of the pixels"] < 0.85


def test_a_picture_alone_or_among_others(viewer):
    pictures, viewer = stripes(40, seed=1)[0], copy.copy(viewer).set_params(precision="float32")
    alone = viewer.predict_proba(pictures[7:8])
    np.testing.assert_allclose(alone[0], viewer.predict_proba(pictures)[7], atol=1e-5)


@pytest.mark.usefixtures("hasty")
def test_what_it_learned_from_is_not_scored():
    (old, labels), (_, more) = stripes(200), stripes(6)
    viewer = heedful.ImageClassifier().fit(old, labels)
    new = np.random.default_rng(0).integers(0, 256, (6, 12, 12), np.uint8)  # near no stripes
    assert "None of this is new" in viewer.evaluate(old, labels).verdict
    mixed = viewer.evaluate(np.concatenate([old[:4], new]), [*labels[:4], *more])
    assert "on 6 pictures" in mixed.verdict
    assert "Not scored: 4" in mixed.verdict
    assert "the nearest pictures" in mixed.scores.index
    assert viewer.evaluation_.verdict in copy.copy(viewer).evaluate(new, more).verdict


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("min_validation_count", [1, 50])
def test_untrained_head_is_not_kept_when_validation_loss_rises(monkeypatch, min_validation_count):
    pictures, labels = stripes(120)
    monkeypatch.setattr(
        "heedful.vision.classify.trainer._MIN_VALIDATION_COUNT", min_validation_count
    )
    monkeypatch.setattr(
        "heedful.vision.classify.trainer._compute_cross_entropy", lambda logits, _: logits.std()
    )
    monkeypatch.setattr(
        "heedful.vision.classify.trainer._compute_loss", lambda net, batch: net(batch[0]).mean()
    )
    assert heedful.ImageClassifier().fit(pictures, labels).module_.head.weight.any()


def test_photos_as_people_have_them(folder_of):
    grey = stripes(1)[0][0]
    clear = np.dstack([np.zeros((12, 12, 3), np.uint8), 255 - grey])
    folder = folder_of(
        {
            "a.PNG": grey,
            "alpha.png": clear,
            "deep.tif": grey.astype(np.uint16) * 257,
            "large.bmp": grey.repeat(5, 0).repeat(7, 1),
            "palette.gif": Image.fromarray(grey).convert("P"),
        }
    )
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.rot90(grey)).convert("CMYK").save(folder / "z.jpg", exif=exif, quality=100)
    (folder / "notes.txt").write_text("not a picture")
    (folder / "._a.png").write_text("a resource fork")
    album = ImageDataset.open(folder)
    errors = album.read_pixels(np.arange(6), (12, 12, 3)).numpy().astype(int) - grey[..., None]
    assert (np.abs(errors).mean((1, 2, 3)) < [1, 1, 1, 18, 1, 2]).all()
    assert album.notes == ["Skipped the files that are not pictures: 1 .txt."]


def test_deep_pictures_share_one_scale_which_the_model_keeps(folder_of, hasty):
    flat = {
        f"{at % 2}/{at}.png": np.full((8, 8), v, np.uint16) for at, v in enumerate([700, 800, 4095])
    }
    model = heedful.ImageClassifier().fit(folder := folder_of(flat))
    for given, seen in ((folder, [44, 255, 50]), (Image.fromarray(flat["0/0.png"]), [44])):
        album = model.prepare(given)
        assert album.read_pixels(np.arange(len(album)), (8, 8, 1))[:, 0, 0, 0].tolist() == seen
    signed = ImageDataset.open(np.linspace(-1, 1, 5)[None].repeat(5, 0))
    assert signed.read_pixels(np.arange(1), (5, 5, 1))[0, 0, :, 0].tolist() == [
        0,
        64,
        128,
        191,
        255,
    ]


def test_what_would_lose_or_mix_up_labels_is_said(folder_of, viewer):
    folder = folder_of(by_class(4) | {"loose.png": stripes(1)[0][0]})
    with pytest.warns(heedful.HeedfulWarning, match="top folder holds 1 of"):
        assert len(viewer.predict(folder)) == len(viewer.predict(folder.rglob("*.png"))) == 5
    with pytest.raises(DataError, match="no order to match the labels"):
        heedful.ImageClassifier().fit(folder, list("ababa"))
    (folder / "phone.HEIC").write_bytes(b"")
    with pytest.raises(DataError, match=r"phone\.HEIC\. Export"):
        viewer.predict(folder)


def test_all_bad_files_are_named_before_training(folder_of):
    folder = folder_of(by_class(4) | {"level/line.png": np.zeros((1, 5000), np.uint8)})
    whole = (folder / "upright/0.png").read_bytes()
    (folder / "upright/cut.png").write_bytes(whole[:60])
    header = b"IHDR" + struct.pack(">II", 90_000, 90_000) + whole[24:29]
    vast = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    (folder / "upright/vast.png").write_bytes(vast)
    with pytest.raises(DataError, match=r"line\.png.*cut\.png.*vast\.png"):
        heedful.ImageClassifier().fit(folder)


@pytest.mark.parametrize(
    ("names", "outcome"),
    [
        (["all/a/1.png", "all/b/x/2.png", "all/b/y/3.png"], ["a", "b", "b"]),
        (["slow train/1.png", "train/2.png"], ["slow train", "train"]),
        (["train/a/1.png", "test/a/2.png"], "divided into test, train"),
        (["seg_train/a/1.png", "seg_test/2.png"], "divided into seg_test, seg_train"),
        (["a/1.png", "b/2.png", "loose.png"], "no label: loose.png"),
        (["1.png", "2.png"], "no labels to learn from"),
    ],
)
def test_labels_are_the_first_folders_that_differ(folder_of, names, outcome):
    folder, model = folder_of(dict.fromkeys(names, stripes(1)[0][0])), heedful.ImageClassifier()
    if isinstance(outcome, list):
        assert model.prepare(folder, to_train=True).labels == outcome
        return
    with pytest.raises(DataError, match=outcome):
        model.fit(folder)


@pytest.mark.usefixtures("hasty")
def test_fine_tuning_keeps_the_labels_and_adds_new_ones(viewer, tmp_path):
    viewer.save(path := tmp_path / "a.safetensors")
    blank = np.random.default_rng(0).integers(0, 9, (6, 12, 12), np.uint8)
    model = heedful.load(path).set_params(warm_start=True)
    with pytest.warns(heedful.HeedfulWarning, match="'Level' as 'level'"):
        model.fit(blank, ["dark"] * 5 + ["Level"])
    assert list(model.classes_) == ["dark", "level", "upright"]
    assert model.score(*stripes(50, seed=1)) > 0.9


def test_a_published_vit_gives_the_oracles_probabilities(vit):
    random = np.random.default_rng(0)
    pictures = [random.integers(0, 256, shape, np.uint8) for shape in [(16, 16, 3), (9, 40, 3)]]
    model = heedful.ImageClassifier(pretrained=vit[0], precision="float32")
    np.testing.assert_allclose(model.predict_proba(pictures), vit[1](pictures), atol=1e-5)
    assert list(model.classes_) == ["cat", "dog", "owl"]
    assert type(heedful.published_model(vit[0])) is heedful.ImageClassifier


@pytest.mark.skipif(not has_x86_kernels(torch.device("cpu")), reason="int8 needs x86")
def test_so_it_does_roughly_with_smaller_weights(vit, monkeypatch):
    monkeypatch.setattr("heedful.engine.inference.optimization._WORTH_PACKING", 1000)
    pictures = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3), np.uint8)
    for precision in ("auto", "int8"):
        model = heedful.ImageClassifier(pretrained=vit[0], precision=precision)
        np.testing.assert_allclose(model.predict_proba(pictures), vit[1]([*pictures]), atol=0.06)


def test_a_published_vit_is_tuned_and_saved_whole(vit, tmp_path):
    pictures, _ = stripes(260)
    labels = np.arange(260) % 4 // 2
    pictures[labels == 1] //= 3
    model = heedful.ImageClassifier(pretrained=vit[0], precision="float32")
    model.fit(pictures[:200], labels[:200]).save(path := tmp_path / "a.safetensors")
    assert model.score(pictures[200:], labels[200:]) > 0.9
    old = clone(model)._fitted_module()
    assert not torch.equal(model.module_.patches.embed.weight, old.patches.embed.weight)
    loaded = heedful.load(path).set_params(precision="float32")
    np.testing.assert_allclose(loaded.predict_proba(pictures), model.predict_proba(pictures), 1e-4)
    assert list(clone(model).classes_) == ["cat", "dog", "owl"]


def test_a_spent_budget_still_fits_the_head(vit):
    pictures, labels = stripes(24)[0], np.arange(24) % 2
    pictures[labels == 1] //= 3
    model = heedful.ImageClassifier(pretrained=vit[0], budget=BRIEF).fit(pictures, labels)
    assert model.predict_proba(pictures)[np.arange(24), labels].mean() > 0.7


@pytest.mark.downloads
def test_so_does_the_real_one():
    name, pictures = "google/vit-base-patch16-224", [*heedful.captioned_shapes(3)[1]]
    given = transformers.ViTImageProcessor.from_pretrained(name)(pictures, return_tensors="pt")
    with torch.no_grad():
        logits = transformers.ViTForImageClassification.from_pretrained(name)(**given).logits
    ours = heedful.ImageClassifier(pretrained=name, precision="float32").predict_proba(pictures)
    np.testing.assert_allclose(np.log(ours), logits.log_softmax(-1), atol=1e-3)


def test_labels_that_a_mirror_swaps_are_learned(vit):
    pictures = np.random.default_rng(0).integers(0, 90, (300, 16, 16, 3), np.uint8)
    pictures[::2, :, :8] += 160
    pictures[1::2, :, 8:] += 160
    labels = np.array(["left", "right"] * 150)
    model = heedful.ImageClassifier(pretrained=vit[0]).fit(pictures[:250], labels[:250])
    assert model.score(pictures[250:], labels[250:]) > 0.9
    assert model.explain(pictures[0]).subject == "left"


def test_a_text_model_is_refused(published):
    with pytest.raises(ModelError, match="For pictures, heedful runs vit"):
        heedful.ImageClassifier(pretrained=published("bert")[0]).predict(stripes(1)[0])


def test_attention_lies_on_the_picture(viewer):
    explanation = viewer.explain(stripes(1)[0][0])
    tokens = explanation.attention["encoder"].keys
    assert explanation.subject == "upright"
    assert explanation.weights().shape == (3, 3, 37, 37)
    assert (tokens.labels[8], tokens.boxes[8]) == ("r2c2", (1 / 6, 1 / 6, 1 / 6, 1 / 6))
    assert explanation.heads["effect"].max() > 0


@pytest.mark.usefixtures("hasty")
def test_the_command(folder_of, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder_of(by_class(120), "old"), folder_of(by_class(6, seed=1), "new")
    assert (
        main(
            [
                "classify",
                "new",
                "--train",
                "old",
                "--save",
                "m.safetensors",
                "--report",
                "r.html",
                "--out",
                "o.csv",
            ]
        )
        == 0
    )
    assert "pictures from new" in capsys.readouterr().err
    assert list(pd.read_csv("o.csv")) == ["file", "label", "prediction", "probability"]
    assert "Confusion matrix" in (tmp_path / "r.html").read_text(encoding="utf-8")
    (x, y), (x_test, y_test) = stripes(8), stripes(3, seed=2)
    np.savez("a.npz", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    assert main(["classify", "a.npz", "--model", "m.safetensors", "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["result"]) == 3
    assert main(["explain", "new/upright/0.png", "--model", "m.safetensors", "--out", "a.png"]) == 0
    assert imread("a.png").shape[1] > 500
