"""The model that is trained: its description, and the weights that it starts with."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from fewstep_models.checkpoint import Checkpoint
from fewstep_models.data import Data
from fewstep_models.errors import FewstepError
from fewstep_models.networks import NETWORKS, Network, build
from fewstep_models.spec import FM_STEPS, Decoder, Spec
from fewstep_models.training.methods import METHODS
from fewstep_models.training.options import Options
from fewstep_models.training.targets import RUNGS

TOKENS_PER_SIDE = 8  # about; it sets a DiT's patch


def describe(options: Options, data: Data | None) -> Spec:
    if options.parent:
        if options.width or options.depth:
            raise FewstepError(f"the network is that of {options.parent.path}; leave out --width and --depth")
        base = options.parent.spec
    else:
        assert data is not None
        base = _from_scratch(options, data)
    settings = dict(base.settings)
    if (
        METHODS[options.method].reads_r
        and base.network in NETWORKS
        and settings.get("jump", "none") == "none"
    ):
        settings["jump"] = "length"
    described = {"settings": settings, "default_solver": "euler", "source": {}, **steps(options.method, 0)}
    return replace(base, method=options.method, **described)


def steps(method: str, rounds_left: int) -> dict[str, Any]:
    """The steps that a round's result takes."""
    counts = {"shortcut": RUNGS, "progressive": (2**rounds_left,)}.get(method, ())
    return {"step_counts": counts, "default_steps": FM_STEPS if method == "fm" else min(counts, default=1)}


def begin(spec: Spec, parent: Checkpoint | None) -> Network:
    """A network that is silent, or else computes what `parent` does, whatever the length of the jump."""
    network = build(spec).eval()  # targets and JVPs need a function, so there is no dropout
    silent = network.silent_layers()
    if parent:
        missing = network.load_state_dict(parent.load().state_dict(), strict=False).missing_keys
        added = dict.fromkeys(name.rpartition(".")[0] for name in missing)
        silent = [network.get_submodule(name) for name in list(added)[-1:]]
    for layer in silent:
        for weight in layer.parameters():
            nn.init.zeros_(weight)
    if spec.network not in NETWORKS and METHODS[spec.method].reads_r and not _hears_r(network, spec):
        raise FewstepError(
            f"the network {spec.network} ignores r, so it cannot learn {spec.method}; "
            "reflow, progressive and consistency need no such input"
        )
    return network


def _hears_r(network: Network, spec: Spec) -> bool:
    x, t = torch.randn(1, *spec.shape), torch.zeros(1)
    others = (
        torch.zeros(1, dtype=torch.int64),
        {name: torch.randn(1, *shape) for name, shape in spec.conditions.items()},
    )
    return not torch.equal(network(x, t, t, *others), network(x, t, t + 1, *others))


def _from_scratch(options: Options, data: Data) -> Spec:
    shape = data.samples.shape[1:]
    settings: dict[str, Any]
    if len(shape) == 3:
        wanted = math.sqrt(shape[1] * shape[2]) / TOKENS_PER_SIDE
        patches = [patch for patch in range(1, min(shape[1:]) + 1) if not shape[1] % patch + shape[2] % patch]
        patch = min(patches, key=lambda patch: abs(math.log(patch / wanted)))
        width = options.width or max(
            128, 32 * math.ceil(shape[0] * patch**2 / 24)
        )  # room for a patch's noise
        settings = {"width": width, "depth": options.depth or 6, "heads": math.gcd(width, 4), "patch": patch}
        settings |= {"time_features": 64, "max_frequency": 8.0, "min_frequency": 0.25}
    else:
        width = options.width or min(1024, 64 * math.ceil(math.prod(shape) / 8))
        settings = {"width": width, "depth": options.depth or 6}
        settings |= {"time_features": 16, "max_frequency": 4.0, "min_frequency": 0.25}
    if data.conditions:
        flat = np.hstack([values.reshape(len(values), -1) for _, values in sorted(data.conditions.items())])
        mean, deviation = flat.mean(axis=0, dtype=np.float64), flat.std(axis=0, dtype=np.float64)
        settings["condition_mean"] = mean.tolist()
        settings["condition_deviation"] = np.where(deviation > 0, deviation, 1).tolist()
    return Spec(
        method="fm",
        network="dit" if len(shape) == 3 else "mlp",
        shape=shape,
        settings=settings,
        labels=data.classes,
        null_label=len(data.classes) if data.classes and options.label_dropout else None,
        conditions={name: values.shape[1:] for name, values in data.conditions.items()},
        decoder=data.decoder or (None if options.data == "ring" else _units(data)),
    )


def _units(data: Data) -> Decoder:
    """Each number has its own units, except in a grid, whose places share them."""
    numbers = data.samples.reshape(-1, 1 if data.samples.ndim == 4 else data.samples[0].size)
    mean, deviation = numbers.mean(axis=0, dtype=np.float64), numbers.std(axis=0, dtype=np.float64)
    return Decoder("units", mean=tuple(mean.tolist()), deviation=tuple(deviation.tolist()))
