"""The models and decoders that an engine holds: it loads, tunes and drops them between forward passes."""

import logging
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import torch

from fewstep.engine.decoding import DecodeRunner, decoding_batch
from fewstep.engine.device import release_memory
from fewstep.engine.executor import Executor
from fewstep.engine.layout import get_default_precision
from fewstep.engine.messages import Load, Report, Setup, Status, Unavailable, Unloaded, decoder_lane, name_of
from fewstep.engine.runner import Runner
from fewstep.engine.scheduler import Scheduler
from fewstep.engine.tuner import POLL_SECONDS, Tuner
from fewstep_models.errors import FewstepError, first_line
from fewstep_models.precision import select_precision
from fewstep_models.program import Program
from fewstep_models.spec import Precision, PrecisionSelection
from fewstep_models.step import Step
from fewstep_models.vae import Decode

log = logging.getLogger("fewstep")

COMPILER_GAIN = 2  # about, on a CPU


class Recipe(NamedTuple):
    lane: str
    create_program: Callable[[Precision], Program]
    selection: PrecisionSelection | None  # None leaves it to a probe
    max_batch: int | None
    runner: Callable[[Executor], Runner | DecodeRunner]

    def build(self) -> Program:
        return self.create_program(self.selection.precision if self.selection else "float32")


class Lanes:
    def __init__(
        self, setup: Setup, device: torch.device, scheduler: Scheduler, report: Callable[[Report], None]
    ) -> None:
        """Loads the models of `setup`, and raises if one cannot be."""
        self.runners: dict[str, Runner | DecodeRunner] = {}
        self.status: dict[str, Status] = {}
        self._setup, self._device, self._scheduler, self._report = setup, device, scheduler, report
        self._decoders: dict[str, str] = {}  # the lane of each latent model's
        self._loading: list[tuple[Recipe, Future[Program]]] = []
        self._tuning: dict[str, Generator[float]] = {}  # one at a time, so that compilers take one core
        self._tune_at = 0.0
        for lane, checkpoint in setup.models.items():
            max_batch = (setup.measured or {}).get(lane)
            for recipe in self._recipes(Load(lane, checkpoint, max_batch, setup.selections)):
                if recipe.lane == lane:
                    self._add(recipe, recipe.build())
                else:
                    self._try(recipe, recipe.build)

    @property
    def patience(self) -> float | None:
        """Seconds until `work` has something to do; None is never."""
        if self._loading:
            return POLL_SECONDS
        return max(0, self._tune_at - time.monotonic()) if self._tuning else None

    def load(self, order: Load) -> None:
        """Weights are read on a thread, so that requests do not wait for the disk."""
        self._loading += [(recipe, _in_thread(recipe.build)) for recipe in self._recipes(order)]

    def unload(self, lane: str) -> None:
        decoder = self._decoders.pop(lane, None)
        self._remove(lane)
        if decoder and decoder not in self._decoders.values():
            self._remove(decoder)
        release_memory()

    def work(self) -> None:
        """Does a little of what is left to do."""
        if self._loading and self._loading[0][1].done():
            recipe, built = self._loading.pop(0)
            self._try(recipe, built.result)
        elif self._tuning and time.monotonic() >= self._tune_at:
            self._tune_at = time.monotonic() + next(next(iter(self._tuning.values())), 0)

    def resize(self, lane: str, max_batch: int) -> None:
        if max_batch != self.status[lane].max_batch:
            self._scheduler.open(lane, max_batch)
            self._update(lane, max_batch=max_batch)

    def close(self) -> None:
        for turns in self._tuning.values():
            turns.close()

    def _recipes(self, order: Load) -> list[Recipe]:
        """A decoder comes first, so that a model's `Status` means that all of it is warm."""
        setup, spec = self._setup, order.checkpoint.spec
        precision = setup.precision or get_default_precision(spec, self._device)
        # Another engine's selection is kept, so that a sample does not depend on which engine made it.
        selections = order.selections or {}
        default = None if precision == "float16" else PrecisionSelection(precision)
        model = Recipe(
            order.lane,
            partial(Step, order.checkpoint),
            selections.get(order.lane, default),
            order.max_batch or setup.max_batch,
            partial(Runner, spec),
        )
        if not (spec.decoder and spec.decoder.vae):
            return [model]
        self._decoders[order.lane] = lane = decoder_lane(spec)
        if lane in self.runners or any(recipe.lane == lane for recipe, _ in self._loading):
            return [model]
        decoder = Recipe(
            lane,
            partial(Decode, spec.decoder.vae, spec.shape),
            selections.get(lane, default),
            decoding_batch(spec.shape, self._device),
            DecodeRunner,
        )
        return [decoder, model]

    def _try(self, recipe: Recipe, build: Callable[[], Program]) -> None:
        try:
            self._add(recipe, build())
        except FewstepError as error:
            if recipe.runner is DecodeRunner:
                cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
                log.warning(
                    "only latents can be served from the models of %s: %s%s", recipe.lane, error, cause
                )
            self._report(Unavailable(recipe.lane, str(error)))
        except Exception:
            log.exception("%s could not be loaded", name_of(recipe.lane))
            self._report(Unavailable(recipe.lane, "it cannot be run; the server's log has the cause"))

    def _add(self, recipe: Recipe, program: Program) -> None:
        lane, compile = recipe.lane, self._setup.compile
        precision, precision_reason = recipe.selection or self._select_precision(lane, program)
        gain = COMPILER_GAIN if compile and self._device.type == "cpu" else 1
        executor = Executor(program, self._device, recipe.max_batch, gain)
        if compile:
            tuner = Tuner(
                name_of(lane), partial(recipe.create_program, precision), executor, self._setup.cache
            )
            tuner.adopt_cached()
            if not tuner.done:
                self._tuning[lane] = self._tune(lane, tuner)
        self.runners[lane] = recipe.runner(executor)
        self._scheduler.open(lane, executor.max_batch)
        self.status[lane] = Status(
            lane=lane,
            shape=program.output_shape,
            device=str(self._device),
            precision=precision,
            precision_reason=precision_reason,
            max_batch=executor.max_batch,
            row_seconds=executor.row_seconds,
            runner=executor.execution,
            tuning=lane in self._tuning,
            fallback=None if compile else "compilation is turned off",
        )
        self._report(self.status[lane])

    def _select_precision(self, lane: str, program: Program) -> PrecisionSelection:
        candidates: list[Precision] = ["float16", "bfloat16"] if self._setup.has_bfloat16 else ["float16"]
        selection = select_precision(program, self._device, candidates, self._setup.precision)
        release_memory()  # of the float32 weights
        if selection.reason:
            log.warning("%s runs in %s: %s", name_of(lane), *selection)
        return selection

    def _tune(self, lane: str, tuner: Tuner) -> Generator[float]:
        yield from tuner.turns()
        del self._tuning[lane]
        self._update(
            lane, runner=self.runners[lane].executor.execution, tuning=False, fallback=tuner.fallback
        )

    def _update(self, lane: str, **changes: object) -> None:
        self.status[lane] = self.status[lane]._replace(**changes)  # type: ignore[arg-type]
        self._report(self.status[lane])

    def _remove(self, lane: str) -> None:
        self._loading = [one for one in self._loading if one[0].lane != lane]
        if turns := self._tuning.pop(lane, None):
            turns.close()
        if self.runners.pop(lane, None):
            del self.status[lane]
            self._scheduler.close(lane)
        self._report(Unloaded(lane))


def _in_thread(build: Callable[[], Program]) -> Future[Program]:
    """Not in a pool, whose threads a stuck build would use up."""
    built: Future[Program] = Future()

    def run() -> None:
        try:
            with torch.inference_mode():
                built.set_result(build())
        except Exception as error:
            built.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return built
