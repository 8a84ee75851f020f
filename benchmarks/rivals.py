"""fewstep beside FastAPI, LitServe and mosec: the same weights, precision, reply format, generator and cores.

A short sweep finds each rival's best settings for each workload. Then the servers take turns, round by round,
so that the machine's noise falls on all alike; an advantage is the median of the rounds' ratios.
Arguments name the models to run, of ring, fashion and wider.
"""

import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import torch

import rates
import untrained
from fewstep.engine import cache
from fewstep.engine.layout import lay_out, usable_cores
from fewstep.engine.messages import Setup
from fewstep.settings import Settings
from fewstep_models.checkpoint import Checkpoint, locate
from fewstep_models.step import Step
from launch import Server, rival, serving
from steps_plot import plot_latency
from tables import print_table, spread
from workloads import LATENCY, MIXED, POINTS, THROUGHPUT, Workload

CORES = usable_cores()
RIVALS = ["FastAPI", "LitServe", "mosec"]
WIDER = {"width": 256, "depth": 4, "heads": 4, "patch": 4, "jump": "length"}
OURS, COMPILED, ONE_WORKER = "fewstep", "best rival, on our compiled step", "mosec, with one worker"


class Entry(NamedTuple):
    name: str
    workers: int
    threads: int
    batch: int

    def __str__(self) -> str:
        return f"{self.name} {self.workers}×{self.threads}, batch {self.batch}"


def candidates(is_image: bool) -> list[Entry]:
    alone = [(1, 1, 1), (1, CORES, 1), (CORES, 1, 1), (2 * CORES, 1, 1)]
    batched = [(1, CORES, 32), (CORES, 1, 16)]
    if not is_image:
        alone, batched = [(1, 1, 1), (CORES, 1, 1)], [(1, 1, 32), (1, 1, 64), (CORES, 1, 32)]
    settings = {"FastAPI": alone, "LitServe": alone * is_image + batched, "mosec": alone * is_image + batched}
    return [Entry(name, *one) for name in RIVALS for one in dict.fromkeys(settings[name])]


class Contest:
    """On one model. Every server is suspended except while it is measured."""

    def __init__(self, checkpoint: Checkpoint, ours: Server, workloads: list[Workload]) -> None:
        self._checkpoint, self._model, self._ours = checkpoint, checkpoint.path.stem, ours
        self._expected = self._sample(ours)
        ours.suspend()
        self._trials: dict[str, dict[Entry, float]] = {workload.title: {} for workload in workloads}
        for entry in candidates(len(checkpoint.spec.shape) == 3):
            with self._start(entry) as server, server.awake():
                for workload in workloads:
                    figure = workload.trial(server.url, self._model)
                    self._trials[workload.title][entry] = figure
                    print(f"{self._model}, {workload.title}: {entry}: {figure:.4g}", file=sys.stderr)

    def run(self, workload: Workload) -> dict[str, list[float]]:
        """Each contestant's figure in each round."""
        trials = self._trials[workload.title]
        ranked = sorted(trials, key=trials.__getitem__, reverse=workload.more_is_better)
        entries = {name: next(entry for entry in ranked if entry.name == name) for name in RIVALS}
        entries[COMPILED] = next(entry for entry in ranked if entry.threads == 1)
        if workload is MIXED:
            entries[ONE_WORKER] = next(one for one in ranked if one.name == "mosec" and one.workers == 1)
        with ExitStack() as stack:
            servers = {OURS: self._ours}
            for name, entry in entries.items():
                servers[name] = stack.enter_context(self._start(entry, compiled=name == COMPILED))
            figures: dict[str, list[float]] = {name: [] for name in servers}
            for _ in range(workload.rounds):
                for name, server in servers.items():
                    with server.awake():
                        figures[name].append(workload.measure(server.url, self._model))
            if workload is LATENCY and self._model == "fashion-meanflow":
                plot_latency({name: servers[name] for name in (OURS, *RIVALS)}, self._model)

        rows = [[OURS, spread(figures[OURS]), "defaults", ""]]
        for name, entry in entries.items():
            advantage = statistics.median(map(workload.advantage, figures[OURS], figures[name]))
            rows.append([name, spread(figures[name]), str(entry), f"{advantage:.2f}×"])
        print_table(
            [f"`{self._model}`, {workload.title}", "Median (range)", "Settings", "Our advantage"], rows
        )
        return figures

    @contextmanager
    def _start(self, entry: Entry, compiled: bool = False) -> Iterator[Server]:
        package = str(compiled_package(self._checkpoint)) if compiled else None
        with rival(**entry._asdict(), checkpoint=str(self._checkpoint.path), compiled=package) as server:
            np.testing.assert_allclose(self._sample(server), self._expected, atol=1e-4, err_msg=str(entry))
            server.suspend()
            yield server

    def _sample(self, server: Server) -> list[Any]:
        request = {"model": self._model, "steps": 4, "seed": 7}
        return httpx.post(f"{server.url}/v1/sample", json=request, trust_env=False).json()["samples"]


def compiled_package(checkpoint: Checkpoint) -> Path:
    """The one that our server made."""
    folder, cpu = Settings().cache, torch.device("cpu")
    torch.set_num_threads(lay_out(Setup({"": checkpoint}, folder, "cpu"), CORES).threads)
    return cache.package_path(folder, Step(checkpoint), cpu)


def print_share(checkpoint: Checkpoint, evaluations_per_second: float) -> None:
    torch.set_num_threads(1)
    reached = evaluations_per_second * rates.operations(checkpoint)
    best = CORES * rates.product_rate(torch.device("cpu"), torch.float32)
    print(f"That is {reached / 1e9:.0f} GFLOP/s: {reached / best:.0%} of {CORES} cores' {best / 1e9:.0f}.\n")


def main(folder: Path, wanted: list[str]) -> None:
    checkpoints = {name: Checkpoint.open(locate(f"{name}-meanflow")) for name in ("ring", "fashion")}
    checkpoints["wider"] = untrained.model(
        folder / "wider.safetensors", "meanflow", "dit", (3, 32, 32), WIDER
    )
    for name in wanted or checkpoints:
        workloads = [POINTS] if name == "ring" else [LATENCY, THROUGHPUT, MIXED]
        with serving(str(checkpoints[name].path), "--device", "cpu", "--wait-compiled") as ours:
            contest = Contest(checkpoints[name], ours, workloads)
            for workload in workloads:
                figures = contest.run(workload)
                if workload is THROUGHPUT:
                    print_share(checkpoints[name], 4 * statistics.median(figures[OURS]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
