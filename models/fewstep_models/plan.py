"""Turns a grid of times into network evaluations.

Every solver and sampler is a series of one update, in which `previous` is the last evaluation's input:

    x ← keep·x + recall·previous + move·u(x, t, r)
"""

import math
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep_models.errors import InvalidRequestError
from fewstep_models.grid import TOLERANCE, Times
from fewstep_models.spec import Solver, Spec


class Evaluation(NamedTuple):
    t: float
    r: float
    move: float
    keep: float = 1.0
    recall: float = 0.0


class Plan(NamedTuple):
    times: Times
    solver: Solver
    gamma: float
    evaluations: NDArray[np.float32]  # (evaluations, 5), each row an `Evaluation`

    @property
    def steps(self) -> int:
        return len(self.times) - 1

    def fresh_noise(self, step: int) -> float:
        """The deviation of the noise that is added at the end of `step`, counted from 1."""
        return self.gamma * (1 - self.times[step])

    def step_ended_by(self, evaluation: int) -> int | None:
        """The step, counted from 1, that this evaluation completes; None in the middle of one."""
        step, rest = divmod(evaluation + 1, len(self.evaluations) // self.steps)
        return None if rest else step


ONE_PASS = Plan((0, 1), "euler", 0, np.zeros((1, 5), np.float32))  # for work that is not sampling


@lru_cache(maxsize=256)
def make_plan(spec: Spec, times: Times, solver: Solver | None = None, gamma: float | None = None) -> Plan:
    solver = _check_solver(spec, solver)
    gamma = _check_gamma(spec, gamma)
    evaluations: list[Evaluation] = []
    for t, s in pairwise(times):
        if spec.rule == "velocity":
            evaluations += SOLVERS[solver](t, s)
        elif spec.rule == "grid":
            evaluations += shortcut(t, s, finest=1 / max(spec.step_counts))
        else:
            evaluations += jump(t, s, gamma)
    return Plan(times, solver, gamma, np.array(evaluations, np.float32))


def euler(t: float, s: float) -> list[Evaluation]:
    return [Evaluation(t, t, move=s - t)]


def midpoint(t: float, s: float) -> list[Evaluation]:
    middle = (t + s) / 2
    return [*euler(t, middle), Evaluation(middle, middle, move=s - t, keep=0, recall=1)]


def heun(t: float, s: float) -> list[Evaluation]:
    # The mean of the start and of two Euler steps from it is x + (s − t)·(k₁ + k₂)/2.
    return [*euler(t, s), Evaluation(s, s, move=(s - t) / 2, keep=0.5, recall=0.5)]


SOLVERS = {"euler": euler, "midpoint": midpoint, "heun": heun}


def shortcut(t: float, s: float, finest: float) -> list[Evaluation]:
    """The finest rung is served by the plain velocity (Frans et al., 2025)."""
    return euler(t, s) if s - t < finest + TOLERANCE else [Evaluation(t, s, move=s - t)]


def jump(t: float, s: float, gamma: float) -> list[Evaluation]:
    """γ-sampling (Kim et al., 2024): jump past s, and shrink, to leave room for fresh noise."""
    scale = s + math.sqrt(1 - gamma**2) * (1 - s) if gamma else 1.0
    r = s / scale
    return [Evaluation(t, r, move=scale * (r - t), keep=scale)]


def _check_solver(spec: Spec, solver: Solver | None) -> Solver:
    if solver not in (None, "euler") and spec.rule != "velocity":
        raise InvalidRequestError(
            "solver", f"{solver} is for velocity models; a {spec.method} model jumps, so leave solver out"
        )
    return solver or spec.default_solver


def _check_gamma(spec: Spec, gamma: float | None) -> float:
    default = 1.0 if spec.rule == "consistency" else 0.0
    if gamma is None or gamma == default:
        return default
    if spec.rule != "flow-map":
        raise InvalidRequestError(
            "gamma", f"a {spec.method} model takes only gamma={default:g}, not {gamma:g}"
        )
    if not 0 <= gamma <= 1:
        raise InvalidRequestError("gamma", f"gamma must lie between 0 and 1, not {gamma:g}")
    return gamma
