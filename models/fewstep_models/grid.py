"""The four ways to ask for steps, each turned into a grid of times that the model accepts."""

from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise

from fewstep_models.errors import InvalidRequestError
from fewstep_models.spec import Spec

MAX_STEPS = 4096
TOLERANCE = 1e-6  # lets 1/3 pass when it is written as a float32

Times = tuple[float, ...]


def time_grid(
    spec: Spec,
    steps: int | None = None,
    d: float | str | None = None,
    t: float | None = None,
    r: float | None = None,
    times: Sequence[float] | None = None,
) -> Times:
    refuse_reversed(t, r)
    ways = {"steps": steps, "d": d, "r" if t is None else "t": r if t is None else t, "times": times}
    given = [name for name, value in ways.items() if value is not None]
    if len(given) > 1:
        raise InvalidRequestError(
            given[1], f"give only one of steps, d, (t, r) and times; this request has {' and '.join(given)}"
        )
    if times is not None:
        return _own_grid(spec, tuple(times), "times")
    if t is not None or r is not None:
        return _jump(spec, 0.0 if t is None else t, 1.0 if r is None else r)
    if d is not None:
        return _equal_steps(spec, _inverse(d), "d")
    return _equal_steps(spec, spec.default_steps if steps is None else steps, "steps")


def refuse_reversed(t: object, r: object) -> None:
    """Explains a pair on the MeanFlow paper's clock. It takes unchecked values, as it comes first."""
    if isinstance(t, int | float) and isinstance(r, int | float) and 0 <= r < t <= 1:
        raise InvalidRequestError(
            "r",
            "r must be later than t: time runs from 0 (noise) to 1 (data) here, the other way from the "
            f"MeanFlow paper. For its t={t:.8g}, r={r:.8g}, send t={1 - t:.8g}, r={1 - r:.8g}",
        )


def _inverse(d: float | str) -> int:
    try:
        numerator, slash, denominator = str(d).partition("/")
        inverse = (float(denominator) if slash else 1) / float(numerator)
    except (ValueError, ZeroDivisionError):
        inverse = 0
    if not 1 <= inverse <= MAX_STEPS:
        raise InvalidRequestError(
            "d", f'd must be a step size from 1/{MAX_STEPS} to 1, such as 0.25 or "1/4", not {d!r:.40}'
        )
    if abs(inverse / round(inverse) - 1) > TOLERANCE:
        raise InvalidRequestError(
            "d", f'1/d must be whole, and is {inverse:.8g}; the nearest that works is d="1/{round(inverse)}"'
        )
    return round(inverse)


@lru_cache(maxsize=256)
def _equal_steps(spec: Spec, steps: int, param: str) -> Times:
    if not 1 <= steps <= MAX_STEPS and not (spec.step_counts and steps >= 1):
        raise InvalidRequestError(param, f"steps must lie in 1 … {MAX_STEPS}, not {steps}")
    if spec.step_counts and steps not in spec.step_counts:
        gap = min(abs(count - steps) for count in spec.step_counts)
        form = "steps={}" if param == "steps" else 'd="1/{}"'
        nearest = " or ".join(form.format(count) for count in spec.step_counts if abs(count - steps) == gap)
        raise InvalidRequestError(
            param,
            f"this {spec.method} model was trained for {', '.join(map(str, spec.step_counts))} steps, "
            f"not {steps}; the nearest that works is {nearest}",
        )
    return tuple(i / steps for i in range(steps + 1))


def _jump(spec: Spec, t: float, r: float) -> Times:
    for name, time in [("t", t), ("r", r)]:
        if not 0 <= time <= 1:
            raise InvalidRequestError(name, f"{name} must lie between 0 (noise) and 1 (data), not {time:g}")
    if t == r:
        raise InvalidRequestError(
            "r", f"r must be later than t, and both are {t:g}; t=0, r=1 goes from noise to data"
        )
    return _own_grid(spec, (t, r), "r")


def _own_grid(spec: Spec, times: Times, param: str) -> Times:
    if not 2 <= len(times) <= MAX_STEPS + 1:
        raise InvalidRequestError(
            param, f"times needs 2 … {MAX_STEPS + 1} points, such as [0, 0.5, 1], not {len(times)}"
        )
    for t, r in pairwise(times):
        if not 0 <= t < r <= 1:
            raise InvalidRequestError(
                param,
                f"times must increase within 0 (noise) … 1 (data), as [0, 0.5, 1] does, "
                f"but {t:g} is followed by {r:g}",
            )
    if spec.rule != "grid":
        return tuple(map(float, times))
    jumps = [_trained_jump(spec, t, r, param) for t, r in pairwise(times)]
    return (jumps[0][0], *(r for _, r in jumps))


def _trained_jump(spec: Spec, t: float, r: float, param: str) -> tuple[float, float]:
    """The jump on the model's grid that (t, r) means; if there is none, an error that names the nearest."""
    starts = {count: min(round(t * count), count - 1) for count in spec.step_counts}
    jumps = [(start / count, (start + 1) / count) for count, start in starts.items()]
    start, end = min(jumps, key=lambda jump: abs(jump[0] - t) + abs(jump[1] - r))
    if abs(start - t) + abs(end - r) > TOLERANCE:
        sizes = ", ".join(str(Fraction(1, count)) for count in spec.step_counts)
        raise InvalidRequestError(
            param,
            f"this {spec.method} model was trained for steps of d = {sizes}, each from a multiple of d, "
            f"and not from {t:.8g} to {r:.8g}; the nearest that works is t={start:.8g}, r={end:.8g}",
        )
    return start, end
