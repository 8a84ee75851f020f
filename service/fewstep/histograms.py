"""Histograms for one thread. prometheus-client's own, with their locks, took a tenth of a small request."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import INF, floatToGoString


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * len(bounds)
        self.total = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Histograms(Collector):
    """One metric's series."""

    def __init__(self, name: str, meaning: str, bounds: Sequence[float], labels: Sequence[str]) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self._bounds = [*bounds, INF]
        self._series: dict[tuple[str, ...], Histogram] = {}

    def labels(self, *values: object) -> Histogram:
        return self._series.setdefault(tuple(map(str, values)), Histogram(self._bounds))

    def remove_by_labels(self, labels: dict[str, str]) -> None:
        for values in list(self._series):
            if labels.items() <= set(zip(self._labels, values, strict=True)):
                del self._series[values]

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        names = list(map(floatToGoString, self._bounds))
        for values, series in self._series.items():
            buckets = list(zip(names, accumulate(series.counts), strict=True))
            family.add_metric(values, buckets, series.total)
        yield family
