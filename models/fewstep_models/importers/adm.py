"""`torchcfm` (atong01/conditional-flow-matching) and `fb-flow-matching` (facebookresearch/flow_matching)."""

import re
from typing import Any

from fewstep_models.importers import unet
from fewstep_models.importers.conversion import Conversion
from fewstep_models.importers.weights import Weights
from fewstep_models.spec import Spec, require

ROOTS = "time_embed|label_emb|input_blocks|middle_block|output_blocks"
RESIDUAL = ("in_layers.0", "in_layers.2", "emb_layers.1", "out_layers.0", "out_layers.3", "skip_connection")
LABELS = "label_emb.weight"

TORCHCFM_CIFAR = {"widths": (128, 256, 256, 256), "blocks": 2, "attention": (1,), "resample": "convolution"}
FB_CIFAR = {"widths": (256, 256, 256), "blocks": 4, "attention": (1,), "resample": "plain"}
FB_IMAGENET = {"widths": (192, 384, 576, 768), "blocks": 3, "attention": (1, 2, 3), "resample": "block"}


def torchcfm(job: Conversion) -> Spec:
    settings = _settings(job.weights)
    released = unet.is_like(settings, TORCHCFM_CIFAR)
    settings |= job.heads({"head_width": 64} if released else None)
    return _convert(job, settings, job.size(32 if released else None), has_null=False, grouped_by_head=True)


def fb_flow_matching(job: Conversion) -> Spec:
    require(
        not job.args.get("discrete_flow_matching"),
        "it is a discrete flow model, of tokens, with another sampler",
    )
    settings = _settings(job.weights)
    has_classes = job.args.get("dataset") == "imagenet" or unet.is_like(settings, FB_IMAGENET)
    require(
        LABELS in job.weights or not has_classes,
        f"it is an ImageNet model, but the tensor {LABELS} is missing",
    )
    if unet.is_like(settings, FB_IMAGENET):
        settings |= job.heads({"head_width": 64})
        side = job.flags.size or _imagenet_side(job)
    else:
        released = unet.is_like(settings, FB_CIFAR)
        settings |= job.heads({"heads": 1} if released else None)
        side = job.size(32 if released else None)
    return _convert(job, settings, side, has_null=True, grouped_by_head=False)


def _imagenet_side(job: Conversion) -> int:
    """This recipe runs at two sizes, and only the name of its data's folder can tell which."""
    named = set(re.findall(r"(?<!\d)(?:32|64)(?!\d)", str(job.args.get("data_path"))))
    if len(named) == 1:
        job.found["size"] = f"{min(named)}, from the name of its data's folder; --size overrides it"
        return int(min(named))
    job.found["caution"] = (
        "this recipe runs at size 32 or 64, and the file does not say; for 64, pass --size 64"
    )
    return 32


def _settings(weights: Weights) -> dict[str, Any]:
    entries = len(
        weights.find(r"output_blocks\.\d+")
    )  # as many as on the way down, where some have no tensors
    transitions = {
        "convolution": len(weights.find(r"input_blocks\.\d+\.0\.op")),
        "block": len(weights.find(r"output_blocks\.\d+\.[12]\.in_layers")),
        "plain": entries - len(weights.find(r"input_blocks\.\d+")),
    }
    resample = max(transitions, key=transitions.__getitem__)
    levels = transitions[resample] + 1
    blocks = entries // levels - 1
    firsts = [f"input_blocks.{1 + level * (blocks + 1)}" for level in range(levels)]
    widths = tuple(weights.shape(f"{first}.0.in_layers.2.weight")[0] for first in firsts)
    context_width, features = weights.shape("time_embed.0.weight")
    return {
        "family": "adm",
        "stem": weights.shape("input_blocks.0.0.weight")[0],
        "widths": widths,
        "blocks": blocks,
        "context_width": context_width,
        "attention": tuple(level for level, first in enumerate(firsts) if f"{first}.1" in weights),
        "resample": resample,
        "scale_shift": weights.shape("input_blocks.1.0.emb_layers.1.weight")[0] == 2 * widths[0],
        "time_features": features,
    }


def _convert(
    job: Conversion, settings: dict[str, Any], side: int, has_null: bool, grouped_by_head: bool
) -> Spec:
    weights = job.weights
    colours = weights.shape("input_blocks.0.0.weight")[1]
    classes = job.classes(weights.shape(LABELS)[0] - has_null, has_null) if LABELS in weights else {}
    spec = job.describe(
        job.method("fm", "reflow"),
        network="unet",
        shape=(colours, side, side),
        settings=settings,
        decoder=job.decoder(colours),
        **classes,
    )
    if classes:
        job.tensors["context.label.weight"] = weights.take(LABELS)
    job.put("context.time.first", weights.layer("time_embed.0"))
    job.put("context.time.second", weights.layer("time_embed.2"))
    theirs = weights.find(r"(?:(?:in|out)put_blocks\.\d+|middle_block|out)\.\d+(?:\.op\b|\.conv\b)?")
    unet.transfer(job, spec, theirs, RESIDUAL, ("norm", "qkv", "proj_out"), grouped_by_head)
    return spec
