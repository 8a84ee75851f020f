"""The engine's process. It serves the pipe until the front goes."""

import logging
import os
import time
from contextlib import closing, suppress

from fewstep import logs
from fewstep.engine.loop import Engine
from fewstep.engine.messages import Command, Pass, Ready, Refused, Report
from fewstep.engine.pipe import Pipe
from fewstep_models.errors import FewstepError

log = logging.getLogger("fewstep")

HOLD_SECONDS = 0.05  # for the report of a pass that gave no samples, which is not worth waking the front
AWAKE_SECONDS = 0.001  # a lone caller's next request often comes sooner than a sleeping core wakes


def serve(pipe: Pipe) -> None:
    [setup] = pipe.receive()
    try:
        engine = Engine(setup, lambda attempt: pipe.send([attempt]))
    except Exception as error:
        if not isinstance(error, FewstepError):
            log.exception("the engine could not start")
        pipe.send([Refused(str(error))])
        return
    with closing(engine):
        pipe.send([*engine.take_reports(), Ready(engine.layout)])
        _turn_forever(engine, pipe)


def _turn_forever(engine: Engine, pipe: Pipe) -> None:
    held: list[Report] = []
    due, has_lone_caller = 0.0, False
    while True:
        reports = engine.turn(_receive(pipe, engine.patience, has_lone_caller))
        passes = [report for report in reports if isinstance(report, Pass)]
        has_lone_caller = any(len(one.work) == 1 for one in passes)
        held += reports
        if held and (len(passes) < len(reports) or engine.patience != 0 or time.monotonic() > due):
            pipe.send(held)
            held, due = [], time.monotonic() + HOLD_SECONDS


def _receive(pipe: Pipe, patience: float | None, stay_awake: bool) -> list[Command]:
    until = time.monotonic() + AWAKE_SECONDS
    while stay_awake and patience is None and time.monotonic() < until:
        if messages := pipe.receive(0):
            return messages
        os.sched_yield()
    return pipe.receive(patience)


if __name__ == "__main__":
    logs.configure()
    try:
        with suppress(ConnectionError):
            serve(Pipe.to_parent())
    except Exception:
        log.exception("the engine cannot go on")
        os._exit(1)  # a broken device might hang an orderly exit
