"""What commands print and write."""

import json
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from fewstep.logs import plain
from fewstep_models.errors import FewstepError
from fewstep_models.files import check_output, write_atomically

if TYPE_CHECKING:
    from rich.table import Table


LONGEST_WORD = 24


def check_report(path: Path | None, force: bool, inputs: Iterable[Path | None]) -> None:
    if path:
        if path.suffix.lower() not in (".html", ".htm"):
            raise FewstepError(f"the report is a web page, so {path} must end in .html; --json prints JSON")
        check_output(path, force, inputs)


def write_report(path: Path, page: str, force: bool) -> None:
    with write_atomically(path, overwrite=force) as temporary_path:
        temporary_path.write_text(page, "utf-8")
    print(plain(f"wrote {path}"), file=sys.stderr)


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Callable[..., None]]:
    """Yields `show(stage, share done, note)`. Away from a terminal it prints a line at each tenth."""
    from rich.console import Console
    from rich.progress import Progress, TaskID, TextColumn

    console = Console(stderr=True, markup=False, highlight=False, quiet=quiet)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}"))
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        tasks: dict[str, TaskID] = {}

        def show(stage: str, done: float, note: str = "") -> None:
            if stage not in tasks:
                tasks[stage] = progress.add_task(stage, total=1, note=note)
            if progress.disable and int(10 * done) > int(10 * progress.tasks[tasks[stage]].completed):
                console.print(f"{stage} {done:4.0%} {note}".rstrip())
            progress.update(tasks[stage], completed=done, note=note)

        yield show


def announce(checkpoint: Path) -> None:
    print(plain(f"wrote {checkpoint}; serve it with: fewstep serve {shlex.quote(str(checkpoint))}"))


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def print_table(columns: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console

    # In a file or a pipe, a row stays on one line.
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(
        rich_table(columns, rows), crop=False
    )


def rich_table(columns: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> "Table":
    from rich.table import Column, Table

    rows = [[plain(cell) for cell in row] for row in rows]
    headers = columns or [""] * len(rows[0])
    # A narrow terminal may break a long value, but not a number or a name.
    words = (" ".join(cells).split() for cells in zip(headers, *rows, strict=True))
    widths = [min(LONGEST_WORD, max(map(len, some), default=1)) for some in words]
    table = Table(
        *(
            Column(name, overflow="fold", min_width=width)
            for name, width in zip(headers, widths, strict=True)
        ),
        show_header=bool(columns),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*row)
    return table


def shape_text(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) or "scalar"


def steps_text(counts: Sequence[int] | None, default: int) -> str:
    return f"{','.join(map(str, counts)) if counts else 'any'} (default {default})"
