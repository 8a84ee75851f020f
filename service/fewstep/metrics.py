"""The Prometheus metrics. No text from a request becomes a label."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Set
from functools import cache
from types import SimpleNamespace
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder

from fewstep.engine.messages import Job, Pass, name_of
from fewstep.histograms import Histogram, Histograms

UNKNOWN = "unknown"  # the model of a request that names none that is served
SECONDS = [float(f"{digits}e{power}") for power in range(-4, 3) for digits in (1, 1.5, 2, 3, 5, 7)]
ROWS = [2**power for power in range(13)]

Scrape = Callable[[], Awaitable[list[Metric]]]


def exposition(families: list[Metric], accept: str) -> tuple[bytes, str]:
    """The text that a scraper asks for, and its media type."""
    write, media_type = choose_encoder(accept)
    return write(SimpleNamespace(collect=lambda: families)), media_type


def merge(replicas: Mapping[str, list[Metric]]) -> list[Metric]:
    """Each series keeps its `replica`, since a sum would fall when one goes, and look like a reset."""
    merged: dict[str, Metric] = {}
    for replica, families in replicas.items():
        for family in families:
            whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            whole.samples += [
                one._replace(labels=one.labels | {"replica": replica}) for one in family.samples
            ]
    return list(merged.values())


def steps_label(steps: int) -> str:
    """Exact up to 8 and at powers of two, and a range between them."""
    low = 1 << (steps.bit_length() - 1)
    return str(steps) if steps <= 8 or steps == low else f"{low + 1}-{2 * low - 1}"


def size_label(n: int) -> str:
    return "1" if n == 1 else "2-8" if n <= 8 else "9-64" if n <= 64 else "65+"


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._by_model: list[tuple[Counter | Gauge | Histograms, Any]] = []  # each with its cached lookup

        def series(metric: Counter | Gauge | Histograms, labels: tuple[str, ...]) -> Any:
            registry.register(metric)
            lookup = cache(metric.labels)
            self._by_model += [(metric, lookup)] * ("model" in labels)
            return lookup

        def counter(name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
            return series(Counter(f"fewstep_{name}", meaning, labels, registry=None), labels)

        def gauge(name: str, meaning: str, *labels: str) -> Callable[..., Gauge]:
            return series(Gauge(f"fewstep_{name}", meaning, labels, registry=None), labels)

        def histogram(
            name: str, meaning: str, buckets: list[float], *labels: str
        ) -> Callable[..., Histogram]:
            return series(Histograms(f"fewstep_{name}", meaning, buckets, labels), labels)

        # Each takes its label values, in the order given here.
        self.duration = histogram(
            "request_duration_seconds",
            "Time to a reply with samples.",
            SECONDS,
            "model",
            "method",
            "steps",
            "size",
        )
        self.stage = histogram("stage_duration_seconds", "Time in each stage.", SECONDS, "model", "stage")
        self.split_duration = histogram(
            "split_duration_seconds", "Time to any reply from a split.", SECONDS, "split", "arm", "code"
        )
        self.batch_rows = histogram("batch_rows", "Rows in a forward pass.", [*ROWS], "model")
        self.requests = counter("requests_total", "Sampling requests, by HTTP status.", "model", "code")
        self.samples = counter("samples_total", "Samples returned.", "model")
        self.evaluations = counter("evaluations_total", "Network evaluations, in rows.", "model")
        self.restarts = counter("engine_restarts_total", "Times that the engine was replaced.", "device")
        self.queued_rows = gauge("queued_rows", "Network evaluations admitted and not yet run.", "model")
        self.device_memory = gauge("device_memory_bytes", "Memory that the engine holds.", "device")
        self._faults = Gauge(
            "fewstep_model_file_failed", "1 if a model's file cannot be served.", ["model"], registry=registry
        )

    def record_pass(self, report: Pass) -> None:
        model = name_of(report.lane)
        self.batch_rows(model).observe(report.rows)
        self.evaluations(model).inc(report.rows)

    def record_reply(self, job: Job, method: str, seconds: float, stages: Mapping[str, float]) -> None:
        model = name_of(job.lane)
        self.duration(model, method, steps_label(job.plan.steps), size_label(job.n)).observe(seconds)
        self.samples(model).inc(job.n)
        for stage, spent in stages.items():
            self.stage(model, stage).observe(spent)

    def show_faults(self, failed: Set[str], served: Iterable[str]) -> None:
        self._faults.clear()
        for model in {*failed, *served}:
            self._faults.labels(model).set(model in failed)

    def forget(self, model: str) -> None:
        """Drops the series of a model that has gone, so that a changing folder does not pile them up."""
        for metric, lookup in self._by_model:
            metric.remove_by_labels({"model": model})
            lookup.cache_clear()
