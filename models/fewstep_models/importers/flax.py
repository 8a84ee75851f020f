"""`shortcut-models` (kvfrans/shortcut-models) and `meanflow` (Gsunshine/meanflow): JAX transformers."""

import math
from typing import Any

import torch
from torch.nn.functional import silu

from fewstep_models.importers import dit
from fewstep_models.importers.conversion import VAE_CHANNELS, Conversion
from fewstep_models.importers.weights import Layer
from fewstep_models.networks.dit import positions
from fewstep_models.spec import Spec, require

SHORTCUT_ROOTS = r"(?:PatchEmbed|TimestepEmbedder|LabelEmbedder|DiTBlock|FinalLayer)_\d+"
MEANFLOW_ROOTS = "net"
VAE = "stabilityai/sd-vae-ft-mse"
RELEASED_SIDE = 32
TRAINED_STEPS = 128


def shortcut_models(job: Conversion) -> Spec:
    weights, table = job.weights, "LabelEmbedder_0.Embed_0.embedding"
    if len(weights.shape(table)) == 3:  # recent JAX saves with an axis for the one host
        weights.apply(lambda tensor: tensor[0])
    method = job.method("shortcut", "fm", "reflow", "consistency", ask=True)
    classes = weights.shape(table)[0] - 1
    description = _description(job, "PatchEmbed_0.Conv_0", r"DiTBlock_\d+", "DiTBlock_0.MlpBlock_0.Dense_0")
    if classes > 1:
        description |= job.classes(classes, has_null=True)
    if method == "shortcut":
        finest = job.flags.trained_steps or TRAINED_STEPS
        require(finest.bit_count() == 1, f"--trained-steps must be a power of two, not {finest}")
        job.found["trained steps"] = f"{finest}" + ("" if job.flags.trained_steps else " (the default)")
        description["settings"]["jump"] = "rung"
        description["step_counts"] = tuple(2**rung for rung in range(finest.bit_length()))
    spec = job.describe(method, **description)

    _put_patches(job, spec, "PatchEmbed_0.Conv_0")
    time, level = ([weights.layer(f"TimestepEmbedder_{i}.Dense_{j}") for j in (0, 1)] for i in (0, 1))
    constant = time[1].bias.float()  # inputs that never change fold into this
    if method == "shortcut":
        job.put("context.jump.first", level[0])
        job.put("context.jump.second", level[1])
    else:  # level 0, whose features are ones, then zeros
        first, second = level[0].times(1), level[1].times(1)
        hidden = silu(first.weight.chunk(2, dim=1)[0].sum(dim=1) + first.bias)
        constant = constant + second.weight @ hidden + second.bias
    if spec.labels:
        job.tensors["context.label.weight"] = weights.take(table)
    else:  # such a model only ever saw the null label
        constant = constant + weights.take(table)[-1]
    job.put("context.time.first", time[0])
    job.put("context.time.second", Layer(time[1].weight, constant))

    head_width = spec.settings["width"] // spec.settings["heads"]
    for block in range(spec.settings["depth"]):
        theirs, ours = f"DiTBlock_{block}", f"blocks.{block}"
        modulation, key, query, value, mix = (weights.layer(f"{theirs}.Dense_{i}") for i in range(5))
        query = query.times(1 / math.sqrt(head_width))  # it divides scores by the head width, not its root
        job.put(f"{ours}.modulation", modulation)
        job.put(f"{ours}.qkv", Layer(*map(torch.cat, zip(query, key, value, strict=True))))
        job.put(f"{ours}.mix", mix)
        job.put(f"{ours}.expand", weights.layer(f"{theirs}.MlpBlock_0.Dense_0"))
        job.put(f"{ours}.contract", weights.layer(f"{theirs}.MlpBlock_0.Dense_1"))
    job.put("modulation", weights.layer("FinalLayer_0.Dense_0"))
    job.put("output", weights.layer("FinalLayer_0.Dense_1"))
    weights.ignore("Embed_0.embedding")
    return spec


def meanflow(job: Conversion) -> Spec:
    weights, table = job.weights, "net.y_embedder.embedding_table._flax_embedding.embedding"

    def linear(name: str) -> Layer:
        return weights.layer(f"net.{name}._flax_linear")

    mlp = "net.blocks.layers_0.mlp.fc1._flax_linear"
    description = _description(job, "net.x_embedder.proj", r"net\.blocks\.layers_\d+", mlp)
    description["settings"] |= {**dit.BACKWARDS, "jump": "length"}
    spec = job.describe(
        job.method("meanflow"), **description, **job.classes(weights.shape(table)[0] - 1, True)
    )
    job.found["advice"] = "guidance is trained into these models, so sample at guidance 1"

    _put_patches(job, spec, "net.x_embedder.proj")
    job.tensors["context.label.weight"] = weights.take(table)
    for ours, theirs in [("time", "t_embedder"), ("jump", "h_embedder")]:
        job.put(f"context.{ours}.first", linear(f"{theirs}.mlp.layers_0"))
        job.put(f"context.{ours}.second", linear(f"{theirs}.mlp.layers_2"))
    for block in range(spec.settings["depth"]):
        for ours, theirs in dit.BLOCK.items():
            job.put(
                f"blocks.{block}.{ours}", linear(f"blocks.layers_{block}.{theirs.replace('.1', '.layers_1')}")
            )
    job.put("modulation", linear("final_layer.adaLN_modulation.layers_1"))
    job.put("output", linear("final_layer.linear").times(-1))
    return spec


def _description(job: Conversion, patches: str, blocks: str, mlp: str) -> dict[str, Any]:
    patch, _, channels, width = job.weights.shape(f"{patches}.kernel")
    depth, mlp_width = len(job.weights.find(blocks)), job.weights.shape(f"{mlp}.kernel")[1]
    side = job.size(RELEASED_SIDE if (width, depth) in dit.HEADS and channels == VAE_CHANNELS else None)
    require(side % patch == 0, f"patches of {patch} do not tile --size {side}")
    return {
        "network": "dit",
        "shape": (channels, side, side),
        "settings": dit.settings(job, width, depth, patch, mlp_width),
        "decoder": job.decoder(channels, VAE),
    }


def _put_patches(job: Conversion, spec: Spec, name: str) -> None:
    across = spec.shape[1] // spec.settings["patch"]
    job.tensors["position"] = positions(across, across, spec.settings["width"])
    job.put("input", job.weights.layer(name))
