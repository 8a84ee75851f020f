"""The networks, behind one interface: u(x, t, r, label, condition)."""

from collections.abc import Mapping

import torch
from torch import Tensor

from fewstep_models.errors import CheckpointError, first_line
from fewstep_models.networks.base import Network
from fewstep_models.networks.dit import DiT
from fewstep_models.networks.mlp import MLP
from fewstep_models.networks.own import GROUP, Own, registered
from fewstep_models.networks.unet import UNet
from fewstep_models.schema import parse
from fewstep_models.spec import Spec, require

__all__ = ["Network", "assemble", "build"]

NETWORKS: dict[str, type[Network]] = {"mlp": MLP, "dit": DiT, "unet": UNet}


def build(spec: Spec) -> Network:
    """The network that `spec` describes, with untrained weights."""
    if spec.network not in NETWORKS:
        require(
            spec.network in registered(),
            f"the network {spec.network!r} is not one of {', '.join([*NETWORKS, *registered()])}; "
            f"install the package that registers it under {GROUP}",
        )
        return Own(spec)
    kind = NETWORKS[spec.network]
    network = kind(spec, parse(kind.Settings, spec.settings, "settings"))
    require(
        network.reads_r or not (spec.rule == "flow-map" or len(spec.step_counts) > 1),
        f"a {spec.method} model jumps by different lengths, but its network has no input for the length",
    )
    require(
        not (network.reads_r and spec.rule == "velocity"),
        f"its network has an input for the length of a jump, which a {spec.method} model does not take",
    )
    return network


def assemble(spec: Spec, weights: Mapping[str, Tensor]) -> Network:
    """The network that `spec` describes, around `weights`, which must fit it exactly."""
    try:
        # A user's network may compute tables as it is built, so it gets real memory.
        with torch.device("meta" if spec.network in NETWORKS else "cpu"):
            network = build(spec)
    except (RuntimeError, TypeError, ValueError) as error:
        raise CheckpointError(f"the {spec.network} network cannot be built: {first_line(error)}") from None
    expected = network.state_dict()
    for fault, names in [("missing", expected.keys() - weights.keys()), ("extra", weights.keys() - expected)]:
        if names:
            more = f", and {len(names) - 1} more" if len(names) > 1 else ""
            raise CheckpointError(f"{fault} tensor {min(names)}{more}")
    for name, tensor in weights.items():
        found, wanted = tuple(tensor.shape), tuple(expected[name].shape)
        require(found == wanted, f"tensor {name} has shape {found}, where the network needs {wanted}")
        require(
            tensor.is_floating_point() == expected[name].is_floating_point(),
            f"tensor {name} is {tensor.dtype}, where the network needs {expected[name].dtype}",
        )
        require(bool(tensor.isfinite().all()), f"tensor {name} holds NaN or infinity")
    network.requires_grad_(False).load_state_dict(weights, assign=True)
    return network.eval()
