"""The script that each rival server wraps: a plain sampling loop, for requests of one sample.

It is given every help that does not change its nature: batches, vectorised noise and quick JSON.
"""

import os
import random
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import torch
from torch import Tensor

from fewstep.engine import cache
from fewstep_models import noise
from fewstep_models.checkpoint import Checkpoint

Request = dict[str, Any]  # steps, and perhaps a seed
Advance = Callable[[Tensor, float, float, Tensor], Tensor]  # x, t, r, label → x at r


class Settings(NamedTuple):
    checkpoint: str
    port: int
    workers: int
    threads: int  # of each worker
    batch: int
    compiled: str | None  # fewstep's compiled step, to run in place of the eager network


SETTINGS = Settings(**orjson.loads(os.environ["PEER"]))  # the environment reaches spawned workers too


class Sampler:
    def __init__(self) -> None:
        torch.set_num_threads(SETTINGS.threads)
        checkpoint = Checkpoint.open(SETTINGS.checkpoint)
        self._spec = checkpoint.spec
        self._advance = compiled(Path(SETTINGS.compiled)) if SETTINGS.compiled else eager(checkpoint)

    def __call__(self, requests: list[Request]) -> list[bytes]:
        """Each request's reply, as JSON. Those of one step count share a batch."""
        replies = [b""] * len(requests)
        order = sorted(range(len(requests)), key=lambda index: requests[index]["steps"])
        for steps, indices in groupby(order, key=lambda index: requests[index]["steps"]):
            seeds = {index: requests[index].get("seed", random.getrandbits(53)) for index in indices}
            samples = self._sample(list(seeds.values()), steps)
            for (index, seed), sample in zip(seeds.items(), samples, strict=True):
                reply = {"seed": seed, "samples": sample[None]}
                replies[index] = orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY)
        return replies

    @torch.inference_mode()
    def _sample(self, seeds: list[int], steps: int) -> np.ndarray:
        spec, first = self._spec, np.zeros(len(seeds), np.uint64)
        x = torch.from_numpy(noise.normal(seeds, first, 0, spec.size)).reshape(-1, *spec.shape)
        label = torch.from_numpy(noise.labels(seeds, first, len(spec.labels)) if spec.labels else first)
        for step in range(steps):
            x = self._advance(x, step / steps, (step + 1) / steps, label.long())
        return (x.clamp(-1, 1) if spec.decoder else x).contiguous().numpy()


def eager(checkpoint: Checkpoint) -> Advance:
    network = checkpoint.load()

    def advance(x: Tensor, t: float, r: float, label: Tensor) -> Tensor:
        return x + (r - t) * network(x, torch.full(label.shape, t), torch.full(label.shape, r), label, {})

    return advance


def compiled(package: Path) -> Advance:
    step = cache.load(package, torch.device("cpu"))

    def advance(x: Tensor, t: float, r: float, label: Tensor) -> Tensor:
        controls = torch.tensor([[t, r, r - t, 1, 0, 0]] * len(x))
        return step(torch.stack([x, x], dim=1), controls, torch.stack([label, 0 * label], dim=1))[:, 0]

    return advance
