"""The figures of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep_loadtest.generator import Batch
from fewstep_loadtest.scenario import MAX_CONNECTIONS, Scenario

REFUSALS = (429, 503)
BUSY = 0.9  # of a core
# Sends are late if one in a hundred is past both of these. The share is of the p99.
LATE_SECONDS, LATE_SHARE = 0.002, 0.25


class Label(NamedTuple):
    model: str
    steps: int | None  # None for a split, and for a total
    n: int | None


@dataclass(frozen=True)
class Row:
    """Times are in seconds, of the requests that got samples; None if none did."""

    model: str
    steps: int | None
    n: int | None
    sent: int
    ok: int
    refused: int
    errors: int
    throughput: float  # replies with samples each second, whenever they were asked for
    p50: float | None = None
    p95: float | None = None
    p99: float | None = None
    queue: float | None = None  # the server's own, as a mean
    compute: float | None = None


@dataclass(frozen=True)
class Run:
    rate: float | None
    callers: int | None
    seconds: float
    rows: list[Row]
    total: Row
    faults: list[str]
    generator_limit: str | None  # why the figures may be the generator's rather than the server's

    def breach(self, p99: float | None, failures: float) -> str | None:
        """How it falls short of a p99, or of a largest share of refusals and errors."""
        total = self.total
        if total.p99 is None:
            return "no request got samples"
        if total.sent - total.ok > failures * total.sent:
            return f"{total.sent - total.ok:,} of {total.sent:,} requests were refused or failed"
        if p99 is not None and total.p99 > p99:
            return f"p99 is {1e3 * total.p99:.3g} ms, above {1e3 * p99:g} ms"
        return None


def summarise(scenario: Scenario, labels: Sequence[Label], batches: Sequence[Batch]) -> Run:
    records, last = np.concatenate([batch.records for batch in batches]), batches[-1]
    seconds = max(_window(scenario, records, last), 1e-9)
    rows = [_row(label, records[records["kind"] == kind], seconds) for kind, label in enumerate(labels)]
    total = _row(Label("all", None, None), records, seconds)
    lag = float(np.percentile(records["lag"], 99)) if len(records) else 0
    limit = None
    if last.busy > BUSY:
        limit = f"it used {last.busy:.0%} of a core"
    elif last.ran_out:
        limit = f"all {MAX_CONNECTIONS:,} of its connections were in use"
    elif lag > max(LATE_SECONDS, LATE_SHARE * (total.p99 or 0)):
        limit = f"it sent one request in a hundred over {1e3 * lag:.3g} ms late"
    callers = None if scenario.rate else scenario.callers or 1
    return Run(scenario.rate, callers, seconds, rows, total, list(last.faults.values()), limit)


def _window(scenario: Scenario, records: NDArray[np.void], last: Batch) -> float:
    """The seconds over which replies are counted. The wait for stragglers after a set time is left out."""
    if last.closed is None:  # it is still sending
        return min(last.elapsed, scenario.duration)
    if last.closed >= scenario.duration:
        return scenario.duration
    return float(_reply_times(records).max(initial=last.closed))


def _reply_times(records: NDArray[np.void]) -> NDArray[np.float64]:
    return (records["planned"] + records["latency"])[records["status"] == 200]


def _row(label: Label, records: NDArray[np.void], seconds: float) -> Row:
    throughput = int((_reply_times(records) <= seconds).sum()) / seconds
    records = records[records["planned"] >= 0]
    ok, refused = records[records["status"] == 200], int(np.isin(records["status"], REFUSALS).sum())
    times = []
    if len(ok):
        times = [
            *np.percentile(ok["latency"], [50, 95, 99], method="higher"),
            ok["queue"].mean(),
            ok["compute"].mean(),
        ]
    errors = len(records) - len(ok) - refused
    return Row(*label, len(records), len(ok), refused, errors, throughput, *map(float, times))
