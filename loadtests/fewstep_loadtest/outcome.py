"""What a series of runs comes to: whether it passed, and its figures as text."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fewstep_loadtest.results import Row, Run

COLUMNS = [
    *("load", "model", "steps", "n", "p50 ms", "p95 ms", "p99 ms"),
    *("ok/s", "refused", "errors", "queue ms", "compute ms"),
]
NONE = "–"


@dataclass
class Outcome:
    p99: float | None
    max_failures: float | None
    is_search: bool  # for the highest rate, in which some runs are meant to fail
    runs: list[Run] = field(default_factory=list)
    stopped: str | None = None  # why the series ended early

    @property
    def highest_rate(self) -> float | None:
        held = (run.rate for run in self.runs if self.is_search and run.rate and not self._breach(run))
        return max(held, default=None)

    @property
    def passed(self) -> bool:
        held = bool(self.highest_rate) if self.is_search else not any(map(self._breach, self.runs))
        return held and not self.stopped

    def document(self) -> dict[str, Any]:
        runs = [asdict(run) | {"breach": self._breach(run)} for run in self.runs]
        return {
            "passed": self.passed,
            "highest_rate": self.highest_rate,
            "stopped": self.stopped,
            "runs": runs,
        }

    def remarks(self) -> list[str]:
        lines = []
        for run in self.runs:
            limit = run.generator_limit and f"the load generator was the limit, as {run.generator_limit}"
            lines += [f"At {_pace(run)}: {one}" for one in (*run.faults, limit, self._breach(run)) if one]
        if self.is_search:
            rate = self.highest_rate
            lines.append(f"The highest rate that held is {rate:g}/s." if rate else "No rate held.")
            lines += (
                [] if any(map(self._breach, self.runs)) else ["None failed, so a higher one may hold too."]
            )
        return lines + ([f"Stopped early: {self.stopped}"] if self.stopped else [])

    def _breach(self, run: Run) -> str | None:
        is_judged = self.p99 is not None or self.max_failures is not None
        return run.breach(self.p99, (self.max_failures or 0) if is_judged else 1)


def cells(runs: list[Run]) -> list[list[str]]:
    """The rows under `COLUMNS`. A mix has a row for its total too."""
    return [_cells(run, row) for run in runs for row in run.rows + [run.total] * (len(run.rows) > 1)]


def _cells(run: Run, row: Row) -> list[str]:
    return [
        *(_pace(run), row.model, str(row.steps or NONE), str(row.n or NONE)),
        *map(_milliseconds, (row.p50, row.p95, row.p99)),
        *(f"{row.throughput:,.1f}", f"{row.refused:,}", f"{row.errors:,}"),
        *map(_milliseconds, (row.queue, row.compute)),
    ]


def _milliseconds(seconds: float | None) -> str:
    return NONE if seconds is None else f"{1e3 * seconds:,.{2 if seconds < 0.01 else 1}f}"


def _pace(run: Run) -> str:
    return f"{run.rate:g}/s" if run.rate else f"{run.callers} caller{'s' * (run.callers != 1)}"
