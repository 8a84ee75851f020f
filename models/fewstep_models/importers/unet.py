"""What the four U-Net formats share: their layers are ours, in the same order, under other names."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from fewstep_models.errors import CheckpointError
from fewstep_models.importers.conversion import Conversion
from fewstep_models.importers.weights import Layer
from fewstep_models.networks import build
from fewstep_models.networks.context import Context
from fewstep_models.networks.unet_layers import Attention, Residual
from fewstep_models.spec import Spec

RESIDUAL = ("norm1", "conv1", "modulation", "norm2", "conv2", "skip")


def transfer(
    job: Conversion,
    spec: Spec,
    theirs: list[str],
    residual: tuple[str, ...],
    attention: tuple[str, str | tuple[str, ...], str],
    grouped_by_head: bool = False,
) -> None:
    """Pairs our blocks with `theirs`. `residual` and `attention` name the layers in their blocks."""
    with torch.device("meta"):
        ours = list(_blocks(build(spec), ""))
    for index, (name, block) in enumerate(ours):
        if index == len(theirs):
            raise CheckpointError(f"missing tensors: its network ends early, at {theirs[-1]}")
        source = theirs[index]
        if isinstance(block, Residual):
            for part, their_part in zip(RESIDUAL, residual, strict=True):
                if not isinstance(getattr(block, part), nn.Identity):
                    job.put(f"{name}.{part}", job.weights.layer(f"{source}.{their_part}"))
        elif isinstance(block, Attention):
            norm, qkv, mix = attention
            job.put(f"{name}.norm", job.weights.layer(f"{source}.{norm}"))
            joined = _matrix(job, source, *([qkv] if isinstance(qkv, str) else qkv))
            job.put(f"{name}.qkv", _by_role(joined, block.heads) if grouped_by_head else joined)
            job.put(f"{name}.mix", _matrix(job, source, mix))
        else:
            job.put(name, job.weights.layer(source))


def is_like(settings: dict[str, Any], released: dict[str, Any]) -> bool:
    return released.items() <= settings.items()


def _blocks(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if isinstance(child, Residual | Attention | nn.Conv2d | nn.GroupNorm):
            yield prefix + name, child
        elif not isinstance(child, Context):
            yield from _blocks(child, f"{prefix}{name}.")


def _matrix(job: Conversion, block: str, *names: str) -> Layer:
    """Pointwise convolutions, stacked as one linear layer."""
    layers = [job.weights.layer(f"{block}.{name}") for name in names]
    return Layer(
        torch.cat([one.weight.flatten(1) for one in layers]), torch.cat([one.bias for one in layers])
    )


def _by_role(qkv: Layer, heads: int) -> Layer:
    """From [head][query, key, value] to [query, key, value][head]."""
    return qkv.rows(lambda rows: rows.unflatten(0, (heads, 3, -1)).transpose(0, 1).flatten(0, 2))
