"""Saves a user's own trained module as a checkpoint."""

import copy
import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fewstep_models.checkpoint import save
from fewstep_models.files import check_output
from fewstep_models.networks import assemble
from fewstep_models.networks.own import name_of
from fewstep_models.schema import parse
from fewstep_models.spec import FM_STEPS, Spec, require


def save_module(
    path: str | os.PathLike[str], module: nn.Module, *, force: bool = False, **description: Any
) -> None:
    """Writes `module`, whose class an installed package must register.

    `description` holds the keys of the checkpoint format: `method` and `shape`, and as needed `settings`
    (the keyword arguments that build the module), `conditions`, `labels` and the others.
    """
    steps = FM_STEPS if description.get("method") == "fm" else 1
    spec = parse(Spec, {"network": name_of(module), "default_steps": steps, **description}, "description")
    _rehearse(copy.deepcopy(module).float().cpu().eval(), spec)
    check_output(Path(path), force)
    save(path, spec, _weights(module), overwrite=force)


def _weights(module: nn.Module) -> dict[str, torch.Tensor]:
    return {f"module.{name}": tensor for name, tensor in module.state_dict().items()}


@torch.no_grad()
def _rehearse(module: nn.Module, spec: Spec) -> None:
    """Finds now the faults that would otherwise give callers wrong samples."""
    generator = torch.Generator().manual_seed(0)
    x, t = torch.randn(3, *spec.shape, generator=generator), torch.tensor([0.0, 0.25, 0.5])
    r = t if spec.rule == "velocity" else t + 0.25
    label = torch.arange(3) % max(1, spec.label_rows)
    condition = {name: torch.randn(3, *shape, generator=generator) for name, shape in spec.conditions.items()}
    u = module(x, t, r, label, condition)
    require(
        u.shape == x.shape, f"the module must return the shape of x, {tuple(x.shape)}, not {tuple(u.shape)}"
    )
    alone = module(x[2:], t[2:], r[2:], label[2:], {name: values[2:] for name, values in condition.items()})
    require(
        alone.shape == u[2:].shape and torch.allclose(alone, u[2:], rtol=1e-3, atol=1e-3),
        "a row's output must depend on that row alone, since a batch holds several callers' samples, "
        "but this module's changes with its batch or from call to call",
    )
    require(
        torch.allclose(assemble(spec, _weights(module))(x, t, r, label, condition), u, rtol=1e-4, atol=1e-5),
        "built again from `settings` and its state dict, the module gives another output; "
        "put every argument that it was built with in `settings`",
    )
