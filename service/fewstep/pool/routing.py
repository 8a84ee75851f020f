"""Chooses the engines for a job. It knows nothing of processes."""

from collections.abc import Sequence
from dataclasses import dataclass

from fewstep.engine.messages import Job

FULL_PASS = 2**16  # the weight of as many rows as one forward pass takes
SLIGHT = FULL_PASS // 16  # less than this costs more to run apart than to add to a batch
BACKLOG = 2 * FULL_PASS  # past this, equal parts would leave the quickest engine waiting for the slowest


@dataclass(slots=True)
class Weight:
    """Of one job."""

    per_pass: int
    per_row: int
    left: int


class Burden:
    """The weight of one engine's jobs."""

    def __init__(self) -> None:
        self.per_pass = 0
        self.left = 0
        self._jobs: dict[int, Weight] = {}

    @property
    def rank(self) -> tuple[int, int]:
        """The lowest gets the next job. Length comes second, as short jobs run beside a long one."""
        return self.per_pass // SLIGHT, self.left // SLIGHT

    def add(self, job: Job, max_batch: int) -> None:
        row = FULL_PASS // max_batch
        self._jobs[job.id] = weight = Weight(min(FULL_PASS, row * job.n * job.branches), row, row * job.rows)
        self.per_pass += weight.per_pass
        self.left += weight.left

    def advance(self, job: int, rows: int) -> None:
        weight = self._jobs[job]
        weight.left -= rows * weight.per_row
        self.left -= rows * weight.per_row

    def remove(self, job: int) -> None:
        weight = self._jobs.pop(job)
        self.per_pass -= weight.per_pass
        self.left -= weight.left


def route(job: Job, max_batch: int, burdens: Sequence[Burden]) -> list[tuple[int, Job, int]]:
    """The least burdened engines' indices, each with its part of the job, and that part's first sample."""
    order = sorted(range(len(burdens)), key=lambda engine: burdens[engine].rank)
    count = min(job.n, job.n * job.branches * FULL_PASS // max_batch // SLIGHT)
    if count > 1:
        count = min(count, sum(burden.per_pass < BACKLOG for burden in burdens))
    if count <= 1:
        return [(order[0], job, 0)]
    edges = [job.n * part // count for part in range(count + 1)]
    return [(order[part], job.samples(edges[part], edges[part + 1]), edges[part]) for part in range(count)]
