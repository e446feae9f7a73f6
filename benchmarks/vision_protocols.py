"""The pictures, captions and judges for classifying and drawing."""

import gzip
import timeit
import unicodedata
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import nn

VIT = "google/vit-base-patch16-224"
FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
EMOJI_FONT = "/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf"  # fonts-noto-color-emoji
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
COLOURS = {
    "red": (230, 25, 25),
    "green": (25, 170, 50),
    "blue": (30, 60, 230),
    "yellow": (245, 225, 30),
    "purple": (140, 40, 170),
    "orange": (250, 140, 20),
    "cyan": (40, 220, 230),
    "pink": (250, 160, 200),
    "black": (0, 0, 0),
    "white": (255, 255, 255),
}


def archive(folder, name):
    with np.load(folder / f"{name}.npz") as arrays:
        return [arrays[part] for part in ("x_train", "y_train", "x_test", "y_test")]


def fashion():
    def read(name, header):
        with gzip.open(FASHION / f"{name}-ubyte.gz") as stream:
            return np.frombuffer(stream.read(), np.uint8, offset=header)

    return [
        array
        for part in ("train", "t10k")
        for array in (
            read(f"{part}-images-idx3", 16).reshape(-1, 28, 28),
            read(f"{part}-labels-idx1", 8),
        )
    ]


def pictures_a_second(classify, pictures):
    """From uint8 arrays to probabilities, the best of three."""
    return {
        f"pictures a second, {count} at once": count
        / min(timeit.repeat(lambda count=count: classify(pictures[:count]), number=1, repeat=3))
        for count in (1, 32)
    }


def is_held_out(digits, inks):
    """Two of the ten colours for each digit."""
    return (inks - digits) % 5 == 0


def coloured(pictures, digits, held_out, seed=0):
    """Digits at 32 x 32, and (digit, ink, ground) for each. `held_out` None allows all inks."""
    random, count = np.random.default_rng(seed), len(COLOURS)
    allowed = is_held_out(digits[:, None].astype(int), np.arange(count)) == held_out
    inks = (random.random((len(digits), count)) + allowed).argmax(1)
    grounds = (inks + random.integers(1, count, len(digits))) % count
    palette = np.array(list(COLOURS.values()), np.float32)
    painted = np.empty((len(pictures), 32, 32, 3), np.uint8)
    for at, picture in enumerate(pictures):
        cover = np.pad(picture, 2)[..., None] / np.float32(255)
        painted[at] = np.rint(cover * palette[inks[at]] + (1 - cover) * palette[grounds[at]])
    return painted, np.column_stack([digits, inks, grounds]).astype(np.int64)


def captions_of(facts):
    names = list(COLOURS)
    return [f"a {names[ink]} {DIGITS[digit]} on {names[ground]}" for digit, ink, ground in facts]


def train_judge(pictures, digits):
    """A plain convolutional network, trained on all pairs. It gives (digit, ink, ground)."""
    torch.manual_seed(0)
    painted, facts = map(torch.from_numpy, coloured(pictures, digits, None, seed=1))
    layers = [
        layer
        for inputs, outputs in ((3, 32), (32, 64), (64, 64))
        for layer in (nn.Conv2d(inputs, outputs, 4, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU())
    ]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 30), nn.Unflatten(1, (10, 3)))
    batches = [rows for _ in range(3) for rows in torch.randperm(len(facts)).split(128)]
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, len(batches))
    for rows in batches:
        optimiser.zero_grad()
        logits = network(painted[rows].permute(0, 3, 1, 2) / 255)
        nn.functional.cross_entropy(logits, facts[rows]).backward()
        optimiser.step()
        schedule.step()

    @torch.no_grad()
    def judge(drawn, wanted):
        seen = network.eval()(torch.as_tensor(drawn).permute(0, 3, 1, 2) / 255).argmax(1)
        right = seen.numpy() == wanted
        parts = dict(zip(("digit, %", "ink, %", "ground, %"), 100 * right.mean(0), strict=True))
        return {"all three right, %": 100 * right.all(1).mean()} | parts

    return judge


def emoji():
    """Unicode's names in lower case, and the font's pictures on white, for single characters."""
    font, names, pictures = ImageFont.truetype(EMOJI_FONT, 109), [], []
    for character in map(chr, [*range(0x2300, 0x2C00), *range(0x1F300, 0x1FB00)]):
        image = Image.new("RGBA", (136, 136))
        ImageDraw.Draw(image).text((0, 4), character, font=font, embedded_color=True)
        if image.getbbox() and (name := unicodedata.name(character, "")):
            on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
            names.append(name.lower())
            pictures.append(np.asarray(on_white.convert("RGB").resize((32, 32), Image.LANCZOS)))
    return names, np.stack(pictures)
