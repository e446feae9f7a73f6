import itertools

import numpy as np
import pytest
import torch
from drawn import GROUNDS, INKS, SIDES, half, halves
from matplotlib.image import imread

import heedful
from heedful.base.evaluation import Evaluation
from heedful.cli.app import main
from heedful.data.images.captions import read_captioned_images
from heedful.data.images.generated_images import make_image_grid
from heedful.engine.training import Schedule
from heedful.errors import DataError, HeedfulWarning, OptionError
from heedful.nn import PAD, Cache, VectorQuantizer
from heedful.nn.models.vision import GuidedDecoder
from heedful.vision.generate.evaluation import find_nearest_images
from heedful.vision.generate.shapes import COLOURS
from heedful.vision.generate.vqvae_training import encode_images


def judged(pictures):
    """The caption and the inked side of the nearest clean picture."""
    kinds = list(itertools.product(INKS, GROUNDS, SIDES))
    clean = torch.from_numpy(np.stack([half(*kind) for kind in kinds]))
    rows = find_nearest_images(torch.from_numpy(pictures), clean, np.arange(len(kinds)))[1]
    return np.array([("{} on {}".format(*kinds[row]), kinds[row][2]) for row in rows]).T


@pytest.mark.parametrize("caption", ["blue on grey", "blue on white"], ids=["seen", "unseen"])
def test_it_draws_what_is_asked_and_not_always_alike(artist, caption):
    pictures = artist.predict([caption], count=24)
    assert (pictures.dtype, pictures.shape) == (np.uint8, (24, 8, 8, 3))
    captions, sides = judged(pictures)
    assert (captions == caption).mean() > 0.6
    assert len(set(sides)) > 1


def test_a_picture_follows_from_its_words_and_the_seed_alone(artist):
    among = artist.predict(["green on grey on grey", "Blue, on WHITE!"], count=2)
    np.testing.assert_allclose(artist.predict("blue on white", count=2), among[2:], atol=1)


def test_the_cache_and_guidance_give_the_whole_pass_s_logits(artist):
    painter, cache = artist.module_.painter, Cache()
    caption, given = (
        torch.tensor([[1, 5, 6, PAD]]),
        painter.shift_right(torch.tensor([[3, 9, 4, 7]])),
    )
    with torch.no_grad():
        told, untold = (painter.logits(painter(w, given))[0] for w in (caption, caption[:, :1]))
        steps = [
            GuidedDecoder(painter, 3).next_logits(caption, code[:, None], cache) for code in given.T
        ]
    kept = (guided := torch.cat(steps)).isfinite()
    assert kept.any(1).all()
    torch.testing.assert_close(guided[kept], (3 * told - 2 * untold)[kept], atol=1e-3, rtol=0)


def test_the_quantizer_takes_the_nearest_entry():
    quantizer, vectors = VectorQuantizer(20, 4), torch.nn.functional.normalize(torch.randn(9, 4))
    assert torch.equal(quantizer(vectors), torch.cdist(vectors, quantizer.book).argmin(1))


@pytest.mark.slow
def test_mostly_blank_pictures_keep_the_book_in_use(monkeypatch):
    monkeypatch.setattr(Schedule, "compute_progress", lambda _, step, __: step / 60)
    monkeypatch.setattr(
        "heedful.vision.generate.estimator.train_token_decoder", lambda *_: (None, list)
    )
    monkeypatch.setattr(
        "heedful.vision.generate.estimator.evaluate_image_generator",
        lambda *_, **__: Evaluation(""),
    )
    random, pictures = np.random.default_rng(0), np.zeros((900, 16, 16, 3), np.uint8)
    for picture, (top, left) in zip(pictures, random.integers(0, 13, (900, 2)), strict=True):
        picture[top : top + 3, left : left + 3] = random.integers(60, 256, 3)
    coder = heedful.ImageGenerator().fit(["a spot"] * 900, pictures).module_.coder
    assert len(encode_images(coder, torch.from_numpy(pictures)).unique()) > 256


def test_new_words_are_reported(artist):
    with pytest.warns(HeedfulWarning, match="Never seen in training.*'Mauve', '파랑'"):
        artist.predict(["Mauve on grey", "파랑 red"])
    with pytest.raises(DataError, match=r"line 2: none of these words.*knows on, "):
        artist.predict(["red", "a giraffe"])


@pytest.mark.parametrize("option", [{"count": 0}, {"guidance": -1}, {"temperature": float("nan")}])
def test_bad_options(artist, option):
    with pytest.raises(OptionError, match=f"--{next(iter(option))}"):
        artist.predict("red", **option)


def test_each_cell_attends_to_the_words(artist):
    explanation = artist.explain("Red on grey")
    cross = explanation.attention["cross"]
    assert list(cross.keys.labels) == ["[START]", "Red", "on", "grey"]
    assert explanation.weights().shape == (4, 4, 4, 4)
    assert np.array_equal(cross.queries.picture, artist.predict("red on grey")[0])


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": 'file_name,text\na.png,"red, left"\nin/b.png,blue\n'},
        {"Metadata.CSV": "\ufeffCaption;Bild\r\nred, left;./A.PNG\r\n\r\nblue;in\\b.png\r\n"},
        {"captions.tsv": "a.png\tred, left\nin/b.png\tblue\n"},
        {"captions.csv": 'image,caption\nC:\\old\\a.png,"red, left"\nb.png,blue\n'},
        {"a.txt": "red,\nleft\n", "in/b.png.txt": "\ufeffblue"},
        {"a.txt": "red, left", "in/metadata.jsonl": '{"file_name": "b.png", "text": "blue"}'},
    ],
)
def test_captions_as_people_keep_them(folder_of, files):
    folder = folder_of({"a.png": half("red", "grey"), "in/b.png": half("blue", "grey")})
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    album = read_captioned_images(folder)
    assert dict(zip(album.names, album.labels, strict=True)) == {
        "a.png": "red, left",
        "in/b.png": "blue",
    }
    assert not album.notes


def test_a_caption_is_preferred_to_a_title_and_the_choice_is_told(folder_of):
    folder = folder_of({"a.png": half("red", "grey")})
    (folder / "metadata.csv").write_text("file_name,title,caption\na.png,Untitled,red\n")
    album = read_captioned_images(folder)
    assert album.labels == ["red"]
    assert "those in 'caption'" in album.notes[0]


@pytest.mark.usefixtures("hasty")
def test_no_word_comes_from_held_out_captions_alone():
    model = heedful.ImageGenerator().fit([f"w{at}" for at in range(160)], halves(160)[1])
    assert "too few new pictures" in model.evaluation_.verdict


def test_one_error_names_every_fault(folder_of):
    folder = folder_of(dict.fromkeys(["a.png", "bare.png", "empty.png"], half("red", "grey")))
    (folder / "broken.png").write_bytes(b"nothing")
    (folder / "empty.txt").write_bytes(b"")
    (folder / "metadata.csv").write_text("file_name,text\na.png,x\nbroken.png,y\ngone.png,z\n")
    with pytest.raises(DataError, match=r"broken\.png.*for gone\.png.*for bare\.png, empty\.png"):
        heedful.ImageGenerator().fit(folder)


def test_the_built_in_shapes_are_what_their_captions_say():
    for caption, picture in zip(*heedful.captioned_shapes(40), strict=True):
        _, size, ink, _, _, ground = caption.split()
        inked = (picture == COLOURS[ink]).all(2).sum()
        assert tuple(picture[0, 0]) == COLOURS[ground]
        assert 10 < inked < 170 if size == "small" else inked > 120


def test_a_sheet_has_a_row_for_each_caption():
    pictures = np.arange(6, dtype=np.uint8).repeat(8 * 8 * 3).reshape(6, 8, 8, 3)
    assert make_image_grid(pictures, 3)[::36, ::36, 0].tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.usefixtures("hasty")
def test_the_command(folder_of, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captions, pictures = halves(200)
    pictures ^= np.random.default_rng(0).integers(0, 128, pictures.shape, np.uint8)  # no copies
    folder = folder_of({f"{at}.png": picture for at, picture in enumerate(pictures)})
    for at, caption in enumerate(captions):
        (folder / f"{at}.txt").write_text(caption)
    assert (
        main(["draw", "--train", "pictures", "--save", "m.safetensors", "--report", "r.html"]) == 0
    )
    assert "Held-out captions" in (tmp_path / "r.html").read_text(encoding="utf-8")
    draw = ["draw", "--model", "m.safetensors", "--text", "=red <b>", "--count", "3"]
    for out in ("a.png", "a.npy", "drawn"):
        assert main([*draw, "--out", out]) == 0
    assert "Never seen in training" in capsys.readouterr().err
    assert imread("a.png").shape == (32, 104, 3)
    assert np.allclose(np.load("a.npy")[2] / 255, imread("drawn/3.png"))
    assert read_captioned_images("drawn").labels == ["=red <b>"] * 3
    assert main(draw) == main([*draw, "--out", "a.csv"]) == 2


def test_a_spent_budget_is_an_error():
    with pytest.raises(heedful.HeedfulError, match="Raise --budget"):
        heedful.ImageGenerator(budget=0.001).fit(*halves(8))
