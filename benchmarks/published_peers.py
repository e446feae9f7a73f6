"""The checkpoints in their own libraries, and in CTranslate2."""

import tempfile
import time

import torch
import transformers

from benchmarks import published_protocols as protocols
from benchmarks.costs import measured
from benchmarks.published_protocols import GPT2, T5, WRITTEN

_INSTRUCTIONS = {GPT2: "", T5: "translate English to German: "}


def _with_transformers(name):
    kind = transformers.AutoModelForSeq2SeqLM if name == T5 else transformers.AutoModelForCausalLM
    model, tokenizer = kind.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)

    def write(prompts):
        given = tokenizer([_INSTRUCTIONS[name] + prompt for prompt in prompts], return_tensors="pt")
        tokens = model.generate(**given, max_new_tokens=WRITTEN, do_sample=False)
        return (tokens[:, 1:-1] if name == T5 else tokens[:, given.input_ids.shape[1] :]).numel()

    return write


def _with_ctranslate2(name):
    import ctranslate2

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, None, "int8", True)
        kind = ctranslate2.Translator if name == T5 else ctranslate2.Generator
        model = kind(folder, compute_type="int8", intra_threads=torch.get_num_threads())

    def write(prompts):
        rows = tokenizer([_INSTRUCTIONS[name] + prompt for prompt in prompts]).input_ids
        given = list(map(tokenizer.convert_ids_to_tokens, rows))
        if name == T5:
            results = model.translate_batch(given, beam_size=1, max_decoding_length=WRITTEN)
            return sum(len(result.hypotheses[0]) for result in results)
        results = model.generate_batch(given, max_length=WRITTEN, include_prompt_in_result=False)
        return sum(len(result.sequences[0]) for result in results)

    return write


def writing(_):
    peers = {"`transformers`, float32": _with_transformers, "CTranslate2, int8": _with_ctranslate2}
    return {
        label: protocols.writing_speeds("GPT-2", peer(GPT2))
        | protocols.writing_speeds("T5-small", peer(T5))
        for label, peer in peers.items()
    }


def memory(_):
    with measured() as cost:
        _with_transformers(GPT2)([protocols.PROMPT])
    return {"`transformers`": cost}


@torch.inference_mode()
def xquad(folder):
    """A question at a time, in windows of 384 tokens, for the best span of up to 30."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(protocols.READER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(protocols.READER)
    windows = {"max_length": 384, "stride": 128, "return_overflowing_tokens": True}

    def answer(question, passage):
        given = tokenizer(question, passage, truncation="only_second", **windows)
        spans = []
        for window in given.encodings:
            logits = model(torch.tensor([window.ids]))
            inside = torch.tensor([side == 1 for side in window.sequence_ids])
            sums = logits.start_logits.T + logits.end_logits
            sums = sums.where((inside[:, None] & inside).triu().tril(29), -torch.inf)
            start, end = (window.word_ids[at] for at in divmod(int(sums.argmax()), len(inside)))
            first, last = window.word_to_chars(start, 1)[0], window.word_to_chars(end, 1)[1]
            spans.append((float(sums.max()), passage[first:last]))
        return max(spans)[1]

    questions, passages, answers = protocols.xquad(folder)
    answer(questions[0], passages[0])
    with measured() as cost:
        found = list(map(answer, questions, passages, strict=True))
    return {"`transformers`, float32": {"F1": protocols.f1(found, answers)} | cost}


def chronos(_):
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained(protocols.CHRONOS, device_map="cpu")
    series = list(torch.from_numpy(protocols.waves()))
    pipeline.predict_quantiles(series[:1], 48)
    started = time.perf_counter()
    pipeline.predict_quantiles(series, 48)
    return {"`chronos-forecasting`": {"seconds": time.perf_counter() - started}}


@torch.inference_mode()
def explorer(folder):
    """The head view alone. Its page fetches its libraries from the network, so it is not opened."""
    from bertviz import head_view

    model = transformers.AutoModel.from_pretrained(protocols.BERT, attn_implementation="eager")
    tokenizer = transformers.AutoTokenizer.from_pretrained(protocols.BERT)
    given = tokenizer(protocols.passage_of(128, folder), return_tensors="pt")
    with measured() as cost:
        weights = model(**given, output_attentions=True).attentions
        page = head_view(weights, given.tokens(), html_action="return").data
    return {"BertViz, 128 tokens": {"MB": len(page) / 1e6, "to write, s": cost["seconds"]}}
