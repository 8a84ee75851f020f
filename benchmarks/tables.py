"""Prints figures as Markdown, ready for the docs."""

import statistics
from collections.abc import Sequence


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    print("\n".join(lines), end="\n\n", flush=True)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def spread(values: Sequence[float]) -> str:
    """The median, and the range."""
    return f"{figure(statistics.median(values))} ({figure(min(values))}–{figure(max(values))})"
