"""The four workloads on which servers are compared, all sent by the generator of `fewstep load`."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from fewstep_loadtest.generator import generate
from fewstep_loadtest.results import Row, summarise
from fewstep_loadtest.scenario import Scenario


class Workload(NamedTuple):
    title: str
    rounds: int  # many and short, since a shared machine's speed changes from second to second
    seconds: float  # of each
    streams: list[dict[str, Any]]  # each its steps and its pace; the first is the one that is measured
    figure: Callable[[Row], float]
    more_is_better: bool

    def measure(self, url: str, *models: str) -> float:
        scenarios = [_scenario(models, self.seconds, **stream) for stream in self.streams]
        streams = zip(*zip_longest(*(generate(url, one) for one in scenarios)), strict=True)
        runs = [
            summarise(scenario, [], [batch for batch in batches if batch])
            for scenario, batches in zip(scenarios, streams, strict=True)
        ]
        if faults := [fault for run in runs for fault in run.faults]:
            raise RuntimeError(f"{self.title}: {faults[0]}")
        return self.figure(runs[0].total)

    def trial(self, url: str, model: str) -> float:
        """A quick figure, to choose settings by. In so few requests, a p99 would be one request's luck."""
        if len(self.streams) > 1:
            return self._replace(seconds=2, figure=_milliseconds("p95")).measure(url, model)
        figures = [self.measure(url, model) for _ in range(round(1 / self.seconds))]
        return max(figures) if self.more_is_better else min(figures)

    def advantage(self, figure: float, other: float) -> float:
        return figure / other if self.more_is_better else other / figure


def _scenario(models: Sequence[str], seconds: float, steps: int, **pace: Any) -> Scenario:
    mix = [{"model": model, "steps": steps} for model in models]
    return Scenario.checked({"mix": mix, "seconds": seconds, "warmup": 0.1, **pace})


def _milliseconds(name: str) -> Callable[[Row], float]:
    return lambda row: 1e3 * getattr(row, name)


def _throughput(row: Row) -> float:
    return row.throughput


LATENCY = Workload("1 step, one caller: p50, ms", 25, 0.2, [{"steps": 1}], _milliseconds("p50"), False)
THROUGHPUT = Workload(
    "4 steps, 32 callers: requests/s", 9, 1, [{"steps": 4, "callers": 32, "warmup": 0.3}], _throughput, True
)
MIXED = Workload(
    "30 one-step requests/s, and 128 steps every 2 s: one-step p99, ms",
    5,
    4.5,
    [{"steps": 1, "rate": 30}, {"steps": 128, "rate": 0.5, "arrivals": "even"}],
    _milliseconds("p99"),
    False,
)
POINTS = Workload(
    "1 step, 64 callers: requests/s", 7, 1, [{"steps": 1, "callers": 64, "warmup": 1}], _throughput, True
)
