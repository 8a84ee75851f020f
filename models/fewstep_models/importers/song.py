"""`rectified-flow` (gnobitab/RectifiedFlow) and `py-meanflow` (Gsunshine/py-meanflow)."""

import math
import re
from typing import Any

import torch

from fewstep_models.importers import dit, unet
from fewstep_models.importers.conversion import Conversion
from fewstep_models.importers.weights import Layer
from fewstep_models.networks.unet_layers import FIR
from fewstep_models.spec import Spec, require

RECTIFIED_ROOTS = "all_modules"
PY_MEANFLOW_ROOTS = r"map_\w+|enc|dec"

RECTIFIED_SIDES = {
    32: {"widths": (128, 256, 256, 256), "blocks": 4, "attention": (1,), "pyramids": False},
    256: {"widths": (128, 128, 256, 256, 256, 256, 256), "blocks": 2, "attention": (4,), "pyramids": True},
}
# Its sampler starts at 0.001, and the network takes 999 times the time.
RECTIFIED_CLOCK = {"clock_start": 999 * 0.001, "clock_rate": 999 * 0.999}


def rectified_flow(job: Conversion) -> Spec:
    weights = job.weights
    method = job.method("fm", "reflow", ask=True)
    is_large = "all_modules.0.W" in weights  # the 256-pixel family
    modules = weights.find(r"all_modules\.\d+")
    first, second, *theirs = modules[is_large:]

    def changes_level(block: str) -> bool:
        outputs, inputs = weights.shape(f"{block}.Conv_0.weight")[:2]
        return outputs == inputs and f"{block}.Conv_2" in weights

    residuals = [block for block in theirs if f"{block}.Dense_0" in weights]
    plain = [block for block in residuals if not changes_level(block)]
    levels = (len(residuals) - len(plain)) // 2 + 1
    blocks = (len(plain) - 2 - levels) // (2 * levels)
    firsts = [plain[level * blocks] for level in range(levels)]
    stem, colours = weights.shape(f"{theirs[0]}.weight")[:2]
    context_width, features = weights.shape(f"{first}.weight")
    settings = {
        **_settings(job, context_width, features, stem, blocks),
        "widths": tuple(weights.shape(f"{block}.Conv_0.weight")[0] for block in firsts),
        "attention": tuple(
            i for i, at in enumerate(firsts) if f"{theirs[theirs.index(at) + 1]}.NIN_0" in weights
        ),
        **dict.fromkeys(["pyramids", "fir", "log_time"], is_large),
        **RECTIFIED_CLOCK,
    }
    side = job.size(
        next((side for side, like in RECTIFIED_SIDES.items() if unet.is_like(settings, like)), None)
    )
    spec = job.describe(
        method, network="unet", shape=(colours, side, side), settings=settings, decoder=job.decoder(colours)
    )

    if is_large:
        job.tensors["context.time.frequencies"] = 2 * math.pi * weights.take("all_modules.0.W").float()
    job.put("context.time.first", _cosines_first(weights.layer(first), inputs=1))
    job.put("context.time.second", weights.layer(second))
    residual = ("GroupNorm_0", "Conv_0", "Dense_0", "GroupNorm_1", "Conv_1", "Conv_2")
    glimpses = {block for block in theirs if block not in residuals and f"{block}.Conv_0" in weights}
    theirs = [f"{block}.Conv_0" if block in glimpses else block for block in theirs]
    unet.transfer(job, spec, theirs, residual, ("GroupNorm_0", ("NIN_0", "NIN_1", "NIN_2"), "NIN_3"))
    weights.ignore("sigmas")
    return spec


def py_meanflow(job: Conversion) -> Spec:
    weights = job.weights
    require(
        "map_layer0_s" not in weights, "it is from the cifar10 branch of zhuyu-cs/MeanFlow, another network"
    )
    is_edm = "map_augment" in weights and weights.shape("map_augment.weight")[1] == 9
    require(
        not is_edm, "it is an EDM diffusion model, which has the names of py-meanflow but is another network"
    )
    sides = sorted((int(re.findall(r"\d+", name)[0]) for name in weights.find(r"enc\.\d+x\d+")), reverse=True)
    levels = [f"{side}x{side}" for side in sides]
    stem, colours = weights.shape(f"enc.{levels[0]}_conv.weight")[:2]
    context_width, features = weights.shape("map_layer0.weight")
    blocks = len(weights.find(rf"enc\.{levels[0]}_block\d+"))
    settings = {
        **_settings(job, context_width, features // 2, stem, blocks),
        "widths": tuple(weights.shape(f"enc.{level}_block0.conv0.weight")[0] for level in levels),
        "attention": tuple(i for i, level in enumerate(levels) if f"enc.{level}_block0.qkv" in weights),
        "fir": True,
        "jump": "joint",
        **dit.BACKWARDS,
    }
    side = job.size(sides[0], certain=True)
    spec = job.describe(
        job.method("meanflow"),
        network="unet",
        shape=(colours, side, side),
        settings=settings,
        decoder=job.decoder(colours),
    )

    kernel = torch.tensor(FIR).outer(torch.tensor(FIR))
    for name in weights.find(r".*\.resample_filter$"):
        require(
            torch.equal(weights.take(name).float().squeeze(), kernel),
            f"{name} is not the filter (1, 3, 3, 1)",
        )
    weights.ignore("map_augment.weight")
    job.put("context.time.first", _cosines_first(weights.layer("map_layer0"), inputs=2))
    job.put("context.time.second", weights.layer("map_layer1"))

    order = []
    for level in levels:
        order += [f"enc.{level}_{part}" for part in ["conv", "down", *(f"block{i}" for i in range(blocks))]]
    for level in reversed(levels):
        parts = ["in0", "in1", "up", *(f"block{i}" for i in range(blocks + 1)), "aux_norm", "aux_conv"]
        order += [f"dec.{level}_{part}" for part in parts]
    # A block with attention is two of ours.
    theirs = [name for name in order if name in weights for _ in range(1 + (f"{name}.qkv" in weights))]
    residual = ("norm0", "conv0", "affine", "norm1", "conv1", "skip")
    unet.transfer(job, spec, theirs, residual, ("norm2", "qkv", "proj"))
    output = f"up.{len(levels) - 1}.output.2"
    job.put(output, Layer(job.tensors[f"{output}.weight"], job.tensors[f"{output}.bias"]).times(-1))
    return spec


def _settings(job: Conversion, context_width: int, features: int, stem: int, blocks: int) -> dict[str, Any]:
    require(
        job.flags.heads in (None, 1) and not job.flags.head_width,
        "this format has one head; leave that flag out",
    )
    count = features // 2  # its frequencies end at 1e-4, where ours stop one short of their minimum
    return {
        "family": "song",
        "stem": stem,
        "blocks": blocks,
        "context_width": context_width,
        "time_features": features,
        "min_frequency": 1e-4 ** (count / (count - 1)),
    }


def _cosines_first(layer: Layer, inputs: int) -> Layer:
    return Layer(layer.weight.unflatten(1, (inputs, 2, -1)).flip(2).flatten(1), layer.bias)
