"""The text data and its scores, the same for every contestant."""

import gzip

import sacrebleu

TARGET_LOSS = 1.88


def multi30k(folder, part):
    """The lower-cased, tokenised English and German lines of train, val or test_2016_flickr."""
    paths = (next(folder.glob(f"multi30k/tok/{part}.{side}.txt*")) for side in ("en", "de"))
    return [_text(path).split("\n")[:-1] for path in paths]


def bleu(outputs, references):
    return sacrebleu.corpus_bleu(outputs, [references], tokenize="none", force=True).score


def shakespeare(folder):
    """The first nine tenths, and the last."""
    text = _text(folder / "tiny_shakespeare.txt.gz")
    return text[: int(0.9 * len(text))], text[int(0.9 * len(text)) :]


def _text(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()
