"""A job as the front sees it: the states that have come back, and a way to wait for more."""

import asyncio
import math
import time

import numpy as np

from fewstep.engine.messages import Floats, Job
from fewstep.errors import ApiError
from fewstep_models.spec import Shape


class Ticket:
    def __init__(self, job: Job, shape: Shape) -> None:
        self.job = job
        self.steps = job.plan.steps
        points = self.steps + 1 if job.every_step else 1  # of the grid; the last alone, unless all are wanted
        self.states: Floats = np.empty((points, job.n, *shape), np.float32)
        self.rows_left = job.rows
        self.sample_bytes = 4 * math.prod(shape)
        self.parts: list[int] = []  # their jobs' ids
        self._bytes = self.states.data.cast("B")
        self._missing = [job.n] * points  # samples
        self._submitted = self._ended = time.monotonic()
        self._began = math.inf  # its first forward pass
        self._error: ApiError | None = None
        self._waiter: asyncio.Future[None] | None = None

    @property
    def finished(self) -> bool:
        return not self._missing[-1]

    @property
    def timing(self) -> dict[str, float]:
        return {"queue": self._began - self._submitted, "compute": self._ended - self._began}

    async def reach(self, step: int) -> Floats:
        """The state (n, *shape) after `step` steps."""
        point = step if self.job.every_step else 0
        while self._missing[point]:
            if self._error:
                raise self._error
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        return self.states[point]

    def count_pass(self, rows: int, began: float, ended: float) -> None:
        self.rows_left -= rows
        self._began, self._ended = min(self._began, began), max(self._ended, ended)

    def fill(self, point: int, start: int, values: bytes) -> int:
        """Takes states of the samples from `start` on, and returns how many there were."""
        at = (point * self.job.n + start) * self.sample_bytes
        self._bytes[at : at + len(values)] = values
        samples = len(values) // self.sample_bytes
        self._missing[point] -= samples
        if not self._missing[point]:
            self._wake()
        return samples

    def fail(self, error: ApiError) -> None:
        self._error = self._error or error
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
