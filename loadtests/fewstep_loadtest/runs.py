"""Runs scenarios: one at a time, or in search of the highest rate."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

from fewstep_client import Client, FewstepError
from fewstep_loadtest.generator import generate
from fewstep_loadtest.results import Label, Run, summarise
from fewstep_loadtest.scenario import Kind, Scenario

TRIALS = 10
CLOSE_ENOUGH = 1.05  # between a rate that holds and one that does not

Watch = Callable[[Run], None]  # takes the figures so far


def run(client: Client, scenario: Scenario, watch: Watch | None = None) -> Run:
    labels, batches, shown = [_probe(client, kind) for kind in scenario.mix], [], 0.0
    with closing(generate(client.url, scenario, client.headers)) as load:
        for batch in load:
            batches.append(batch)
            if watch and batch.elapsed > 1.02 * shown:  # ever more seldom, as each takes longer
                watch(summarise(scenario, labels, batches))
                shown = batch.elapsed
    return summarise(scenario, labels, batches)


def series(client: Client, scenarios: Sequence[Scenario], watch: Watch | None = None) -> Iterator[Run]:
    """A mistake in a later scenario stops it before the first has run."""
    for kind in (kind for one in scenarios[1:] if one.mix != scenarios[0].mix for kind in one.mix):
        _probe(client, kind)
    for scenario in scenarios:
        yield run(client, scenario, watch)


def search(
    client: Client, scenario: Scenario, p99: float, failures: float, watch: Watch | None = None
) -> Iterator[Run]:
    """Runs at rates that close in on the highest that holds. It starts at half of what 16 callers get."""
    brief = scenario.model_copy(update={"rate": None, "callers": 16, "seconds": 1.0, "requests": None})
    rate = scenario.rate or max(1, run(client, brief).total.throughput / 2)
    timeout = min(scenario.timeout, max(1, 5 * p99))  # bounds the backlog of a rate that is too high
    holds = fails = None
    for _ in range(TRIALS):
        rate = float(f"{rate:.3g}")
        trial = scenario.model_copy(update={"rate": rate, "callers": None, "timeout": timeout})
        yield (result := run(client, trial, watch))
        holds, fails = (holds, rate) if result.breach(p99, failures) else (rate, fails)
        if (holds and fails and fails <= CLOSE_ENOUGH * holds) or (not holds and rate < 1):
            return
        rate = (holds * fails) ** 0.5 if holds and fails else 2 * rate if holds else rate / 2


def _probe(client: Client, kind: Kind) -> Label:
    """One request first, so that a mistake is an error with the server's message, and not a table of them."""
    fields = kind.request
    if fields.pop("stream", False):
        raise FewstepError("streams cannot be load-tested; leave stream out")
    if fields.pop("format", "json") not in ("json", "npz", "npy", "png"):
        raise FewstepError("format must be json, npz, npy or png")
    result = client.sample(**fields)
    return Label(kind.model, None if result.arm else len(result.times) - 1, len(result.samples))
