"""Every feature, small and large, through each interface. Arguments go to `fewstep serve`.

Each row has the server's own time, and what each interface takes in all; a gap between them is overhead.
"""

import asyncio
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np

import untrained
from fewstep_client import AsyncClient, Client
from fewstep_models.checkpoint import locate
from launch import FEWSTEP, Server, serving
from tables import figure, print_table
from workloads import THROUGHPUT

UNET = {"family": "song", "stem": 128, "widths": [128, 256, 256, 256], "blocks": 2, "context_width": 512}
UNET |= {"attention": [1]}
RING, FASHION = "ring-meanflow", "fashion-fm"
# A model, a request's fields, and its small and large n.
Case = tuple[str, dict[str, Any], tuple[int, ...]]
LIGHT: list[Case] = [
    *((RING, {"format": kind}, (1, 10_000, 100_000)) for kind in ("json", "npz", "png")),
    (RING, {"steps": 64, "trajectory": True}, (1, 10_000)),
    (RING, {"t": 0.5, "x": None}, (1, 100_000)),
    (RING, {"steps": 16, "gamma": 0.5}, (1, 10_000)),
    *((FASHION, {"steps": 1, "format": kind}, (1, 1000)) for kind in ("json", "npy", "png")),
    (FASHION, {"steps": 1}, (10_000,)),
    (FASHION, {"steps": 4, "guidance": 2}, (1, 100)),
    (FASHION, {"steps": 4, "solver": "heun"}, (1, 100)),
]
HEAVY: list[Case] = [
    ("unet", {"steps": 1}, (1, 16)),
    ("dit-b2", {"decode": False}, (1, 8)),
    ("dit-b2", {"format": "png"}, (1, 2)),
]


def milliseconds(work: Callable[[], object]) -> str:
    times: list[float] = []
    while sum(times) < 0.3:
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return figure(1e3 * statistics.median(times))


def memory(server: Server) -> str:
    return f"{sum(process.memory_full_info().pss for process in server.processes) / 2**20:,.0f}"


def time_case(server: Server, folder: Path, model: str, fields: dict[str, Any], n: int) -> list[str]:
    title = ", ".join(name if value is None else f"{name}={value}" for name, value in fields.items())
    kind = fields.get("format", "npz")
    options: dict[str, Any] = {name: value for name, value in fields.items() if name != "format"} | {"n": n}
    flags = {name: value for name, value in options.items() if name != "n"}
    if "x" in fields:
        options["x"], flags["x"] = np.random.default_rng(0).normal(size=(n, 2)).tolist(), folder / "x.npy"
        np.save(flags["x"], options["x"])
    words = [
        f"--{'no-' * (value is False)}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in flags.items()
    ]
    command = [*FEWSTEP, "sample", model, "-n", str(n), *words, "--url", server.url]
    command += ["--json"] if kind == "json" else ["--force", "-o", str(folder / f"out.{kind}")]

    with (
        httpx.Client(trust_env=False, timeout=600) as http,
        Client(server.url) as client,
        asyncio.Runner() as loop,
    ):
        body, waiting = {"model": model, **options, "format": kind}, AsyncClient(server.url)
        results = []
        cells = [
            milliseconds(lambda: http.post(f"{server.url}/v1/sample", json=body).raise_for_status()),
            milliseconds(lambda: results.append(client.sample(model, **options))),
            milliseconds(lambda: loop.run(waiting.sample(model, **options))),
            milliseconds(lambda: subprocess.run(command, capture_output=True, check=True)),
        ]
        loop.run(waiting.close())
    own = figure(1e3 * statistics.median(sum(result.timing.values()) for result in results))
    return [f"`{model}`, {title}", f"{n:,}", own, *cells, memory(server)]


def features(folder: Path, models: list[str], cases: list[Case]) -> None:
    with serving(*models, "--wait-compiled", *sys.argv[1:]) as server:
        print_table(
            ["Request", "n", "Server, ms", "HTTP", "Client", "Async client", "Command", "Memory, MiB"],
            [time_case(server, folder, model, fields, n) for model, fields, sizes in cases for n in sizes],
        )


def streams_and_pictures(folder: Path) -> None:
    """Each beside a plain `sample` of the same."""

    def row(n: int) -> list[str]:
        plain = partial(client.sample, FASHION, steps=8, n=n)
        images = {"model": FASHION, "prompt": "bag", "num_inference_steps": 8, "n": n}
        result = plain()
        works: list[Callable[[], object]] = [
            plain,
            lambda: deque(client.stream(FASHION, steps=8, n=n), 0),
            lambda: http.post(f"{server.url}/v1/images/generations", json=images).raise_for_status(),
            result.images,
            lambda: result.save(folder / "saved.png"),
        ]
        return [f"{n:,}", *map(milliseconds, works)]

    with (
        serving(FASHION, "--wait-compiled", *sys.argv[1:]) as server,
        httpx.Client(trust_env=False, timeout=600) as http,
        Client(server.url) as client,
    ):
        heads = [f"`{FASHION}`, 8 steps: n", "`sample`", "`stream`", "Images call", "`images()`", "`save`"]
        print_table(heads, [row(n) for n in (1, 16, 500)])


def starts(folder: Path) -> None:
    """Twenty copies of one model, which share one compilation, beside that model alone."""
    (many := folder / "many").mkdir()
    for number in range(20):
        shutil.copy(locate("fashion-meanflow"), many / f"m{number}.safetensors")
    os.environ["FEWSTEP_CACHE"] = str(folder / "cache")
    rows = []
    for title, count, flags in [
        ("Cold, until ready", 1, []),
        ("Cold, until compiled", 1, ["--wait-compiled"]),
        ("Warm, until ready", 1, []),
        ("Warm, until all engines are ready", 1, ["--wait-compiled"]),
        ("The same, with twenty models", 20, ["--wait-compiled"]),
    ]:
        began, names = time.perf_counter(), [f"m{number}" for number in range(count)]
        with serving(*(str(many / f"{name}.safetensors") for name in names), *flags, *sys.argv[1:]) as server:
            waited = figure(time.perf_counter() - began)
            served = figure(THROUGHPUT.measure(server.url, *names)) if flags else ""
            rows.append([title, waited, served, memory(server)])
    print_table(["Start", "s", THROUGHPUT.title, "Memory, MiB"], rows)


def main(folder: Path) -> None:
    features(folder, [RING, FASHION], LIGHT)
    streams_and_pictures(folder)
    vae = untrained.vae(folder / "vae", untrained.SD_VAE)
    heavy = [
        untrained.model(folder / "unet.safetensors", "fm", "unet", (3, 32, 32), UNET),
        untrained.model(folder / "dit-b2.safetensors", "meanflow", "dit", (4, 32, 32), untrained.DIT_B2, vae),
    ]
    features(folder, [str(one.path) for one in heavy], HEAVY)
    starts(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
