"""What all charts share."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

COLOURS = ["#2563eb", "#d97706", "#059669", "#db2777", "#7c3aed", "#0891b2", "#65a30d", "#78350f"]
MARKERS = "osD^v"
GREY = "#64748b"
STYLE = {
    "text.parse_math": False,  # names stay text
    "svg.fonttype": "none",
    "font.family": ["system-ui", "sans-serif"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.ymargin": 0.1,
    "grid.color": "#e2e8f0",
    "legend.frameon": False,
}


def series_style(number: int, name: str) -> dict[str, Any]:
    """A legend would leave out a name that begins with an underscore, so a space comes first."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "label": f" {name}",
    }


def svg(draw: Callable[[Axes], None], legend_columns: int) -> bytes:
    mpl.set_loglevel("ERROR")  # the browser has the fonts, so it is no matter which are missing here
    with mpl.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        chart = Figure((5.6, 4.4), layout="constrained")
        draw(axes := chart.subplots())
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(axis.get_major_locator(), LogLocator):
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
        chart.legend(loc="outside lower center", ncols=legend_columns, fontsize=9)
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        chart.savefig(file := io.BytesIO(), format="svg", metadata=unsigned)
    return b"<svg" + file.getvalue().partition(b"<svg")[2]
