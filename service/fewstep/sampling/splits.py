"""Live splits: one name that shares its callers out among several arms."""

import hashlib
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fewstep.revision import Revision
from fewstep.sampling.request import SampleRequest
from fewstep.settings import SplitArm
from fewstep_models.errors import FewstepError, InvalidRequestError
from fewstep_models.grid import time_grid
from fewstep_models.plan import make_plan
from fewstep_models.spec import Spec

# What an arm may set, and the fields of a request that then cannot be given.
SET_BY_ARMS = {"steps": ("steps", "d", "t", "r", "times"), "solver": ("solver",), "guidance": ("guidance",)}


class Split:
    def __init__(self, name: str, arms: Sequence[SplitArm], models: Mapping[str, Revision]) -> None:
        self.name = name
        uses = Counter(arm.model for arm in arms)
        self.arms = {
            arm.name or (f"{arm.model}@{arm.steps}" if uses[arm.model] > 1 and arm.steps else arm.model): arm
            for arm in arms
        }
        if len(self.arms) < len(arms):
            raise FewstepError(f"the split {name!r}: two arms have one name; give each a `name`")
        self.check(models)
        self._fixed = [
            field
            for setting, fields in SET_BY_ARMS.items()
            if any(getattr(arm, setting) is not None for arm in arms)
            for field in fields
        ]

    def choose(self, user: str | None) -> str:
        """An arm, by rendezvous hashing: if one arm's share changes, users move only to or from it."""

        def luck(arm: str) -> float:
            if user is None:
                return 1 - random.random()
            key = "\0".join([self.name, arm, user]).encode(errors="surrogatepass")
            return (int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()) + 1) / 2**64

        shares = {name: arm.share for name, arm in self.arms.items() if arm.share}
        return max(shares, key=lambda arm: math.log(luck(arm)) / shares[arm])

    def direct(self, request: SampleRequest, arm: str) -> SampleRequest:
        """The request as that arm makes it."""
        for field in self._fixed:
            if getattr(request, field) is not None:
                raise InvalidRequestError(
                    field, f"the arms of the split {self.name} set this; leave {field} out, or name a model"
                )
        settings: dict[str, Any] = self.arms[arm].model_dump(
            include={"model", *SET_BY_ARMS}, exclude_none=True
        )
        return request.model_copy(update=settings)

    def check(self, models: Mapping[str, Revision]) -> None:
        try:
            self._check(models)
        except FewstepError as error:
            raise FewstepError(f"the split {self.name!r}: {error}") from None

    def _check(self, models: Mapping[str, Revision]) -> None:
        if self.name in models:
            raise FewstepError("a model has that name too")
        if not all(name and name.isprintable() for name in (self.name, *self.arms)):
            raise FewstepError("its name, and its arms', must be printable text")
        if not any(arm.share for arm in self.arms.values()):
            raise FewstepError("it needs an arm with a share above 0")
        for arm in self.arms.values():
            if arm.model not in models:
                raise FewstepError(f"{arm.model!r} is not served; the models are {', '.join(models)}")
            spec = models[arm.model].spec
            make_plan(spec, time_grid(spec, arm.steps), arm.solver)
            if arm.guidance not in (None, 1) and spec.null_label is None:
                raise FewstepError(f"{arm.model} has no null label, and takes no guidance")
        if len({_interface(models[arm.model].spec) for arm in self.arms.values()}) > 1:
            raise FewstepError("its models must have the same shape, classes and conditions")


def _interface(spec: Spec) -> object:
    return (
        spec.shape,
        spec.labels,
        frozenset(spec.conditions.items()),
        bool(spec.decoder and spec.decoder.vae),
    )
