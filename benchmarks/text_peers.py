"""What users would write instead: PyTorch's own Transformer layers, in float32 with Adam."""

import math
import random
import time

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from benchmarks import text_protocols as protocols

PAD, START, END = range(3)
WIDTH, SECONDS = 128, 600


class Tiny(nn.Module):
    """Transformer-Tiny: 4 + 4 layers, 4 heads, 256 in the feed-forward layer, tied embeddings."""

    def __init__(self, tokens):
        super().__init__()
        self.table = nn.Embedding(tokens, WIDTH)
        nn.init.normal_(self.table.weight, std=WIDTH**-0.5)
        self.body = nn.Transformer(WIDTH, 4, 4, 4, 256, 0.0, batch_first=True, norm_first=True)
        angles = torch.arange(256)[:, None] * 10_000 ** (-torch.arange(0, WIDTH, 2) / WIDTH)
        self.positions = torch.cat([angles.sin(), angles.cos()], 1)

    def embed(self, tokens):
        return self.table(tokens) * WIDTH**0.5 + self.positions[: tokens.shape[1]]

    def forward(self, source, target):
        later = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        padding = dict.fromkeys(("src_key_padding_mask", "memory_key_padding_mask"), source == PAD)
        return self.body(self.embed(source), self.embed(target), tgt_mask=later, **padding)


def translation_race(folder):
    torch.manual_seed(0)
    started, (english, german) = time.perf_counter(), protocols.multi30k(folder, "train")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    marks = ["<pad>", "<s>", "</s>"]
    trainer = trainers.BpeTrainer(vocab_size=6000, special_tokens=marks, show_progress=False)
    tokenizer.train_from_iterator(english + german, trainer)

    def encode(lines):
        return [torch.tensor([START, *row.ids, END]) for row in tokenizer.encode_batch(lines)]

    model, pairs = Tiny(6000), list(zip(encode(english), encode(german), strict=True))
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    batches, tokens = _sorted_batches(pairs, 96), 0
    while (done := (time.perf_counter() - started) / SECONDS) < 1:
        source, target = next(batches)
        real = target[:, 1:] != PAD
        logits = model(source, target[:, :-1])[real] @ model.table.weight.T
        loss = functional.cross_entropy(logits, target[:, 1:][real], label_smoothing=0.1)
        _step(model, optimiser, loss, 3e-3 * min(done / 0.1, (1 - done) / 0.9))
        tokens += int(real.sum() + (source != PAD).sum()) - len(source)

    english, german = protocols.multi30k(folder, "val")
    sources, outputs = encode(english), []
    for at in range(0, len(sources), 32):
        outputs += tokenizer.decode_batch(_greedy(model, pad_sequence(sources[at : at + 32], True)))
    row = {
        "BLEU": protocols.bleu(outputs, german),
        "seconds": SECONDS,
        "million tokens": tokens / 1e6,
    }
    return {"`torch.nn.Transformer`": row}


def _sorted_batches(pairs, size):
    generator = random.Random(0)
    while True:
        pairs.sort(key=lambda pair: (len(pair[0]), len(pair[1]) + 3 * generator.random()))
        starts = range(0, len(pairs), size)
        for at in generator.sample(starts, len(starts)):
            yield [pad_sequence(side, True) for side in zip(*pairs[at : at + size], strict=True)]


@torch.no_grad()
def _greedy(model, source):
    written = torch.full((len(source), 1), START)
    while not (ended := (written == END).any(1)).all() and written.shape[1] < 2 * source.shape[1]:
        newest = (model(source, written)[:, -1] @ model.table.weight.T).argmax(1)
        written = torch.cat([written, newest.masked_fill(ended, PAD)[:, None]], 1)
    return written.tolist()


def _step(model, optimiser, loss, rate):
    optimiser.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.step()


class SmallGPT(nn.Module):
    """The shape of nanoGPT's CPU recipe: 4 layers, 4 heads, no biases and no dropout."""

    def __init__(self, tokens, context):
        super().__init__()
        self.table, self.positions = nn.Embedding(tokens, WIDTH), nn.Embedding(context, WIDTH)
        layer = nn.TransformerEncoderLayer(
            WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True, bias=False
        )
        self.body = nn.TransformerEncoder(layer, 4, nn.LayerNorm(WIDTH, bias=False), False)
        for name, weight in self.named_parameters():
            if weight.ndim > 1:
                last = "out_proj" in name or "linear2" in name
                nn.init.normal_(weight, std=0.02 / math.sqrt(8) if last else 0.02)

    def forward(self, windows):
        given, answers = windows[:, :-1], windows[:, 1:]
        later = nn.Transformer.generate_square_subsequent_mask(given.shape[1])
        states = self.body(self.table(given) + self.positions.weight, later, is_causal=True)
        return functional.cross_entropy(
            states.flatten(0, 1) @ self.table.weight.T, answers.flatten()
        )


def shakespeare_race(folder):
    """2,000 steps of 12 windows of 64. The rate rises for 100, then falls to a tenth."""
    torch.manual_seed(0)
    parts = protocols.shakespeare(folder)
    codes = {letter: code for code, letter in enumerate(sorted(set("".join(parts))))}
    training, last = (torch.tensor([codes[letter] for letter in part]) for part in parts)
    model = SmallGPT(len(codes), 64)
    groups = [
        {
            "params": [p for p in model.parameters() if (p.ndim > 1) == decays],
            "weight_decay": decays / 10,
        }
        for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
    windows, started = training.unfold(0, 65, 1), time.perf_counter()
    for step in range(1, 2001):
        share = step / 100 if step < 100 else 0.55 + 0.45 * math.cos(math.pi * (step - 100) / 1900)
        _step(model, optimiser, model(windows[torch.randint(len(windows), (12,))]), 1e-3 * share)
    seconds = time.perf_counter() - started
    with torch.no_grad():
        pieces = last.unfold(0, 65, 64).split(64)
        loss = sum(float(model(piece)) * len(piece) for piece in pieces) / sum(map(len, pieces))
    return {"nanoGPT's CPU recipe": {"loss": loss, "seconds": seconds, "million tokens": 1.536}}
