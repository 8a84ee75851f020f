"""Checks a comparison against its models, and fills in its defaults. No 422 comes later."""

import base64
import io
import math
from typing import Any, NamedTuple

import numpy as np

from fewstep.compare.request import MAX_ARMS, MAX_DATA, CompareRequest
from fewstep.pool.handle import EngineHandle
from fewstep.sampling.catalog import Models, find
from fewstep.sampling.prepare import Order, class_indices, floats, largest_n, prepare
from fewstep.sampling.request import FLOAT32_MAX, SampleRequest
from fewstep.settings import Settings
from fewstep_models.errors import InvalidRequestError
from fewstep_models.grid import time_grid
from fewstep_models.quality.known import Real, known_data
from fewstep_models.spec import Shape, Spec
from fewstep_pictures import can_draw

DEFAULT_STEPS = (1, 2, 4)
MANY_STEPS = 128
SMALL_SIDE, SMALL_FEATURE_SIDE, FEATURE_SIDE = 64, 56, 224
MIN_DATA = 8


class Arm(NamedTuple):
    model: str
    steps: int


class Study:
    def __init__(
        self, request: CompareRequest, served: Models, engine: EngineHandle, settings: Settings
    ) -> None:
        self.request, self._engine, self._settings = request, engine, settings
        self.models = {name: find(served, name, "models") for name in request.models}
        self.specs = {name: model.spec for name, model in self.models.items()}
        self.seed = request.seed or 0
        self.arms = [Arm(m, s) for m in self.specs for s in sorted(set(request.steps or DEFAULT_STEPS))]
        if len(self.arms) > MAX_ARMS:
            raise InvalidRequestError("steps", f"models × steps is {len(self.arms)}; the most is {MAX_ARMS}")
        self.gaps = {arm: gap for arm in self.arms if (gap := _gap(self.specs[arm.model], arm.steps))}
        self.running = [arm for arm in self.arms if arm not in self.gaps]

        self.shape = self._common_shape()  # of a decoded sample
        spec = self.specs[request.models[0]]
        self.is_picture = len(self.shape) == 3 and can_draw(self.shape)
        self.n = request.n or (1000 if len(spec.shape) == 3 else 2000)
        self.subset = min(self.n, request.subset or (32 if len(spec.shape) == 3 else 2000))
        self.chunk = largest_n(math.prod(self.shape), settings)
        self._check_memory(spec)
        # Names are looked up in the first model that has classes, and the others get the same indices.
        classed = next((one for one in self.specs.values() if one.labels), spec)
        self._labels = None if request.label is None else class_indices(request.label, classed)
        for name in self.specs:
            self._try(name)
        self.real = (
            known_data(list(self.specs.values()), self._labels) if request.data is None else self._given()
        )
        is_small = self.is_picture and max(self.shape[1:]) <= SMALL_SIDE
        self.feature_side = settings.feature_side or (SMALL_FEATURE_SIDE if is_small else FEATURE_SIDE)

    def order(self, model: str, n: int = 1, offset: int = 0, **fields: Any) -> Order:
        """A request for samples, with this study's noise, labels and settings. Its times must be given."""
        request, labels = self.request, self._labels if self.specs[model].labels else None
        shared = {
            "n": n,
            "offset": offset,
            "seed": self.seed,
            "label": None if labels is None else labels.take(range(offset, offset + n), mode="wrap").tolist(),
            "condition": request.condition,
            "guidance": request.guidance,
            "solver": request.solver if self.specs[model].rule == "velocity" else None,
            "timeout": FLOAT32_MAX,
        }
        asked = SampleRequest.model_construct(None, model=model, **shared | fields)
        return prepare(asked, self.models[model], self._settings, self._engine.decoded_shape)

    def many_steps(self, model: str) -> int:
        """The steps of a model's reference run. A consistency model follows no path, but makes one jump."""
        spec = self.specs[model]
        counts = [count for count in spec.step_counts if count <= MANY_STEPS] or spec.step_counts[:1]
        return 1 if spec.rule == "consistency" else max(counts, default=MANY_STEPS)

    def _common_shape(self) -> Shape:
        (first, model), *others = self.models.items()
        shape = self._engine.decoded_shape(model)
        for name, other in others:
            for mine, its in [
                (model.spec.shape, other.spec.shape),
                (shape, self._engine.decoded_shape(other)),
            ]:
                if mine != its:
                    raise InvalidRequestError(
                        "models",
                        f"{first} has shape {mine} and {name} has shape {its}, so they cannot share noise "
                        "or data; compare models of one shape",
                    )
        if len(counts := {len(one.labels) for one in self.specs.values() if one.labels}) > 1:
            raise InvalidRequestError(
                "models", f"these models have {sorted(counts)} classes, so they cannot share labels"
            )
        return shape

    def _check_memory(self, spec: Spec) -> None:
        """Pictures are reduced to features as they come; other samples are kept."""
        paths = largest_n(spec.size * (2 + max(map(self.many_steps, self.specs))), self._settings)
        kept = self._settings.max_values // (spec.size * max(1, len(self.running)))
        if self.request.subset is None:
            self.subset = min(self.subset, max(4, paths))
        if self.subset > min(paths, kept):
            raise InvalidRequestError("subset", f"for these arms, subset can be at most {min(paths, kept)}")
        if self.n > kept and not self.is_picture:
            raise InvalidRequestError("n", f"for these arms, n can be at most {kept}")

    def _try(self, model: str) -> None:
        """Its faults are those that any request to this model would have."""
        try:
            self.order(model, steps=self.many_steps(model))
        except InvalidRequestError as error:
            raise InvalidRequestError(error.param, f"{model}: {error}") from None
        for name, shape in self.specs[model].conditions.items():
            if np.shape((self.request.condition or {})[name]) != shape:
                raise InvalidRequestError("condition", f"the condition {name!r} must have shape {shape}")

    def _given(self) -> Real:
        given = self.request.data
        samples = _read_npy(given) if isinstance(given, str) else floats(given, "data", "data")
        if samples.shape[1:] != self.shape or not MIN_DATA <= len(samples) <= MAX_DATA:
            raise InvalidRequestError(
                "data",
                f"data must be {MIN_DATA} to {MAX_DATA} samples of shape {self.shape}, not {samples.shape}",
            )
        if self.is_picture and max(-samples.min(), samples.max()) > 1.001:
            raise InvalidRequestError(
                "data", f"pictures must lie in −1 … 1, and these span {samples.min():g} … {samples.max():g}"
            )
        return Real("the given data", samples)


def _gap(spec: Spec, steps: int) -> str | None:
    """Why the model does not take this many steps."""
    try:
        time_grid(spec, steps)
    except InvalidRequestError as error:
        return str(error)
    return None


def _read_npy(text: str) -> Any:
    """The header's shape is believed only as far as the bytes go."""
    try:
        file = io.BytesIO(content := base64.b64decode(text, validate=True))
        np.lib.format.read_magic(file)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        array = np.frombuffer(content, dtype, offset=file.tell()).reshape(
            shape, order="F" if fortran else "C"
        )
    except Exception:
        raise InvalidRequestError("data", "as text, data must be a whole .npy file in base64") from None
    if array.dtype.kind not in "fiu" or not (np.abs(array) <= np.float64(FLOAT32_MAX)).all():
        raise InvalidRequestError("data", "data must hold only numbers that are finite in float32")
    return array.astype(np.float32)
