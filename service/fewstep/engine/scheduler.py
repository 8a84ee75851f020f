"""Chooses the rows of the next forward pass. It knows nothing of tensors or methods."""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from fewstep.engine.messages import Job

PATIENCE = 4  # one pass in this many is led by a job that has waited long
BACKGROUND_COST = 4  # background work's time counts this many times, so it gets less of a busy device


class Piece(NamedTuple):
    """One evaluation of the samples `start` … `stop` − 1 of a job."""

    job: Job
    evaluation: int
    start: int
    stop: int

    @property
    def samples(self) -> int:
        return self.stop - self.start

    @property
    def rows(self) -> int:
        return self.samples * self.job.branches

    @property
    def ends_job(self) -> bool:
        return self.stop == self.job.n and self.evaluation == len(self.job.plan.evaluations) - 1


@dataclass(slots=True)
class Progress:
    """All of a job's samples take one evaluation before any takes the next, so one number places it."""

    job: Job
    rows_left: int
    served: int  # the pass that it last had, or arrived in
    done: int = 0  # evaluations, summed over its samples

    def advance(self, room: int) -> Piece | None:
        evaluation, start = divmod(self.done, self.job.n)
        samples = min(self.job.n - start, room // self.job.branches)
        if not samples:
            return None
        self.done += samples
        self.rows_left -= samples * self.job.branches
        return Piece(self.job, evaluation, start, start + samples)


@dataclass(slots=True, eq=False)
class Lane:
    """The jobs of one model, at one priority."""

    max_batch: int
    jobs: dict[int, Progress] = field(default_factory=dict)
    passes: int = 0
    newest: int = 0  # the highest id that has had a pass; jobs below it have been overtaken
    seconds: float = 0.0  # of the device, used so far

    def next_batch(self) -> list[Piece]:
        self.passes += 1
        order = self._by_priority()
        batch: list[Piece] = []
        room = max(self.max_batch, order[0].job.branches)
        for progress in order:
            job = progress.job
            if not (batch and job.alone) and (piece := progress.advance(room)):
                batch.append(piece)
                room = 0 if job.alone else room - piece.rows
                progress.served, self.newest = self.passes, max(self.newest, job.id)
                if not progress.rows_left:
                    del self.jobs[job.id]
            if not room:
                break
        return batch

    def _by_priority(self) -> list[Progress]:
        """Least remaining work first. Age earns a job a pass, not the device until it ends."""
        order = sorted(self.jobs.values(), key=attrgetter("rows_left"))
        if self.passes % PATIENCE or not (old := [p for p in order if self.passes - p.served >= PATIENCE]):
            return order
        # In a backlog all are old. Those that only wait their turn come after the overtaken.
        first = min(old, key=lambda progress: (progress.job.id > self.newest, progress.served))
        return [first, *(progress for progress in order if progress is not first)]


class Scheduler:
    """Shares one device's time equally among the models that have work."""

    def __init__(self) -> None:
        self._lanes: dict[tuple[str, bool], Lane] = {}
        self._busy: list[Lane] = []  # those with jobs
        self._clock = 0.0  # the `seconds` of the lane that was last chosen

    @property
    def idle(self) -> bool:
        return not self._busy

    def open(self, name: str, max_batch: int) -> None:
        """Opens a lane, or changes the size of its batches."""
        for background in (False, True):
            self._lanes.setdefault((name, background), Lane(max_batch)).max_batch = max_batch

    def close(self, name: str) -> None:
        del self._lanes[name, False], self._lanes[name, True]

    def add(self, job: Job, done: int = 0) -> None:
        lane = self._lanes[job.lane, job.background]
        lane.seconds = max(lane.seconds, self._clock)  # time spent idle is not saved up
        if not lane.jobs:
            self._busy.append(lane)
        lane.jobs[job.id] = Progress(job, job.rows - done * job.branches, lane.passes, done)

    def put_back(self, batch: list[Piece]) -> None:
        """Takes the last batch as not done after all."""
        for job, evaluation, start, _ in batch:
            self.add(job, evaluation * job.n + start)

    def remove(self, job: int) -> None:
        for lane in self._busy:
            lane.jobs.pop(job, None)
        self._busy = [lane for lane in self._busy if lane.jobs]

    def next_batch(self) -> list[Piece]:
        """Pieces of different jobs of one model, which count as done from now on. Not for when `idle`."""
        lane = min(self._busy, key=attrgetter("seconds"))
        self._clock = lane.seconds
        batch = lane.next_batch()
        if not lane.jobs:
            self._busy.remove(lane)
        return batch

    def charge(self, name: str, seconds: float, background: bool = False) -> None:
        self._lanes[name, background].seconds += seconds * (BACKGROUND_COST if background else 1)
