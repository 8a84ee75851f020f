"""Sends one scenario's requests. It has a process to itself, so that drawing a table delays none of them."""

import asyncio
import multiprocessing
import multiprocessing.connection
import random
import signal
import threading
import time
from collections.abc import Generator, Mapping
from itertools import accumulate
from typing import NamedTuple

import httpx
import numpy as np
import uvloop
from numpy.typing import NDArray

from fewstep_client import FewstepError
from fewstep_loadtest.scenario import MAX_CONNECTIONS, MAX_REQUESTS, Scenario
from fewstep_loadtest.wire import NO_REPLY, TIMED_OUT, Connection, Reply, post

JSON = {"content-type": "application/json"}
REPORT_SECONDS = 0.25
BACKLOG = 10_000  # requests held at once; later ones wait, and their latency counts all the same
# Seconds. `planned` counts from the end of the warm-up, and `lag` and `latency` from `planned`.
RECORD = np.dtype(
    [("kind", "i2"), ("status", "i2"), ("planned", "f8")]
    + [(name, "f4") for name in ("lag", "latency", "queue", "compute")]
)


class Batch(NamedTuple):
    records: NDArray[np.void]  # of the requests that ended since the last batch
    faults: dict[int, str]  # the first of each status
    elapsed: float  # since the warm-up
    closed: float | None  # when a request was first out of the run's bounds
    busy: float  # the generator's share of a core
    ran_out: bool  # of connections


def generate(url: str, scenario: Scenario, headers: Mapping[str, str] = JSON) -> Generator[Batch]:
    """Closing this stops the load."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def run() -> None:
        ours.close()  # so that the next report fails, and ends this process, if the parent has gone
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        uvloop.run(_Sender(httpx.URL(url), headers, scenario, theirs).run())

    process = context.Process(target=run, daemon=True)
    process.start()
    theirs.close()
    try:
        while batch := ours.recv():
            yield batch
    except EOFError:
        raise FewstepError("the load generator's process ended early") from None
    finally:
        process.kill()
        process.join()
        ours.close()


class _Sender:
    def __init__(
        self,
        url: httpx.URL,
        headers: Mapping[str, str],
        scenario: Scenario,
        pipe: multiprocessing.connection.Connection,
    ) -> None:
        self._url, self._scenario, self._pipe = url, scenario, pipe
        self._requests = [post(url, headers, kind.request) for kind in scenario.mix]
        self._shares = list(accumulate(kind.share for kind in scenario.mix))
        self._random = random.Random(0)
        self._idle: list[Connection] = []
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)
        self._records: list[tuple[float, ...]] = []
        self._faults: dict[int, str] = {}
        self._ran_out = False
        self._closed: float | None = None
        self._left = scenario.requests or MAX_REQUESTS
        self._start = time.perf_counter() + scenario.warmup

    async def run(self) -> None:
        sending = asyncio.create_task(self._arrive() if self._scenario.rate else self._call_in_turn())
        began, spent = time.perf_counter(), time.process_time()
        while not sending.done():
            await asyncio.wait([sending], timeout=REPORT_SECONDS)
            now, records, self._records = time.perf_counter(), np.array(self._records, RECORD), []
            busy = (time.process_time() - spent) / (now - began)
            self._pipe.send(
                Batch(records, self._faults, now - self._start, self._closed, busy, self._ran_out)
            )
        await sending
        self._pipe.send(None)

    def _admits(self, planned: float) -> bool:
        """Whether a request at this time is within the run's bounds. If so, it counts towards them."""
        self._left -= planned >= self._start
        if self._closed is None and (self._left < 0 or planned - self._start >= self._scenario.duration):
            self._closed = planned - self._start
        return self._closed is None

    async def _call_in_turn(self) -> None:
        async def caller() -> None:
            while self._admits(now := time.perf_counter()):
                if await self._request(now) == NO_REPLY:
                    await asyncio.sleep(0.01)  # a closed port would be called as fast as we can loop

        await asyncio.gather(*(caller() for _ in range(self._scenario.callers or 1)))

    async def _arrive(self) -> None:
        """A thread keeps the time, since an event loop's timers are only good to a millisecond."""
        loop, rate, gaps = asyncio.get_running_loop(), self._scenario.rate or 1, random.Random(1)
        finished, backlog = asyncio.Event(), threading.Semaphore(BACKLOG)

        def begin(tasks: asyncio.TaskGroup, planned: float) -> None:
            tasks.create_task(self._request(planned)).add_done_callback(lambda _: backlog.release())

        def pace(tasks: asyncio.TaskGroup) -> None:
            planned = time.perf_counter()
            while self._admits(planned):
                if (early := planned - time.perf_counter()) > 0:
                    time.sleep(early)
                backlog.acquire()
                loop.call_soon_threadsafe(begin, tasks, planned)
                planned += gaps.expovariate(rate) if self._scenario.arrivals == "poisson" else 1 / rate
            loop.call_soon_threadsafe(finished.set)

        async with asyncio.TaskGroup() as tasks:
            threading.Thread(target=pace, args=[tasks], daemon=True).start()
            await finished.wait()

    async def _request(self, planned: float) -> int:
        lag = time.perf_counter() - planned
        [kind] = self._random.choices(range(len(self._requests)), cum_weights=self._shares)
        self._ran_out |= self._places.locked()
        try:
            async with asyncio.timeout(self._scenario.timeout - lag), self._places:
                reply = await self._exchange(self._requests[kind])
        except TimeoutError:
            reply = Reply(TIMED_OUT, fault=f"no reply within {self._scenario.timeout:g} s")
        except OSError as error:
            reply = Reply(NO_REPLY, fault=f"no connection: {error.strerror or error}")
        if (ended := time.perf_counter()) >= self._start:
            self._records.append(
                (kind, reply.status, planned - self._start, lag, ended - planned, reply.queue, reply.compute)
            )
        if reply.fault and planned >= self._start:
            self._faults.setdefault(reply.status, reply.fault)
        return reply.status

    async def _exchange(self, request: bytes) -> Reply:
        while self._idle and not self._idle[-1].is_open:
            self._idle.pop()
        connection = self._idle.pop() if self._idle else await Connection.open(self._url)
        try:
            reply = await connection.send(request)
        except asyncio.CancelledError:
            connection.close()  # which also stops the server's work
            raise
        self._idle.append(connection)
        return reply
