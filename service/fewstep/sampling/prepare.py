"""Checks a request against its model, and makes the engine's job of it. No 422 comes later."""

import math
import random
import re
import reprlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep.engine.messages import Floats, Job, new_id
from fewstep.errors import ApiError, choices
from fewstep.revision import Revision
from fewstep.sampling.request import FLOAT32_MAX, Format, SampleRequest
from fewstep.settings import Settings
from fewstep_models import noise
from fewstep_models.errors import InvalidRequestError
from fewstep_models.grid import time_grid
from fewstep_models.plan import Plan, make_plan
from fewstep_models.spec import Shape, Spec, class_key
from fewstep_pictures import can_draw

LATEST_START_FROM_NOISE = 0.02
DEFAULT_TIMEOUT = 300.0
REQUEST_BYTES, EVALUATION_BYTES = 2**15, 2**8
JSON_BYTES, BINARY_BYTES = 28, 12  # for each number: its float32, and its text or copy twice

_seeds = random.SystemRandom()


class Order(NamedTuple):
    """A request with every default filled in."""

    job: Job
    model: Revision
    labels: NDArray[np.int64] | None  # as the reply gives them
    guidance: float
    decode: bool
    shape: Shape  # of a sample in the reply
    trajectory: bool
    stream: bool
    format: Format
    timeout: float
    values: int  # numbers in its reply
    size: int  # bytes that the server holds for it, at most
    arm: str | None = None  # of the split that was asked for


def prepare(
    request: SampleRequest, model: Revision, settings: Settings, decoded_shape: Callable[[Revision], Shape]
) -> Order:
    spec = model.spec
    times = time_grid(spec, request.steps, request.d, request.t, request.r, request.times)
    plan = make_plan(spec, times, request.solver, request.gamma)
    listed = request.label if request.x is None else request.x
    n = request.n or (len(listed) if isinstance(listed, (list, np.ndarray)) else 1)
    decode = spec.decoder is not None and (times[-1] == 1 if request.decode is None else request.decode)
    shape = decoded_shape(model) if decode else spec.shape
    _check_format(request, shape)

    every_step = bool(request.trajectory or request.stream)
    values = math.prod(shape) + spec.size * len(times) * every_step
    _check_size(n, values, settings)
    x = _start(request, spec, plan)
    if x is not None and len(x) != n:
        raise InvalidRequestError("n", f"n is {n}, but x has {len(x)} rows; leave n out")

    seed = _seeds.getrandbits(53) if request.seed is None else request.seed
    offset = request.offset or 0
    labels = _labels(request.label, spec, n, seed, offset)
    guidance = _guidance(request.guidance, spec)
    conditions = _conditions(request.condition or {}, spec, n)
    job = Job(new_id(), model.lane, plan, n, seed, offset, x, labels, conditions, guidance, every_step)
    # The inputs, the engine's two states and the front's one; then the samples, and the reply made of them.
    working = 4 * (4 * n * spec.size + sum(condition.size for condition in conditions))
    reply = n * values * (JSON_BYTES if request.format in (None, "json") else BINARY_BYTES)
    if guidance == 0 and spec.guided_channels in (None, spec.shape[0]):  # the label's branch has no weight
        job = job._replace(labels=np.full(n, spec.null_label), guidance=1.0)
    return Order(
        job=job,
        model=model,
        labels=labels,
        guidance=guidance,
        decode=decode,
        shape=shape,
        trajectory=bool(request.trajectory),
        stream=bool(request.stream),
        format=request.format or "json",
        timeout=DEFAULT_TIMEOUT if request.timeout is None else request.timeout,
        values=n * values,
        size=REQUEST_BYTES + EVALUATION_BYTES * len(plan.evaluations) + working + reply,
    )


def with_arrays(request: SampleRequest) -> SampleRequest:
    """For a request that is prepared several times: its lists of numbers, converted once."""
    x = None if request.x is None else floats(request.x, "x", "x")
    given = (request.condition or {}).items()
    condition = {name: floats(one, "condition", f"the condition {name!r:.60}") for name, one in given}
    return request.model_copy(update={"x": x, "condition": condition})


def largest_n(values_per_sample: int, settings: Settings) -> int:
    return min(settings.max_n, settings.max_values // values_per_sample)


def _check_size(n: int, values_per_sample: int, settings: Settings) -> None:
    if n > (largest := largest_n(values_per_sample, settings)):
        remedy = f"ask for at most {largest}, and use offset for the rest" if largest else "take fewer steps"
        raise ApiError(
            422,
            "too_many_samples",
            f"a reply holds at most {settings.max_n} samples and {settings.max_values} numbers, "
            f"and each of these samples has {values_per_sample}; {remedy}",
            param="n",
            headers={"x-fewstep-max-n": str(largest)},
        )


def _check_format(request: SampleRequest, shape: Shape) -> None:
    if request.stream and request.format not in (None, "json"):
        raise InvalidRequestError("format", "a stream's events are JSON; leave out format, or stream")
    if request.trajectory and request.format in ("npy", "png"):
        raise InvalidRequestError(
            "format", f'{request.format} has no room for a trajectory; use "npz" or "json"'
        )
    if request.format == "png" and not can_draw(shape):
        raise InvalidRequestError(
            "format",
            f'png shows 2-D points, or images of 1 or 3 channels, not shape {shape}; use "npz" or "json"',
        )


def _start(request: SampleRequest, spec: Spec, plan: Plan) -> Floats | None:
    if request.x is None:
        if plan.times[0] > LATEST_START_FROM_NOISE:
            raise InvalidRequestError(
                "x", f"at t={plan.times[0]:g} the state is no longer noise; send it as x, or start at t=0"
            )
        return None
    x = floats(request.x, "x", "x")
    if x.shape[1:] != spec.shape:
        sides = ", ".join(map(str, spec.shape))
        raise InvalidRequestError("x", f"x must have shape (n, {sides}), one row per sample, not {x.shape}")
    return x


def _conditions(given: dict[str, Any], spec: Spec, n: int) -> tuple[Floats, ...]:
    for name in given.keys() - spec.conditions.keys():
        if not spec.conditions:
            raise InvalidRequestError("condition", "this model takes no condition; leave it out")
        raise InvalidRequestError("condition", f"there is no condition {choices(name, spec.conditions)}")
    arrays = []
    for name, shape in spec.conditions.items():
        if name not in given:
            raise InvalidRequestError(
                "condition", f"this model needs the condition {name!r}, of shape {shape}"
            )
        array = floats(given[name], "condition", f"the condition {name!r}")
        if array.shape not in (shape, (n, *shape)):
            raise InvalidRequestError(
                "condition",
                f"the condition {name!r} must have shape {shape} if it is shared, or {(n, *shape)} "
                f"for one per sample with n={n}, not {array.shape}",
            )
        arrays.append(array.reshape(-1, *shape))
    return tuple(arrays)


def floats(nested: Any, param: str, name: str) -> Floats:
    if isinstance(nested, np.ndarray):  # the server's own
        return nested
    # As objects first: NumPy would read "1" or true as a number, and size an array by its longest string.
    items = np.array(nested, object)
    if items.ndim > 32 or not set(map(type, items.flat)) <= {int, float}:
        raise InvalidRequestError(param, f"{name} must be nested lists of numbers, with rows of equal length")
    try:
        values = items.astype(np.float64)
    except OverflowError:
        values = np.array(np.inf)
    if not (np.abs(values) <= FLOAT32_MAX).all():
        raise InvalidRequestError(param, f"{name} must hold only numbers that are finite in float32")
    return values.astype(np.float32)


def _guidance(guidance: float | None, spec: Spec) -> float:
    if guidance not in (None, 1) and spec.null_label is None:
        raise InvalidRequestError("guidance", "this model has no null label, so only guidance=1 is valid")
    return 1.0 if guidance is None else guidance


def _labels(
    label: int | str | list[int | str] | None, spec: Spec, n: int, seed: int, offset: int
) -> NDArray[np.int64] | None:
    if label is None:
        if not spec.labels:
            return None
        return noise.labels(seed, np.arange(offset, offset + n, dtype=np.uint64), len(spec.labels))
    labels = class_indices(label, spec)
    if not isinstance(label, list):
        return labels.repeat(n)
    if len(label) != n or not label:
        raise InvalidRequestError(
            "label", f"a list needs one label for each of the {n or 1} samples, and this has {len(label)}"
        )
    return labels


def class_indices(label: int | str | list[int | str], spec: Spec) -> NDArray[np.int64]:
    if not spec.labels:
        raise InvalidRequestError("label", "this model has no classes; leave label out")
    return np.array(
        [_class_index(one, spec) for one in (label if isinstance(label, list) else [label])], np.int64
    )


def _class_index(label: int | str, spec: Spec) -> int:
    if isinstance(label, int):
        if not 0 <= label < len(spec.labels):
            raise InvalidRequestError(
                "label", f"a class index must lie in 0 … {len(spec.labels) - 1}, not {reprlib.repr(label)}"
            )
        return label
    indices = _classes_by_name(spec).get(class_key(label))
    if not indices and re.fullmatch(r"[0-9]{1,9}", label):
        return _class_index(int(label), spec)
    if not indices:
        raise InvalidRequestError(
            "label", f"there is no class {choices(label, map(_first_name, spec.labels))}"
        )
    if len(indices) > 1:
        raise InvalidRequestError("label", f"the classes {indices} are all named {label!r}; give the index")
    return indices[0]


@lru_cache(maxsize=256)
def _classes_by_name(spec: Spec) -> dict[str, list[int]]:
    """A name such as "tabby, tabby cat" also answers to each part, unless a class has a better claim."""
    classes: dict[str, list[int]] = {}
    for aliases in (lambda name: name.split(","), lambda name: [_first_name(name)], lambda name: [name]):
        claims: dict[str, list[int]] = {}
        for index, name in enumerate(spec.labels):
            for alias in set(map(class_key, aliases(name))):
                claims.setdefault(alias, []).append(index)
        classes |= claims
    return classes


def _first_name(name: str) -> str:
    return name.partition(",")[0]
