"""The published ViT in `transformers`."""

import torch
import transformers

from benchmarks import vision_protocols as protocols


def vit(folder):
    pictures, rows = protocols.archive(folder, "cifar10_subset")[0], {}
    processor = transformers.ViTImageProcessor.from_pretrained(protocols.VIT)
    for name, dtype in (("float32, its default", torch.float32), ("bfloat16", torch.bfloat16)):
        model = transformers.ViTForImageClassification.from_pretrained(protocols.VIT, dtype=dtype)

        @torch.inference_mode()
        def classify(some, model=model):
            return model(**processor(list(some), return_tensors="pt")).logits.softmax(-1)

        rows[f"`transformers`, {name}"] = protocols.pictures_a_second(classify, pictures)
    return rows
