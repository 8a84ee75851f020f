"""What each method teaches: for a batch of pairs, the u that the student should give at some (x, t, r).

The path is x_t = (1 − t)·noise + t·data, whose velocity is data − noise. No gradient flows through a target.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from fewstep_models.training.fields import Field, Fields, derivative, per_row, solve
from fewstep_models.training.pairs import Pairs

RUNGS = (1, 2, 4, 8, 16, 32, 64, 128)  # a Shortcut model's step counts
WARM_UP = 0.1  # the share of training over which a derivative's weight rises from 0 to 1
# The weight of jumps that are built on the student's own velocity. At 1 they outweigh its noisy target, and
# bend the velocity that they rest on.
SELF_TAUGHT = 1 / 3


class Target(NamedTuple):
    x: Tensor  # (B, *shape)
    t: Tensor  # (B,)
    r: Tensor  # (B,)
    u: Tensor  # (B, *shape)
    random: bool = False  # whether `u` is right only on average, given x
    weight: float = 1.0


Teaching = Callable[[Fields, Pairs], Target]


def pair_velocity(_: Fields, pairs: Pairs) -> Target:
    """Flow matching (Lipman et al., 2023)."""
    t = uniform(pairs)
    return Target(on_path(pairs, t), t, t, pairs.data - pairs.noise, random=True)


def first_velocity(_: Fields, pairs: Pairs) -> Target:
    """Reflow (Liu et al., 2023) at t = 0, where one step starts, and where the noise determines its pair."""
    t = 0 * uniform(pairs)
    return Target(pairs.noise, t, t, pairs.data - pairs.noise)


def teacher_velocity(fields: Fields, pairs: Pairs) -> Target:
    t = uniform(pairs)
    x = on_path(pairs, t)
    return Target(x, t, t, fields.teacher(x, t, t))


def shortcut(fields: Fields, pairs: Pairs) -> Target:
    """Frans et al. (2025): one jump equals two of half its length. Long jumps, the hardest, come most."""
    counts = pairs.noise.new_tensor(RUNGS[:-1])
    count = counts[torch.multinomial(counts.rsqrt(), pairs.count, replacement=True)]
    t = (uniform(pairs) * count).floor() / count
    x = on_path(pairs, t)
    length = torch.where(count < RUNGS[-2], 0.5 / count, 0)  # the finest rung is the velocity itself
    u = two_steps(lambda x, t, _: fields.average(x, t, t + length), x, t, count)
    return Target(x, t, t + 1 / count, u, weight=SELF_TAUGHT)


def progressive(steps: int, halving: bool, fields: Fields, pairs: Pairs) -> Target:
    """Salimans and Ho (2022): one of `steps` steps equals two of the last round's, or of a solver's."""
    count = torch.full_like(uniform(pairs), steps)
    t = (uniform(pairs) * count).floor() / count
    x, r = on_path(pairs, t), t + 1 / count
    u = two_steps(fields.teacher, x, t, count) if halving else solve(fields.teacher, x, t, r, steps=2)
    return Target(x, t, r, u)


def meanflow(fields: Fields, pairs: Pairs) -> Target:
    """Geng et al. (2025). v is the student's own mean of data − noise, which lacks one pair's variance."""
    return eulerian(fields.average, fields, pairs, *towards_data(pairs))._replace(weight=SELF_TAUGHT)


def eulerian_distillation(fields: Fields, pairs: Pairs) -> Target:
    """Sabour et al. (2025), EMD."""
    return eulerian(fields.teacher, fields, pairs, *towards_data(pairs))


def even_eulerian_distillation(fields: Fields, pairs: Pairs) -> Target:
    """EMD on any jump alike, which is steadier. It needs LMD beside it, to teach the longest jumps."""
    one, other = uniform(pairs), uniform(pairs)
    return eulerian(fields.teacher, fields, pairs, one.minimum(other), one.maximum(other))


def lagrangian_distillation(fields: Fields, pairs: Pairs) -> Target:
    """Sabour et al. (2025), LMD: ∂ᵣψ = v(ψ, r), so u = v(ψ, r) − (r − t)·∂ᵣu."""
    early, late = towards_data(pairs)
    t, r = 1 - late, 1 - early  # mirrored, as this identity carries knowledge along r from t = 0
    x = on_path(pairs, t)
    u, du_dr = derivative(lambda r: fields.student(x, t, r), (r,), (torch.ones_like(r),))
    length = per_row(r - t, x)
    return Target(x, t, r, fields.teacher(x + length * u, r, r) - warmth(fields) * length * du_dr)


def trajectory(fields: Fields, pairs: Pairs) -> Target:
    """CTM (Kim et al., 2024): the teacher's solver goes from t to m, and the moving average on to r."""
    t, r = towards_data(pairs)
    share = 0.05 + 0.45 * uniform(pairs)  # of the way, that the teacher goes
    x, m = on_path(pairs, t), t + share * (r - t)
    first = solve(fields.teacher, x, t, m, steps=2)
    second = fields.average(x + per_row(m - t, x) * first, m, r)
    return Target(x, t, r, second.lerp(first, per_row(share, x)))


def continuous_consistency(distilled: bool, fields: Fields, pairs: Pairs) -> Target:
    """sCM (Lu and Song, 2025): the Eulerian identity with r = 1."""
    t = before_data(pairs)
    v: Field = fields.teacher if distilled else lambda *_: pairs.data - pairs.noise
    return eulerian(v, fields, pairs, t, torch.ones_like(t))._replace(random=not distilled)


def discrete_consistency(distilled: bool, fields: Fields, pairs: Pairs) -> Target:
    """Song et al. (2023): neighbouring points of a path jump to one place. They draw closer over training."""
    t = before_data(pairs)
    x, r = on_path(pairs, t), torch.ones_like(t)
    m = (t + 1 / (8 * 8**fields.progress)).clamp(max=1)
    first = solve(fields.teacher, x, t, m, steps=1) if distilled else pairs.data - pairs.noise
    second = fields.student(x + per_row(m - t, x) * first, m, r)
    return Target(x, t, r, second.lerp(first, per_row((m - t) / (1 - t), x)), random=not distilled)


def eulerian(velocity: Field, fields: Fields, pairs: Pairs, t: Tensor, r: Tensor) -> Target:
    """u = v + (r − t)·du/dt, where du/dt = ∂ₜu + v·∂ₓu at fixed r is one JVP."""
    x = on_path(pairs, t)
    v = velocity(x, t, t)
    _, du_dt = derivative(lambda x, t: fields.student(x, t, r), (x, t), (v, torch.ones_like(t)))
    return Target(x, t, r, v + warmth(fields) * per_row(r - t, x) * du_dt)


def two_steps(u: Field, x: Tensor, t: Tensor, count: Tensor) -> Tensor:
    """The mean of u over two steps of 1/(2·count)."""
    half = 0.5 / count
    first = u(x, t, t + half)
    return (first + u(x + per_row(half, x) * first, t + half, t + 2 * half)) / 2


def towards_data(pairs: Pairs) -> tuple[Tensor, Tensor]:
    """Times t ≤ r. Most jumps end at 1, since one step is learned from the shorter jumps that end there."""
    r = (2.5 * uniform(pairs)).clamp(max=1)
    return r * before_data(pairs), r


def before_data(pairs: Pairs) -> Tensor:
    """Times below 1. They must be even: where early times weigh more, a target made of du/dt is unstable."""
    return 0.999 * uniform(pairs)


def warmth(fields: Fields) -> Tensor:
    return (fields.progress / WARM_UP).clamp(max=1)


def on_path(pairs: Pairs, t: Tensor) -> Tensor:
    return pairs.noise.lerp(pairs.data, per_row(t, pairs.noise))


def uniform(pairs: Pairs) -> Tensor:
    return pairs.noise.new_empty(pairs.count).uniform_()
