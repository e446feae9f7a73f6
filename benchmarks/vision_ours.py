"""heedful's entries for classifying and drawing pictures."""

import copy
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import vision_protocols as protocols
from benchmarks.costs import measured, run_module
from heedful import ImageClassifier, ImageGenerator, captioned_shapes
from heedful.data.images.generated_images import make_image_grid
from heedful.vision.generate.evaluation import find_nearest_images
from heedful.vision.generate.vqvae_training import decode_codes, encode_images

DOCS = Path(__file__).parent.parent / "docs"
EMOJI_PROMPTS = (
    "smiling face",
    "crying cat face",
    "green heart",
    "large blue circle",
    "clock face three oclock",
    "elephant",
)
SHAPE_PROMPTS = ("a large red star on blue", "a small white circle on green")


def _classified(name, pictures, labels, test, right, **options):
    with measured() as cost:
        model = ImageClassifier(**options).fit(pictures, labels)
    print(model.evaluation_, model.history_, sep="\n")
    return {name: {"right, %": 100 * model.score(test, right)} | cost}


def digits(folder):
    return _classified("MNIST", *protocols.archive(folder, "mnist"), budget="10m")


def fashion(_):
    return _classified("Fashion-MNIST", *protocols.fashion(), budget="10m")


def cifar(folder):
    data = protocols.archive(folder, "cifar10_subset")
    return _classified("CIFAR-10 subset", *data, pretrained=protocols.VIT, budget="10m")


def vit(folder):
    pictures, rows = protocols.archive(folder, "cifar10_subset")[0], {}
    for precision in ("float32", "auto", "int8"):
        model = ImageClassifier(pretrained=protocols.VIT, precision=precision)
        rows[f"heedful, {precision}"] = protocols.pictures_a_second(model.predict_proba, pictures)
    return rows


def drawing(folder):
    pictures, digits, test, test_digits = protocols.archive(folder, "mnist")
    painted, facts = protocols.coloured(pictures, digits, held_out=False)
    real, wanted = protocols.coloured(test[:2000], test_digits[:2000], held_out=True)
    with measured() as cost:
        model = ImageGenerator(budget="20m").fit(protocols.captions_of(facts), painted)
    print(model.evaluation_, cost, sep="\n")
    captions, coder = protocols.captions_of(wanted), model.module_.coder
    drawn, judge = model.predict(captions), protocols.train_judge(pictures, digits)
    sets = {
        "Drawn from held-out captions": drawn,
        "The same with no guidance": model.predict(captions, guidance=1),
        "Real, rebuilt from codes (the ceiling)": decode_codes(
            coder, encode_images(coder, torch.from_numpy(real)), 8
        ).numpy(),
        "Real": real,
        "Drawn from shuffled captions (the floor)": np.random.default_rng(0).permutation(drawn),
    }
    known, rows = torch.from_numpy(painted), {}
    for name, some in sets.items():
        distance = find_nearest_images(torch.from_numpy(some[:500]), known, np.arange(len(known)))[
            0
        ]
        rows[name] = judge(some, wanted) | {"to the nearest": float(distance.median())}
    shown = list(dict.fromkeys(captions))[:4]
    print(shown, f"{len(np.unique(drawn, axis=0))} distinct", _cache_gain(model, captions))
    Image.fromarray(make_image_grid(model.predict(shown, count=8), 8)).save(
        DOCS / "draw_digits.png"
    )
    return rows


def _cache_gain(model, captions):
    """The same sampling, with each step run over all the codes so far."""
    slow = copy.deepcopy(model)
    painter = slow.module_.painter

    def next_logits(prompts, newest, cache):
        given = torch.cat([*cache.states.get("codes", ()), newest], 1)
        cache.states["codes"] = (given,)
        return painter.logits(painter(prompts, given)[:, -1])

    painter.next_logits, gains = next_logits, {}
    for count in (1, 8, 128):
        runs = (partial(one.predict, captions[:count]) for one in (slow, model))
        without, cached = (min(timeit.repeat(run, number=1, repeat=2)) for run in runs)
        gains[count] = f"{without:.2f} s without the cache, {cached:.2f} s with it"
    return gains


def emoji(_):
    rows = {}
    for name, data, prompts in (
        ("shapes", captioned_shapes(), SHAPE_PROMPTS),
        ("emoji", protocols.emoji(), EMOJI_PROMPTS),
    ):
        with measured() as cost:
            model = ImageGenerator().fit(*data)
        print(model.evaluation_)
        Image.fromarray(make_image_grid(model.predict(prompts, count=8), 8)).save(
            DOCS / f"draw_{name}.png"
        )
        bits = model.evaluation_.scores["bits a code"]
        names = ("bits a code", "with no caption", "by counting")
        rows[name.capitalize()] = (
            {"pictures": len(data[0])} | dict(zip(names, bits, strict=True)) | cost
        )
    return rows


def many_pictures(_):
    """100,000 JPEG files of 96 x 96, in a folder for each class and with a table of captions."""
    captions, pictures = captioned_shapes(100_000)
    with tempfile.TemporaryDirectory() as scratch:
        folder, lines = Path(scratch, "pictures"), ["file_name,text"]
        for at, (caption, picture) in enumerate(zip(captions, pictures, strict=True)):
            name = f"{caption.split()[3]}/{at}.jpg"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).resize((96, 96)).save(folder / name)
            lines.append(f"{name},{caption}")
        (folder / "metadata.csv").write_text("\n".join(lines), encoding="utf-8")
        options = ["--train", folder, "--budget", "1m", "--save", Path(scratch, "a.safetensors")]
        return {
            f"`{verb}`": run_module(["heedful", verb, *options]) for verb in ("classify", "draw")
        }
