"""Moves a model from eager execution to the fastest that its device has, in turns between forward passes."""

import logging
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path

import torch

from fewstep.engine import cache
from fewstep.engine.compiler import Compilation, Order
from fewstep.engine.executor import Executor
from fewstep_models.errors import FewstepError
from fewstep_models.program import Program

log = logging.getLogger("fewstep")

POLL_SECONDS = 0.05


class Tuner:
    def __init__(self, name: str, build: Callable[[], Program], executor: Executor, folder: Path) -> None:
        self.name = name
        self.fallback: str | None = None  # why a faster form is not in use
        self._build = build
        self._executor = executor
        self._folder = folder

    @property
    def done(self) -> bool:
        """Whether the fastest form is in use."""
        return self._executor.execution == "compiled" and self._executor.device.type == "cpu"

    def adopt_cached(self) -> None:
        """Takes an earlier result, if there is a good one; `turns` compiles when there is not."""
        try:
            if (package := self._package()).exists():
                self._adopt(package)
        except Exception as error:
            log.debug("%s: the cached step is of no use: %s", self.name, error)

    def turns(self) -> Generator[float]:
        """Does a little work on each turn, and yields the seconds for which it has no more to do."""
        try:
            if not self._executor.compiled:
                yield from self._compile()
        except Exception as error:
            self._fall_back("not compiled", error)
        try:
            if self._executor.device.type == "cuda":
                for bucket in reversed(self._executor.buckets):  # the largest sizes the shared pool
                    self._executor.capture(bucket)
                    yield 0
        except Exception as error:
            self._fall_back("not captured as CUDA graphs", error)

    def _compile(self) -> Generator[float]:
        executor, package = self._executor, self._package()
        rows = max(2, executor.max_batch)
        order = Order(self._build, str(executor.device), torch.get_num_threads(), rows, package)
        with cache.Claim(self._folder) as claim:
            while not (package.exists() or claim.take()):  # another engine is compiling
                yield POLL_SECONDS
            self.adopt_cached()
            if not executor.compiled:
                with closing(Compilation(order)) as compilation:
                    while not compilation.finished():
                        yield POLL_SECONDS
                self._adopt(package)

    def _package(self) -> Path:
        return cache.package_path(self._folder, self._executor.program, self._executor.device)

    def _adopt(self, package: Path) -> None:
        self._executor.adopt(cache.load(package, self._executor.device))

    def _fall_back(self, what: str, error: Exception) -> None:
        # Callers see `fallback`, so other libraries' messages, which name paths, go to the log alone.
        cause = str(error) if isinstance(error, FewstepError) else "the server's log has the cause"
        self.fallback = f"{what}: {cause}"
        log.warning("%s runs %s, as it was %s: %s", self.name, self._executor.execution, what, error)
