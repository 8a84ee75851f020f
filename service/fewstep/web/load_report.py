"""A load test as one HTML page."""

from collections import defaultdict
from collections.abc import Callable

from matplotlib.axes import Axes

from fewstep.tables import Document, Table
from fewstep.web import charts
from fewstep.web.pages import address, fill


def render(result: Document, table: Table, lines: list[str]) -> str:
    rows = [(run, row) for run in result["runs"] for row in run["rows"] if row["ok"]]
    drawn = {}
    if by_steps := [(run, row) for run, row in rows if row["steps"]]:
        drawn["Latency against steps"] = _chart(by_steps, "steps", lambda _, row: row["steps"], _but_steps)
    if len({(run["rate"], run["callers"]) for run, _ in rows}) > 1:
        pace = "requests sent each second" if rows[0][0]["rate"] else "callers"
        drawn["Latency against load"] = _chart(
            rows, pace, lambda run, _: run["rate"] or run["callers"], _but_load
        )
    return fill("load.html", charts=drawn, tables=[table], lines=lines)


def _but_steps(run: Document, row: Document) -> str:
    return f"{row['model']}, n={row['n']}, " + (
        f"{run['rate']:g}/s" if run["rate"] else f"{run['callers']} calling"
    )


def _but_load(_: Document, row: Document) -> str:
    return f"{row['model']}{'@' + str(row['steps']) if row['steps'] else ''}, n={row['n']}"


def _chart(
    rows: list[tuple[Document, Document]],
    across: str,
    place: Callable[[Document, Document], float],
    series: Callable[[Document, Document], str],
) -> str:
    lines = defaultdict(list)
    for run, row in rows:
        lines[series(run, row)].append((place(run, row), 1e3 * row["p50"], 1e3 * row["p99"]))

    def draw(axes: Axes) -> None:
        axes.set(xscale="log", yscale="log", xlabel=across, ylabel="ms: p50, shaded up to p99")
        for number, (name, points) in enumerate(lines.items()):
            x, p50, p99 = zip(*sorted(points), strict=True)
            style = charts.series_style(number, name)
            axes.plot(x, p50, **style)
            axes.fill_between(x, p50, p99, color=style["color"], alpha=0.2)
        if len(places := {point[0] for points in lines.values() for point in points}) <= 8:
            axes.set_xticks(sorted(places))

    return address(charts.svg(draw, legend_columns=2), "svg+xml")
