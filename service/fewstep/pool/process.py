"""One engine, as the front sees it: it starts the process, talks to it, and replaces it if it ends."""

import asyncio
import logging
import signal
import tempfile
import time
from collections.abc import Mapping
from typing import Protocol

import psutil

from fewstep.engine.messages import (
    Attempt,
    Cancel,
    Failed,
    Load,
    Pass,
    Ping,
    Ready,
    Refused,
    Report,
    Setup,
    States,
    Status,
    Unavailable,
    Unload,
    Unloaded,
)
from fewstep.engine.pipe import KEEP_MEMORY, Child, Link
from fewstep.errors import ApiError
from fewstep.pool.part import Death, Part
from fewstep.pool.routing import Burden
from fewstep.revision import Revision
from fewstep.settings import Settings
from fewstep_models.spec import PrecisionSelection

log = logging.getLogger("fewstep")

TICK_SECONDS = 0.25
DOUBT_SECONDS = 3
SLOW_PASSES = 20  # an engine may always be silent for this many of its slowest
LOADING_FACTOR = 4  # and this many times as long while it warms a new model up
SOUND_SECONDS = 60  # an engine that lives this long, or finishes a request, is in no crash loop
LONGEST_PAUSE, LONGEST_SPARE_PAUSE = 8, 256  # seconds; the second if it cannot start, and others serve


class Pool(Protocol):
    """What an engine needs of the `EngineHandle`."""

    @property
    def ready(self) -> bool: ...
    def setup(self, engine: "EngineProcess") -> tuple[Setup, Mapping[str, Revision]]: ...
    def review(self) -> None: ...
    def record(self, report: Pass) -> None: ...
    def bury(self, engine: "EngineProcess", death: Death, parts: list[Part]) -> None: ...


class EngineProcess:
    def __init__(self, pool: Pool, settings: Settings, device: str) -> None:
        self.device = device  # the first engine's is known once it has been warm
        self.warm: Ready | None = None
        self.failures = 0  # in a row
        self.status: dict[str, Status] = {}
        self.unavailable: dict[str, str] = {}  # why, for each lane that could not be loaded
        self.loading: dict[str, Revision] = {}  # which also keeps their files open
        self.parts: dict[int, Part] = {}  # by job
        self.burden = Burden()
        self._pool = pool
        self._settings = settings
        self._link = Link(self._receive)
        self._held: set[str] = set()  # the lanes that it has been sent
        self._attempt = Attempt(None)
        self._refusal: str | None = None
        self._pid = self._silent_ticks = 0
        self._slowest_pass = 0.0
        self._gpu_memory: int | None = None

    async def supervise(self) -> None:
        """Keeps an engine running until it is cancelled."""
        while True:
            began = time.monotonic()
            death = await self._run()
            self.failures = 1 + self.failures * (time.monotonic() - began < SOUND_SECONDS)
            parts, self.parts, self.burden = list(self.parts.values()), {}, Burden()
            self._pool.bury(self, death, parts)
            self.loading = {}
            longest = LONGEST_SPARE_PAUSE if self._pool.ready and not self.status else LONGEST_PAUSE
            pause = min(longest, 2 ** min(self.failures, 10) // 4)
            streak = f", the last of {self.failures} failures in a row" if self.failures > 1 else ""
            log.error(
                "on %s, an engine %s%s; another starts in %d s", self.device, death.cause, streak, pause
            )
            await asyncio.sleep(pause)

    @property
    def memory(self) -> int:
        """Bytes that it holds on its device. Libraries, which engines share, do not count."""
        try:
            host = psutil.Process(self._pid).memory_info()
        except psutil.Error:
            return 0
        return self._gpu_memory or host.rss - getattr(host, "shared", 0)

    @property
    def is_answering(self) -> bool:
        """An engine is doubted long before it is given up."""
        return not self._is_silent_for(DOUBT_SECONDS)

    def hold(
        self,
        revisions: Mapping[str, Revision],
        max_batch: Mapping[str, int],
        selections: dict[str, PrecisionSelection],
    ) -> None:
        """Has it load these lanes, and drop all others."""
        for lane in revisions.keys() - self._held:
            self.loading[lane] = revisions[lane]
            self._link.send(Load(lane, revisions[lane].checkpoint, max_batch.get(lane), selections))
        for lane in self._held - revisions.keys():
            self._link.send(Unload(lane))
        self._held = set(revisions)

    def submit(self, part: Part) -> None:
        self.parts[part.job.id] = part
        self.burden.add(part.job, self.status[part.job.lane].max_batch)
        self._link.send(part.job)

    def cancel(self, job: int) -> None:
        if job in self.parts:
            self._release(job)
            self._link.send(Cancel(job))

    def _release(self, job: int) -> Part:
        self.burden.remove(job)
        return self.parts.pop(job)

    async def _run(self) -> Death:
        """Runs one engine to its end."""
        self.status, self.unavailable, self._attempt, self._refusal = {}, {}, Attempt(None), None
        try:
            # A killed engine cannot clear away what it has unpacked.
            with tempfile.TemporaryDirectory(prefix="fewstep-", ignore_cleanup_errors=True) as scratch:
                return await self._attend(Child("fewstep.engine", {**KEEP_MEMORY, "TMPDIR": scratch}))
        except OSError as error:
            return Death(f"could not be started: {error.strerror}")

    async def _attend(self, child: Child) -> Death:
        self._pid, self._link, self._silent_ticks = child.pid, Link(self._receive), 0
        stall = None
        try:
            await child.connect(self._link)
            self._send_setup()
            stall = await self._watch()
        finally:
            was_warm, self.warm = self.warm, None
            self._pool.review()
            self._link.close()
            status = await asyncio.to_thread(child.stop, 3 if was_warm and not stall else 0.1)
        if self._refusal:
            return Death(f"could not start: {self._refusal}")
        death = stall or (
            Death(f"was ended by a signal ({signal.strsignal(-status)})", -status)
            if status < 0
            else Death(f"ended with status {status}")
        )
        return death._replace(during=self._attempt)

    def _send_setup(self) -> None:
        setup, revisions = self._pool.setup(self)
        self.loading, self._held = dict(revisions), set(revisions)
        self._link.send(setup)

    async def _watch(self) -> Death | None:
        """Returns once the engine has ended, or with what is wrong once it has stalled.

        It counts ticks, not time, so that a pause of the whole machine is not taken for a hang.
        """
        settings, stopped_ticks = self._settings, 0
        while not (await asyncio.wait([self._link.closed], timeout=TICK_SECONDS))[0]:
            self._silent_ticks += 1
            stopped_ticks = stopped_ticks + 1 if self._silent_ticks > 1 and self._is_stopped() else 0
            silence = self._silent_ticks * TICK_SECONDS
            if stopped_ticks > 2:
                return Death("was stopped by a signal", signal.SIGSTOP)
            if not self.warm:
                if silence > settings.startup_timeout:
                    return Death(f"was not warm after {settings.startup_timeout:g} s (startup_timeout)")
            elif self._is_silent_for(max(settings.hang_timeout, 4 * TICK_SECONDS)):
                return Death(f"hung for {silence:.0f} s (hang_timeout)")
            if self.warm and self._silent_ticks == 2:
                self._link.send(Ping())
        return None

    def _is_silent_for(self, seconds: float) -> bool:
        seconds = max(seconds, SLOW_PASSES * self._slowest_pass) * (LOADING_FACTOR if self.loading else 1)
        return self._silent_ticks * TICK_SECONDS > seconds

    def _is_stopped(self) -> bool:
        try:
            return psutil.Process(self._pid).status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    def _receive(self, report: Report) -> None:
        self._silent_ticks = 0
        match report:
            case States():
                if (part := self.parts.get(report.job)) and part.receive(report):
                    self._release(report.job)
                    self.failures = 0
            case Pass():
                self._record(report)
            case Failed():
                if report.job in self.parts:
                    self._release(report.job).ticket.fail(ApiError(500, report.code, report.message))
            case Attempt():
                self._attempt = report
            case Status() | Unavailable() | Unloaded():
                self._note(report)
            case Ready():
                self.warm = report
                self._pool.review()
            case Refused():
                self._refusal = report.reason

    def _note(self, report: Status | Unavailable | Unloaded) -> None:
        for known in (self.status, self.unavailable, self.loading):
            known.pop(report.lane, None)
        if isinstance(report, Status):
            self.status[report.lane] = report
            timed = report.row_seconds * report.max_batch  # on one row, if the user chose the batch
            self._slowest_pass = max(self._slowest_pass, timed * (self._settings.max_batch or 1))
        elif isinstance(report, Unavailable):
            self.unavailable[report.lane] = report.reason
        if self.warm:
            self._pool.review()

    def _record(self, report: Pass) -> None:
        self._pool.record(report)
        self._gpu_memory = report.gpu_memory
        for job, rows in report.work:
            if part := self.parts.get(job):
                self.burden.advance(job, rows)
                part.count_pass(rows, report.began, report.ended)
