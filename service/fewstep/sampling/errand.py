"""One request's work in the engine: its steps, and then its decoding."""

import asyncio
import time
from typing import Self

import numpy as np
from starlette.types import Receive

from fewstep.engine.messages import Floats
from fewstep.errors import ApiError, caller_gone
from fewstep.pool.handle import EngineHandle
from fewstep.pool.ticket import Ticket
from fewstep.sampling.prepare import Order
from fewstep_models.plan import ONE_PASS

UNWATCHED_SECONDS = 0.01  # about one pass; a request that ends sooner is spared the cost of a watcher


class Errand:
    """The work lasts from the start of a `with` to its end, unless its time is up or its caller goes."""

    def __init__(self, order: Order, engine: EngineHandle, receive: Receive | None = None) -> None:
        engine.require_open()
        self._current: Ticket | None = None
        self._order = order
        self._engine = engine
        self._stopped: ApiError | None = None
        self._receive = receive
        self._watcher: asyncio.Task[None] | None = None

    def __enter__(self) -> Self:
        order, loop = self._order, asyncio.get_running_loop()
        self.sampling = self._current = self._engine.submit(order.job, order.model.spec.shape)
        self._timer = loop.call_later(min(order.timeout, UNWATCHED_SECONDS), self._linger)
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._watcher:
            self._watcher.cancel()
        if self._current and not self._current.finished:
            self._stop(caller_gone())

    def seconds_left(self) -> float:
        """Of an engine's time, in full batches."""
        job, cost, current = self._order.job, self._engine.survey.row_seconds, self._current
        decoder = self._order.model.decoder_lane if self._order.decode else None
        if current and current.job.lane == decoder:
            return current.rows_left * cost[decoder]
        decoding = job.n * cost[decoder] if decoder else 0
        return (current.rows_left if current else job.rows) * cost[job.lane] + decoding

    async def samples(self) -> tuple[Floats, dict[str, float]]:
        """The samples, and the seconds of each stage so far."""
        states = await self.sampling.reach(self.sampling.steps)
        timing, began = self.sampling.timing, time.monotonic()
        samples = await self._decode(states) if self._order.decode else states
        return samples, {**timing, "decode": time.monotonic() - began}

    async def _decode(self, states: Floats) -> Floats:
        order, spec, lane = self._order, self._order.model.spec, self._order.model.decoder_lane
        assert spec.decoder is not None
        if spec.decoder.kind == "clamp":
            return np.clip(states, -1, 1)
        if spec.decoder.kind == "units":
            return spec.decoder.in_units(states)
        assert lane
        if self._stopped:
            raise self._stopped
        latents = states / np.float32(spec.decoder.latent_scale)
        job = order.job._replace(
            lane=lane, plan=ONE_PASS, x=latents, conditions=(), guidance=1.0, every_step=False
        )
        self._current = self._engine.submit(job, order.shape)
        return await self._current.reach(1)

    def _stop(self, error: ApiError) -> None:
        assert self._current
        self._stopped = error
        self._engine.withdraw(self._current, error)

    def _linger(self) -> None:
        loop, left = asyncio.get_running_loop(), self._order.timeout - UNWATCHED_SECONDS
        if left <= 0:
            self._expire()
        else:
            self._timer = loop.call_later(left, self._expire)
            self._watcher = self._receive and loop.create_task(self._watch(self._receive))

    def _expire(self) -> None:
        message = f"the samples were not ready in {self._order.timeout:g} s; ask for less, or raise timeout"
        self._stop(ApiError(504, "timeout", message, param="timeout"))

    async def _watch(self, receive: Receive) -> None:
        await receive()  # after the body, the only message is a disconnection
        self._stop(caller_gone())
