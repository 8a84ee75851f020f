"""The charts of a comparison."""

import math
from collections.abc import Callable

from matplotlib.axes import Axes

from fewstep.compare.tables import measure_name
from fewstep.tables import Document
from fewstep.web.charts import GREY, series_style, svg


def against_latency(comparison: Document) -> bytes:
    def finish(axes: Axes, arms: list[Document], figure: str) -> None:
        best = frontier([(_milliseconds(arm), arm[figure]["value"]) for arm in arms])
        x, y = zip(*best, strict=True)
        axes.step(x, y, where="post", color="#0f172a", linewidth=1, zorder=1)
        axes.plot(x, y, "o", markersize=13, fillstyle="none", color="#0f172a", label="frontier")
        for arm in arms:
            place = _milliseconds(arm), arm[figure]["value"]
            axes.annotate(str(arm["steps"]), place, (7, 6), textcoords="offset points", size=8, color=GREY)
        if budget := comparison["verdict"]["budget"]:
            axes.axvline(1e3 * budget, color="#dc2626", linestyle=":", label="budget")
        axes.set_xlabel("p95 latency of one sample, ms (numbers are steps)")

    return _chart(comparison, _milliseconds, "none", finish)


def against_steps(comparison: Document) -> bytes:
    def finish(axes: Axes, arms: list[Document], _: str) -> None:
        axes.set(xlabel="steps", xticks=sorted({arm["steps"] for arm in arms}))

    return _chart(comparison, lambda arm: arm["steps"], "-", finish)


def frontier(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """The points that no other beats in both coordinates, from left to right."""
    best, lowest = [], math.inf
    for x, y in sorted(points):
        if y < lowest:
            best.append((x, lowest := y))
    return best


def _milliseconds(arm: Document) -> float:
    return 1e3 * arm["latency_p95"]["value"]


def _chart(
    comparison: Document,
    place: Callable[[Document], float],
    line: str,
    finish: Callable[[Axes, list[Document], str], None],
) -> bytes:
    figure = comparison["verdict"]["figure"]
    arms = [arm for arm in comparison["arms"] if arm[figure]]

    def draw(axes: Axes) -> None:
        is_positive = all(arm[figure]["value"] > 0 for arm in arms)
        axes.set(xscale="log", yscale="log" if is_positive else "linear")
        axes.set_ylabel(f"{measure_name(comparison)} (lower is better)")
        for number, model in enumerate(dict.fromkeys(arm["model"] for arm in arms)):
            own, style = [arm for arm in arms if arm["model"] == model], series_style(number, model)
            x = list(map(place, own))
            y, low, high = ([arm[figure][part] for arm in own] for part in ("value", "low", "high"))
            axes.plot(x, y, linestyle=line, **style)
            axes.vlines(x, low, high, color=style["color"], linewidth=1, alpha=0.5)
        if comparison["data"]:
            axes.axhline(comparison["data"]["floor"]["value"], color=GREY, linestyle="--", label="floor")
        finish(axes, arms, figure)

    return svg(draw, legend_columns=3)
