"""A new revision on its way into service."""

from collections.abc import Sequence

from fewstep.pool.part import DEATHS_TO_CONVICT, Death
from fewstep.pool.process import EngineProcess
from fewstep.revision import Revision


class Trial:
    """One engine loads it before the others do, so that a harmful file leaves them serving."""

    def __init__(self, revision: Revision) -> None:
        self.revision = revision
        self.verdict: str | None = None  # why it cannot be served, once that is known
        self._lane = revision.lane
        self._deaths = 0
        self._is_safe = False

    def hosts(self, engines: Sequence[EngineProcess]) -> Sequence[EngineProcess]:
        """The engines that should hold it now."""
        warm = [engine for engine in engines if engine.warm]
        for engine in warm:
            self.verdict = self.verdict or engine.unavailable.get(self._lane)
            self._is_safe |= self._lane in engine.status
        if self.verdict:
            return []
        return warm if self._is_safe else [one for one in engines if self._lane in one.loading] or warm[-1:]

    def explains(self, engine: EngineProcess, death: Death) -> bool:
        if self._lane not in engine.loading or death.during.job is not None:
            return False
        self._deaths += 1
        if death.is_own or self._deaths >= DEATHS_TO_CONVICT:
            self.verdict = f"as it was being loaded, the engine {death.cause}"
        return True

    def has_passed(self, serving: Sequence[EngineProcess], tuned: bool) -> bool:
        statuses = [engine.status.get(self._lane) for engine in serving]
        return bool(statuses) and all(status and not (tuned and status.tuning) for status in statuses)
