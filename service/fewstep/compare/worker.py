"""A comparison's own process, at low priority, for its features, statistics and report.

Loading a feature network takes seconds, and a chart holds the GIL, so requests must not wait on either.
"""

import asyncio
import json
import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, Self

from fewstep import logs
from fewstep.engine.pipe import KEEP_MEMORY, Child, Link, Pipe
from fewstep.errors import ApiError
from fewstep_models.errors import FewstepError
from fewstep_models.quality import ring
from fewstep_models.quality.paths import Floats

if TYPE_CHECKING:
    from fewstep.compare.observations import Observations
    from fewstep_models.quality.features import Features

log = logging.getLogger("fewstep")

NICENESS = 10


class Worker:
    """The front's end. Leaving the `async with` kills the process, whatever it is doing."""

    async def __aenter__(self) -> Self:
        self._replies: asyncio.Queue[tuple[Any, str | None]] = asyncio.Queue()
        self._link = Link(self._replies.put_nowait)
        self._link.closed.add_done_callback(lambda _: self._replies.put_nowait((None, "its worker ended")))
        self._child = Child(__name__, {**KEEP_MEMORY, "OPENBLAS_NUM_THREADS": "1"})
        await self._child.connect(self._link)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._link.close()
        await asyncio.to_thread(self._child.stop)

    async def call[**P, T](self, function: Callable[P, T], *args: P.args, **options: P.kwargs) -> T:
        if self._link.closed.done():
            raise ApiError(500, "comparison_failed", "its worker ended")
        self._link.send((function, args, options))
        result, fault = await self._replies.get()
        if fault:
            raise ApiError(500, "comparison_failed", fault)
        return result


def features(network: str, device: str, images: Floats, side: int) -> Floats:
    return _load(network, device)(images, side)


def true_flow(x: Floats, t: float, r: float) -> Floats:
    return ring.flow(x, t, r, steps=math.ceil(50 * (r - t)))


def conclude(seen: "Observations", budget: float | None, with_report: bool) -> bytes:
    """The reply."""
    from fewstep.compare.statistics import summarise

    comparison = summarise(seen, budget)
    if with_report:
        from fewstep.compare.report import render

        comparison.report = render(comparison.model_dump(), seen)
    return json.dumps(comparison.model_dump()).encode()  # in ASCII, as some readers end a line at U+2028


@cache
def _load(network: str, device: str) -> "Features":
    import torch

    from fewstep.engine.layout import usable_cores
    from fewstep_models.device import choose_device
    from fewstep_models.quality.features import Features

    torch.set_num_threads(max(1, usable_cores() - 1))  # one is left for callers
    return Features(network, choose_device(device))


def _serve(pipe: Pipe) -> None:
    reply: tuple[Any, str | None]
    while True:
        for function, args, options in pipe.receive():
            try:
                reply = function(*args, **options), None
            except FewstepError as error:
                log.warning("%s (%r)", error, error.__cause__)
                reply = None, str(error)
            except Exception:
                log.exception("a comparison failed")
                reply = None, "the comparison failed; the server's log has the cause"
            pipe.send([reply])


if __name__ == "__main__":
    os.nice(NICENESS)
    logs.configure()
    with suppress(ConnectionError):
        _serve(Pipe.to_parent())
