"""The docs' plot of one caller's latency against steps."""

import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib.axes import Axes

from fewstep.web import charts
from launch import Server
from workloads import LATENCY

STEPS = [1, 2, 4, 8, 16, 32, 64, 128]
PICTURE = Path(__file__).parents[1] / "docs/images/latency.svg"


def plot_latency(servers: dict[str, Server], model: str) -> None:
    times = defaultdict(list)
    for steps in 3 * STEPS:
        for name, server in servers.items():
            with server.awake():
                workload = LATENCY._replace(
                    streams=[{"steps": steps, "warmup": 0, "requests": 1 + 32 // steps}]
                )
                times[name, steps].append(workload.measure(server.url, model))

    def draw(axes: Axes) -> None:
        axes.set(xscale="log", yscale="log", xlabel="steps", ylabel="p50, ms", title=f"{model}, one caller")
        for number, name in enumerate(servers):
            medians = [statistics.median(times[name, steps]) for steps in STEPS]
            axes.plot(STEPS, medians, **charts.series_style(number, name))
        axes.set_xticks(STEPS)

    PICTURE.write_bytes(charts.svg(draw, legend_columns=len(servers)))
