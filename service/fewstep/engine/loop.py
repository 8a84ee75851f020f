"""The engine: one loop that takes messages, runs a forward pass, and reports."""

import logging
import time
from collections.abc import Callable, Iterable

import torch

from fewstep.engine.device import gpu_memory, is_broken, is_out_of_memory
from fewstep.engine.lanes import Lanes
from fewstep.engine.layout import lay_out, usable_cores
from fewstep.engine.messages import (
    Attempt,
    Cancel,
    Command,
    Failed,
    Job,
    Load,
    Pass,
    Ping,
    Report,
    Setup,
    Unload,
    name_of,
)
from fewstep.engine.scheduler import Piece, Scheduler
from fewstep_models.device import choose_device
from fewstep_models.errors import FewstepError, first_line

log = logging.getLogger("fewstep")

REGROW_SECONDS = 60  # after which batches that were shrunk get their size back


class Engine:
    """Call `turn` again and again, on one thread. If it raises, the process is of no more use."""

    @torch.inference_mode()
    def __init__(self, setup: Setup, announce: Callable[[Attempt], None] = lambda _: None) -> None:
        self.layout = lay_out(setup, usable_cores())
        self.device = choose_device(self.layout.devices[0])
        torch.set_num_threads(self.layout.threads)
        setup = setup._replace(has_bfloat16=self.layout.has_bfloat16)
        self._announce = announce
        self._reports: list[Report] = []
        self._regrow_at: dict[str, float] = {}  # by lane
        self._scheduler = Scheduler()
        self._lanes = Lanes(setup, self.device, self._scheduler, self._reports.append)
        self.runners = self._lanes.runners

    @property
    def patience(self) -> float | None:
        """How long to wait for messages before the next turn; None is for as long as it takes."""
        return self._lanes.patience if self._scheduler.idle else 0

    def take_reports(self) -> list[Report]:
        reports = self._reports.copy()
        self._reports.clear()
        return reports

    @torch.inference_mode()
    def turn(self, commands: Iterable[Command] = ()) -> list[Report]:
        for command in commands:
            match command:
                case Job():
                    self._scheduler.add(command)
                case Cancel():
                    self._drop(command.job)
                case Load():
                    self._lanes.load(command)
                case Unload():
                    self._regrow_at.pop(command.lane, None)
                    self._lanes.unload(command.lane)
                case Ping():
                    self._reports.append(command)
        self._lanes.work()
        for lane in list(self._regrow_at):
            if self._regrow_at[lane] <= time.monotonic():
                self._regrow(lane)
        if not self._scheduler.idle:
            self._run(self._scheduler.next_batch())
        return self.take_reports()

    def close(self) -> None:
        self._lanes.close()

    def _run(self, batch: list[Piece]) -> None:
        job, evaluation, start, _ = batch[0]
        if job.alone:
            self._announce(Attempt(job.id, (evaluation, start)))
        began = time.monotonic()
        try:
            results = self.runners[job.lane].run(batch)
        except Exception as error:
            self._recover(batch, error)
        else:
            work = [(piece.job.id, piece.rows) for piece in batch]
            total = sum(rows for _, rows in work)
            self._reports.append(
                Pass(job.lane, total, began, time.monotonic(), work, gpu_memory(self.device))
            )
            self._reports += results
            for result in results:
                if isinstance(result, Failed):
                    self._drop(result.job)
        self._scheduler.charge(job.lane, time.monotonic() - began, job.background)
        if job.alone:
            self._announce(Attempt(None))

    def _recover(self, batch: list[Piece], error: Exception) -> None:
        """Halves the batch, until it fits in memory or only the sample at fault is left.

        One cure serves for both, as compiled code does not say why it failed.
        """
        job, rows = batch[0].job, sum(piece.rows for piece in batch)
        if is_broken(self.device, error):
            raise FewstepError(f"{self.device} is broken: {first_line(error)}") from error
        if rows > job.branches:
            log.warning(
                "%s: %d rows failed, so it tries half: %s", name_of(job.lane), rows, first_line(error)
            )
            self._scheduler.put_back(batch)
            self._lanes.resize(job.lane, rows // 2)
            self._regrow_at[job.lane] = time.monotonic() + REGROW_SECONDS
            return
        log.error("%s: a single sample failed", name_of(job.lane), exc_info=error)
        self._reports.append(
            Failed(job.id, "out_of_memory", "the device ran out of memory; ask for fewer samples at a time")
            if is_out_of_memory(error)
            else Failed(job.id, "engine_error", "the forward pass failed; the server's log has the cause")
        )
        self._drop(job.id)
        self._regrow(job.lane)

    def _regrow(self, lane: str) -> None:
        self._regrow_at.pop(lane, None)
        self._lanes.resize(lane, self.runners[lane].executor.max_batch)

    def _drop(self, job: int) -> None:
        self._scheduler.remove(job)
        for runner in self.runners.values():
            runner.forget(job)
