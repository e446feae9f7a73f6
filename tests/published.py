"""Tiny random checkpoints of each family, which `transformers` builds and is the oracle for."""

import json

import torch
import transformers
from sentences import chases, noises, pairs
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SIZE = 400
_BERT = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
_BERT |= {"intermediate_size": 48, "max_position_embeddings": 48}
_DISTIL = {"dim": 32, "n_heads": 4, "n_layers": 2, "hidden_dim": 48, "max_position_embeddings": 48}
_T5 = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 3}
_T5 |= {"decoder_start_token_id": 0, "relative_attention_max_distance": 20}
_TASKS = {"translation_en_to_de": {"prefix": "translate English to German: "}}
_BART = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("attention_heads", 4), ("ffn_dim", 48), ("layers", 2))
}
MODELS = {
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 64}),
    "llama": ("LlamaForCausalLM", _BERT | {"num_key_value_heads": 2, "head_dim": 12}),
    "bert": ("BertForMaskedLM", _BERT),
    "bert-labels": ("BertForSequenceClassification", _BERT | {"id2label": {0: "no", 1: "yes"}}),
    "bert-span": ("BertForQuestionAnswering", _BERT),
    "distilbert": ("DistilBertForMaskedLM", _DISTIL),
    "distilbert-labels": ("DistilBertForSequenceClassification", _DISTIL),
    "distilbert-span": ("DistilBertForQuestionAnswering", _DISTIL),
    "t5": ("T5ForConditionalGeneration", _T5 | {"task_specific_params": _TASKS}),
    "flan": (
        "T5ForConditionalGeneration",
        _T5
        | {
            "feed_forward_proj": "gated-gelu",
            "tie_word_embeddings": False,
            "num_decoder_layers": 3,
        },
    ),
    "bart": (
        "BartForConditionalGeneration",
        _BART | {"d_model": 32, "max_position_embeddings": 64, "scale_embedding": True},
    ),
}


def build(kind, folder):
    """Save a checkpoint in `folder`, and give the oracle's model and tokenizer."""
    name, options = MODELS[kind]
    architecture = getattr(transformers, name)
    marks = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    model = architecture(architecture.config_class(vocab_size=SIZE, **marks, **options)).eval()
    for tensor in model.state_dict().values():  # no zeros or ones, behind which a fault could hide
        tensor.add_(torch.randn_like(tensor) * 0.2)
    model.save_pretrained(folder)
    tokenizer = _tokenizer(kind)
    tokenizer.save(str(folder / "tokenizer.json"))
    if kind == "llama":
        template = "{{ bos_token }}user {{ messages[0].content }}{{ eos_token }} reply"
        settings = {"chat_template": template, "bos_token": "<s>", "eos_token": {"content": "</s>"}}
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model, tokenizer


def _tokenizer(kind):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE,
        special_tokens=["<pad>", "<s>", "</s>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([*noises(), *chases()[0], *dict(pairs())], trainer)
    frame = {"gpt2": "$A", "llama": "$A", "t5": "$A </s>", "flan": "$A </s>"}.get(
        kind, "<s> $A </s>"
    )
    tokenizer.post_processor = processors.TemplateProcessing(frame, None, [("<s>", 1), ("</s>", 2)])
    return tokenizer
