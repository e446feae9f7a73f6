"""The conversion of a pretrained ViT checkpoint to a `VisionTransformer`."""

from functools import partial

import numpy as np
import torch
from PIL import Image

from heedful.errors import ModelError
from heedful.files import PathLike
from heedful.nn import PatchConfig, VisionTransformer
from heedful.pretrained.hub import CheckpointFiles
from heedful.pretrained.mapping import (
    SourceCheckpoint,
    assign_weights,
    map_attention_names,
    map_checkpoint,
    map_feed_forward_names,
    use_meta_device,
)

_MAX_PIXEL = 255  # the network's inputs are pixel values divided by this


def open_vit(
    name: PathLike, show_progress: bool = True
) -> tuple[VisionTransformer, dict[str, str]]:
    """Return the network and its `id2label` mapping, which is empty if it has no head."""
    files = CheckpointFiles(name, show_progress)
    if (family := files.config.get("model_type")) != "vit":
        raise ModelError(f"{name} is of the family {family!r}. For pictures, heedful runs vit.")
    processor = SourceCheckpoint(files.name, files.read_json("preprocessor_config.json"), {})
    return map_checkpoint(files, "vit", partial(_build_network, processor=processor))


def is_vit(name: PathLike, show_progress: bool = True) -> bool:
    return CheckpointFiles(name, show_progress).config.get("model_type") == "vit"


def _build_network(
    model: SourceCheckpoint, processor: SourceCheckpoint
) -> tuple[VisionTransformer, dict[str, str]]:
    patch_config, stack = _read_patch_config(model, processor), model.read_bert_config()
    parts = "attention.query attention.key attention.value output.dense"
    names = map_attention_names("self", "attention", parts, "layernorm_before")
    names |= map_feed_forward_names("intermediate.dense", "output.dense", "layernorm_after")
    weights = model.map_blocks(names, "stack", "encoder.layer", stack.layers)
    weights |= model.map_layers(
        {"patches.embed": "embeddings.patch_embeddings.projection", "stack.norm": "layernorm"}
    )
    weights["patches.first"] = model.tensors["embeddings.cls_token"]
    weights["stack.positions.table"] = model.tensors["embeddings.position_embeddings"][0]
    if has_head := "classifier.weight" in model.tensors:
        weights |= model.map_layers({"head": "classifier"})
    else:
        weights |= {"head.weight": torch.zeros(1, stack.width), "head.bias": torch.zeros(1)}
    label_count = len(weights["head.bias"])
    with use_meta_device():
        network = VisionTransformer(patch_config, stack, label_count)
    labels = model.get("id2label", {str(index): str(index) for index in range(label_count)})
    return assign_weights(network, weights, model.name), labels if has_head else {}


def _read_patch_config(model: SourceCheckpoint, processor: SourceCheckpoint) -> PatchConfig:
    """Return the patch config, with `rescale_factor` folded into the mean and deviation."""
    model.require_option("qkv_bias", [True])
    model.require_option("problem_type", ["single_label_classification"])
    for option in ("do_center_crop", "do_pad", "do_flip_channel_order", "rescale_offset"):
        processor.require_option(option, [False])
    processor.require_option("crop_pct", [1])
    height, width = np.broadcast_to(model["image_size"], 2).tolist()
    sizes = [{"height": height, "width": width}, [height, width], *[height] * (height == width)]
    if processor.get("do_resize", True):
        processor.require_option("size", sizes)
    factor = processor.get("rescale_factor", 1 / _MAX_PIXEL)
    scale = _MAX_PIXEL * (factor if processor.get("do_rescale", True) else 1)
    normalizes = processor.get("do_normalize", True)
    return PatchConfig(
        height=height,
        width=width,
        channels=model.require_option("num_channels", [3, 1]),
        patch=model["patch_size"],
        mean=(np.ravel(processor.get("image_mean", 0.5) if normalizes else 0) / scale).tolist(),
        spread=(np.ravel(processor.get("image_std", 0.5) if normalizes else 1) / scale).tolist(),
        resample=int(
            processor.require_option("resample", [Image.Resampling.BILINEAR, *Image.Resampling])
        ),
    )
