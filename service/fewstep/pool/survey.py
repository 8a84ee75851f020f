"""What the engines have said of each lane, taken together."""

import logging
from collections.abc import Sequence, Set

from fewstep.engine.messages import Pass, Status, name_of
from fewstep.pool.process import EngineProcess
from fewstep_models.spec import PrecisionSelection

log = logging.getLogger("fewstep")

SMOOTHING = 0.1  # the weight of the last full pass in a lane's cost


class Survey:
    def __init__(self) -> None:
        self.status: dict[str, Status] = {}  # on the engine where it is least tuned, but with all devices
        self.unavailable: dict[str, str] = {}  # why no engine could load it
        self.row_seconds: dict[str, float] = {}  # what a row of a full batch costs
        self.max_batch: dict[str, int] = {}  # as first measured, since later engines start under load

    def get_precision_selections(self) -> dict[str, PrecisionSelection]:
        """By lane: the first engine's selection, which all later engines are sent."""
        return {
            lane: PrecisionSelection(status.precision, status.precision_reason)
            for lane, status in self.status.items()
        }

    def update(self, warm: Sequence[EngineProcess], lanes: Set[str]) -> None:
        """Forgets all other lanes. These keep their last status while no engine is warm."""
        for known in (self.status, self.unavailable, self.row_seconds, self.max_batch):
            for lane in known.keys() - lanes:
                del known[lane]
        for lane in lanes:
            if statuses := [engine.status[lane] for engine in warm if lane in engine.status]:
                least = max(statuses, key=lambda one: (one.runner == "eager", one.tuning, -one.max_batch))
                self._take(least._replace(device=",".join(dict.fromkeys(one.device for one in statuses))))
            elif reasons := [engine.unavailable[lane] for engine in warm if lane in engine.unavailable]:
                self.unavailable[lane] = reasons[0]

    def time(self, report: Pass) -> None:
        if (status := self.status.get(report.lane)) and 2 * report.rows >= status.max_batch:
            seconds = (report.ended - report.began) / report.rows
            self.row_seconds[report.lane] += SMOOTHING * (seconds - self.row_seconds[report.lane])

    def assume_alike(self, lane: str, other: str) -> None:
        """Spares `lane` the measuring, which would be under load."""
        self.max_batch[lane], self.row_seconds[lane] = self.max_batch[other], self.row_seconds[other]

    def _take(self, status: Status) -> None:
        lane = status.lane
        if status.runner not in ("eager", self.status.get(lane, status).runner):
            log.info("%s now runs %s", name_of(lane), status.runner)
        self.status[lane] = status
        self.row_seconds.setdefault(lane, status.row_seconds)
        self.max_batch.setdefault(lane, status.max_batch)
        self.unavailable.pop(lane, None)
