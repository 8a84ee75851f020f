"""Networks as the losses see them: functions u(x, t, r), with each row's label and conditions bound."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor
from torch.func import jvp
from torch.nn.attention import SDPBackend, sdpa_kernel

from fewstep_models.networks import Network
from fewstep_models.training.options import TrainingPrecision
from fewstep_models.training.pairs import Pairs

Field = Callable[[Tensor, Tensor, Tensor], Tensor]  # x (B, *shape), t (B,), r (B,) → u (B, *shape)
Model = Callable[[Pairs], Field]


class Fields(NamedTuple):
    student: Field
    average: Field  # the student's moving average
    teacher: Field
    progress: Tensor  # of training, from 0 to 1


def as_model(network: Network, precision: TrainingPrecision) -> Model:
    def bind(pairs: Pairs) -> Field:
        def field(x: Tensor, t: Tensor, r: Tensor) -> Tensor:
            with (
                torch.autocast(x.device.type, torch.bfloat16, enabled=precision == "bfloat16"),
                sdpa_kernel(SDPBackend.MATH) if x.is_cpu else nullcontext(),  # the quicker there
            ):
                return network(x, t, r, pairs.label, pairs.condition).float()

        return field

    return bind


def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=False, options={"cpp.use_decompose_tanh": True})


def guided(strong: Model, weak: Model, weight: float) -> Model:
    """Autoguidance (Karras et al., 2024): away from a weaker model's velocity."""

    def bind(pairs: Pairs) -> Field:
        first, second = weak(pairs), strong(pairs)
        return lambda x, t, r: first(x, t, r).lerp(second(x, t, r), weight)

    return bind


def derivative(
    u: Callable[..., Tensor], at: tuple[Tensor, ...], along: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor]:
    """The value of `u`, and its derivative in one direction."""
    with sdpa_kernel(SDPBackend.MATH):  # fused attention has no forward derivative
        return jvp(u, at, along)[:2]


def solve(v: Field, x: Tensor, t: Tensor, r: Tensor, steps: int) -> Tensor:
    """The mean of the velocity `v` along its own flow from t to r, by the midpoint rule."""
    h, total = (r - t) / steps, torch.zeros_like(x)
    for step in range(steps):
        now, here = t + step * h, x + per_row(h, x) * total
        halfway = here + per_row(h / 2, x) * v(here, now, now)
        total = total + v(halfway, now + h / 2, now + h / 2)
    return total / steps


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """(B,) as (B, 1, …), to multiply `like`."""
    return values.view(-1, *[1] * (like.ndim - 1))
