"""The front's side of the engines: all of them, as if they were one."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Iterable
from weakref import WeakValueDictionary

from fewstep.engine.messages import Job, Layout, Pass, Setup, name_of
from fewstep.errors import ApiError, shutting_down
from fewstep.metrics import Metrics
from fewstep.pool.part import Death, Part
from fewstep.pool.process import EngineProcess
from fewstep.pool.routing import route
from fewstep.pool.survey import Survey
from fewstep.pool.ticket import Ticket
from fewstep.pool.trial import Trial
from fewstep.revision import Revision
from fewstep.settings import Settings
from fewstep_models.errors import FewstepError
from fewstep_models.spec import Shape

SCATTER_SECONDS = 0.5  # the accused start at random within this, so that periodic kills hit other passes


class EngineHandle:
    def __init__(self, revisions: Iterable[Revision], settings: Settings, metrics: Metrics) -> None:
        self.survey = Survey()
        self.closed = asyncio.Event()
        self.engines: list[EngineProcess] = []
        self._settings = settings
        self._metrics = metrics
        self._revisions = WeakValueDictionary({revision.lane: revision for revision in revisions})
        self._layout: Layout | None = None  # known once an engine has been warm
        self._trial: Trial | None = None
        self._has_been_ready = False
        self._serving: list[EngineProcess] = []
        self._waiting: dict[int, Part] = {}  # for an engine, by job
        self._changed = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._on_ready: Callable[[], None] = lambda: None

    async def supervise(self, on_ready: Callable[[], None]) -> None:
        """Keeps the engines running until it is cancelled. Raises if the first cannot start."""
        self._on_ready = on_ready
        try:
            async with self._tasks:
                self._start()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    @property
    def ready(self) -> bool:
        return any(engine.is_answering for engine in self._serving)

    @property
    def devices(self) -> list[str]:
        """Those that serve now; while none does, all."""
        return list(dict.fromkeys(engine.device for engine in self._serving or self.engines))

    @property
    def revisions_in_use(self) -> int:
        return len(self._revisions)

    def require_open(self) -> None:
        """Once the server has been ready, a request waits for an engine and is not refused."""
        if self.closed.is_set():
            raise shutting_down()
        if not self._has_been_ready:
            raise ApiError(503, "not_ready", "the engine is starting; try again shortly")

    def require_ready(self) -> None:
        self.require_open()
        if not self.ready:
            raise ApiError(503, "not_ready", "no engine is answering; requests wait for one")

    def decoded_shape(self, revision: Revision) -> Shape:
        """Raises if the model's samples cannot be decoded."""
        if not revision.decoder_lane:
            return revision.spec.shape
        self.require_open()
        if reason := self.survey.unavailable.get(revision.decoder_lane):
            message = f'this model gives only latents, with "decode": false, since {reason}'
            raise ApiError(500, "decoder_unavailable", message, param="decode")
        return self.survey.status[revision.decoder_lane].shape

    def submit(self, job: Job, shape: Shape) -> Ticket:
        self.require_open()
        ticket = Ticket(job, shape)
        if engines := self._holding(job.lane):
            max_batch, burdens = self.survey.status[job.lane].max_batch, [engine.burden for engine in engines]
            for index, some, start in route(job, max_batch, burdens):
                engines[index].submit(Part(ticket, some, start))
        else:
            self._waiting[job.id] = Part(ticket, job, 0)
        return ticket

    def withdraw(self, ticket: Ticket, error: ApiError) -> None:
        """Stops the work, if there is any left, and gives `error` to whoever waits for it."""
        for job in ticket.parts:
            self._waiting.pop(job, None)
            for engine in self.engines:
                engine.cancel(job)
        ticket.fail(error)

    def close(self) -> None:
        """Fails all that is unfinished, and all that is still to come."""
        self.closed.set()
        for ticket in self._tickets():
            self.withdraw(ticket, shutting_down())

    async def load(self, revision: Revision, old: Revision | None) -> None:
        """Returns once every serving engine has it warm. Raises if it cannot be served in place of `old`."""
        self._trial = trial = Trial(revision)
        if old and (old.spec.shape, old.spec.settings) == (revision.spec.shape, revision.spec.settings):
            self.survey.assume_alike(revision.lane, old.lane)
        try:
            await asyncio.wait_for(self._await(trial, tuned=False), self._settings.startup_timeout)
            await self._await(trial, tuned=self._settings.wait_compiled)
            reason = self.survey.unavailable.get(revision.decoder_lane or "")
            if reason and old and old.decoder_lane not in self.survey.unavailable:
                raise FewstepError(reason)
            self._revisions[revision.lane] = revision
        except TimeoutError:
            raise FewstepError("it was not warm in time (startup_timeout)") from None
        finally:
            self._trial = None
            self.review()

    def refresh_gauges(self) -> None:
        rows: Counter[str] = Counter()
        for ticket in self._tickets():
            rows[name_of(ticket.job.lane)] += ticket.rows_left
        for model in map(name_of, {*self._revisions, *self.survey.status}):
            self._metrics.queued_rows(model).set(rows[model])
        for device in set(self._layout.devices if self._layout else ()):
            self._metrics.restarts(device)
            self._metrics.device_memory(device).set(sum(e.memory for e in self.engines if e.device == device))

    # What follows is called by the engines.

    def setup(self, engine: EngineProcess) -> tuple[Setup, dict[str, Revision]]:
        settings, revisions = self._settings, dict(self._revisions)
        same = settings.model_dump(
            include={"device", "engines", "threads", "precision", "max_batch", "compile"}
        )
        if layout := self._layout:
            same |= {
                "device": engine.device,
                "engines": 1,
                "threads": layout.threads,
                "has_bfloat16": layout.has_bfloat16,
            }
        models = {lane: revision.checkpoint for lane, revision in revisions.items()}
        same |= {
            "measured": dict(self.survey.max_batch),
            "selections": self.survey.get_precision_selections(),
        }
        return Setup(models, settings.cache.expanduser(), **same), revisions

    def record(self, report: Pass) -> None:
        self._metrics.record_pass(report)
        self.survey.time(report)

    def bury(self, engine: EngineProcess, death: Death, parts: list[Part]) -> None:
        """Hands a dead engine's work on. Raises if the server never had an engine that started."""
        if not self._layout:
            raise FewstepError(f"the engine {death.cause}")
        self._metrics.restarts(engine.device).inc()
        if self._trial and self._trial.explains(engine, death):
            death = death._replace(is_explained=True)
        self._waiting |= {part.job.id: part for part in parts if part.outlive(death)}
        self.review()

    def review(self) -> None:
        """Follows a change in some engine's state, or in the revisions that are in use."""
        warm = [engine for engine in self.engines if engine.warm]
        if not self._layout and warm and (first := warm[0].warm):
            self._layout = first.layout
            warm[0].device, *others = first.layout.devices
            for device in others:
                self._start(device)
        self._share_out(warm)
        self._choose_serving(warm)
        self._resume()
        self._changed.set()

    def _start(self, device: str = "") -> None:
        self.engines.append(engine := EngineProcess(self, self._settings, device))
        self._tasks.create_task(engine.supervise())

    def _holding(self, lane: str) -> list[EngineProcess]:
        return [engine for engine in self._serving if lane in engine.status]

    def _place(self, job: int) -> None:
        if job in self._waiting and (engines := self._holding(self._waiting[job].job.lane)):
            min(engines, key=lambda engine: engine.burden.rank).submit(self._waiting.pop(job))

    def _tickets(self) -> set[Ticket]:
        held = (self._waiting, *(engine.parts for engine in self.engines))
        return {part.ticket for parts in held for part in parts.values()}

    async def _await(self, trial: Trial, tuned: bool) -> None:
        self.review()
        while not trial.has_passed(self._serving, tuned):
            if trial.verdict:
                raise FewstepError(trial.verdict)
            self._changed.clear()
            await self._changed.wait()

    def _share_out(self, warm: list[EngineProcess]) -> None:
        """Has the engines hold the revisions that are in use, and no others."""
        accepted, trial = dict(self._revisions), self._trial
        every = accepted | ({trial.revision.lane: trial.revision} if trial else {})
        lanes = {*every, *(one.decoder_lane for one in every.values() if one.decoder_lane)}
        for model in set(map(name_of, self.survey.status)) - set(map(name_of, lanes)):
            self._metrics.forget(model)
        self.survey.update(warm, lanes)
        hosts = trial.hosts(self.engines) if trial else []
        selections = self.survey.get_precision_selections()
        for engine in warm:
            engine.hold(every if engine in hosts else accepted, self.survey.max_batch, selections)

    def _resume(self) -> None:
        for job, part in list(self._waiting.items()):
            if reason := self.survey.unavailable.get(part.job.lane):
                self.withdraw(part.ticket, ApiError(500, "engine_error", f"no engine can run it: {reason}"))
            elif part.is_accused:
                asyncio.get_running_loop().call_later(random.uniform(0, SCATTER_SECONDS), self._place, job)
            else:
                self._place(job)

    def _choose_serving(self, warm: list[EngineProcess]) -> None:
        if self._settings.wait_compiled:
            warm = [e for e in warm if e in self._serving or not any(one.tuning for one in e.status.values())]
            if not self._has_been_ready and len(warm) < sum(not engine.failures for engine in self.engines):
                warm = []
        before, self._serving = self._serving, warm
        if warm and not before:
            self._has_been_ready = True
            self._on_ready()
