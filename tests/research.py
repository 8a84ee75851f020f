"""Small research checkpoints, laid out as their upstreams do, with random weights."""

import math

import msgpack
import torch
from torch.nn import functional as F

FIR_KERNEL = torch.tensor([1.0, 3, 3, 1]).outer(torch.tensor([1.0, 3, 3, 1])).view(1, 1, 4, 4) / 64


def nested(flat):
    """A tree of dictionaries, from names with slashes."""
    tree = {}
    for name, value in flat.items():
        *parents, leaf = name.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    return tree


def flax_array(tensor):
    return msgpack.ExtType(
        1, msgpack.packb([list(tensor.shape), "float32", tensor.contiguous().numpy().tobytes()])
    )


def layers(shapes, weight="weight", separator="."):
    """A weight of each shape, and its bias. Flax's `kernel` has its outputs last."""
    tensors = {}
    for name, shape in shapes.items():
        outputs = shape[-1 if weight == "kernel" else 0]
        tensors[f"{name}{separator}{weight}"] = torch.randn(shape) * (outputs / math.prod(shape)) ** 0.5
        tensors[f"{name}{separator}bias"] = 0.1 * torch.randn(outputs)
    return tensors


def sit(seed=0, width=16, depth=1, patch=2, side=4, classes=3, meanflow=False):
    torch.manual_seed(seed)
    shapes = {"x_embedder.proj": (width, 4, patch, patch)}
    for name in "tr"[: 1 + meanflow]:
        shapes |= {f"{name}_embedder.mlp.0": (width, 256), f"{name}_embedder.mlp.2": (width, width)}
    for i in range(depth):
        sizes = {
            "attn.qkv": (3, 1),
            "attn.proj": (1, 1),
            "mlp.fc1": (4, 1),
            "mlp.fc2": (1, 4),
            "adaLN_modulation.1": (6, 1),
        }
        shapes |= {
            f"blocks.{i}.{name}": (rows * width, columns * width) for name, (rows, columns) in sizes.items()
        }
    shapes["final_layer.linear"] = (patch * patch * (4 if meanflow else 8), width)
    shapes["final_layer.adaLN_modulation.1"] = (2 * width, width)
    tables = {
        "pos_embed": (1, (side // patch) ** 2, width),
        "y_embedder.embedding_table.weight": (classes + 1, width),
    }
    return {name: torch.randn(shape) for name, shape in tables.items()} | layers(shapes)


def sit_output(state, heads, x, t, label, gap=None):
    """What upstream's network gives, on its own clock, straight from its tensors."""

    def linear(name, value):
        return F.linear(value, state[f"{name}.weight"], state[f"{name}.bias"])

    def embed(name, time):
        angles = time[:, None] * 10000 ** -(torch.arange(128) / 128)
        return linear(
            f"{name}.mlp.2", F.silu(linear(f"{name}.mlp.0", torch.cat([angles.cos(), angles.sin()], 1)))
        )

    def modulated(z, shift, scale):
        return F.layer_norm(z, z.shape[-1:], eps=1e-6) * (1 + scale) + shift

    patch = state["x_embedder.proj.weight"].shape[-1]
    z = F.conv2d(x, state["x_embedder.proj.weight"], state["x_embedder.proj.bias"], patch)
    z = z.flatten(2).mT + state["pos_embed"]
    c = embed("t_embedder", t) + state["y_embedder.embedding_table.weight"][label]
    c = F.silu(c if gap is None else c + embed("r_embedder", gap))[:, None]
    for block in dict.fromkeys(".".join(name.split(".")[:2]) for name in state if name.startswith("blocks")):
        m = linear(f"{block}.adaLN_modulation.1", c).chunk(6, -1)
        q, k, v = (
            part.unflatten(-1, (heads, -1))
            for part in linear(f"{block}.attn.qkv", modulated(z, *m[:2])).chunk(3, -1)
        )
        scores = (torch.einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5).softmax(-1)
        z = z + m[2] * linear(f"{block}.attn.proj", torch.einsum("bhij,bjhd->bihd", scores, v).flatten(2))
        hidden = F.gelu(linear(f"{block}.mlp.fc1", modulated(z, *m[3:5])), approximate="tanh")
        z = z + m[5] * linear(f"{block}.mlp.fc2", hidden)
    z = linear("final_layer.linear", modulated(z, *linear("final_layer.adaLN_modulation.1", c).chunk(2, -1)))
    across = x.shape[-1] // patch
    return torch.einsum("nijabo->noiajb", z.view(len(x), across, across, patch, patch, -1))[:, :4].reshape(
        x.shape
    )


def shortcut_models(seed=0, width=16, classes=3):
    torch.manual_seed(seed)
    shapes = {"PatchEmbed_0/Conv_0": (2, 2, 4, width), "DiTBlock_0/Dense_0": (width, 6 * width)}
    for i in (0, 1):
        shapes |= {
            f"TimestepEmbedder_{i}/Dense_0": (256, width),
            f"TimestepEmbedder_{i}/Dense_1": (width, width),
        }
    shapes |= {f"DiTBlock_0/Dense_{i}": (width, width) for i in range(1, 5)}
    shapes |= {"DiTBlock_0/MlpBlock_0/Dense_0": (width, 24), "DiTBlock_0/MlpBlock_0/Dense_1": (24, width)}
    shapes |= {"FinalLayer_0/Dense_0": (width, 2 * width), "FinalLayer_0/Dense_1": (width, 16)}
    tables = {
        "LabelEmbedder_0/Embed_0/embedding": torch.randn(classes + 1, width),
        "Embed_0/embedding": torch.randn(256, 1),
    }
    return {name: tensor.numpy() for name, tensor in (layers(shapes, "kernel", "/") | tables).items()}


def fb_flow_matching(seed=0):
    """Two levels of 32 channels, with one block each, and attention in the middle alone."""
    torch.manual_seed(seed)

    def residual(name, inputs):
        parts = {"in_layers.0": (inputs,), "in_layers.2": (32, inputs, 3, 3), "emb_layers.1": (64, 16)}
        parts |= {"out_layers.0": (32,), "out_layers.3": (32, 32, 3, 3)}
        parts |= {"skip_connection": (32, inputs, 1, 1)} if inputs != 32 else {}
        return {f"{name}.{part}": shape for part, shape in parts.items()}

    shapes = {"time_embed.0": (16, 4), "time_embed.2": (16, 16), "input_blocks.0.0": (32, 3, 3, 3)}
    for name in ("input_blocks.1.0", "input_blocks.3.0", "middle_block.0"):
        shapes |= residual(name, 32)
    shapes |= {
        "middle_block.1.norm": (32,),
        "middle_block.1.qkv": (96, 32, 1),
        "middle_block.1.proj_out": (32, 32, 1),
    }
    shapes |= residual("middle_block.2", 32)
    for i in range(4):
        shapes |= residual(f"output_blocks.{i}.0", 64)
    return layers(shapes | {"out.0": (32,), "out.2": (3, 32, 3, 3)})
