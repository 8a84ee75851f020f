import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from fewstep.cli.options import DEFAULT_URL, AsJson, Force, Report, Url, connect
from fewstep.cli.output import check_report, print_json, print_table, rich_table, write_report
from fewstep.cli.reading import read_duration, read_numbers
from fewstep.logs import plain
from fewstep.tables import Table
from fewstep_models.errors import FewstepError
from fewstep_models.files import read_text

if TYPE_CHECKING:
    from fewstep_loadtest.results import Run
    from fewstep_loadtest.runs import Watch


def load(
    models: Annotated[
        list[str] | None, Argument(metavar="[MODEL]...", help="Served models or splits.")
    ] = None,
    steps: Annotated[
        str | None, Option(help="Step counts, such as 1,4,16.", show_default="the model's")
    ] = None,
    n: Annotated[
        str | None, Option("--n", "-n", help="Samples in a request, such as 1,8.", show_default="1")
    ] = None,
    format: Annotated[str | None, Option(help="Of the replies.", show_default="json")] = None,
    scenario: Annotated[Path | None, Option(help="A TOML file with a mix of requests, and settings.")] = None,
    rate: Annotated[
        str | None, Option(help="Requests each second, by the clock; several make a sweep.")
    ] = None,
    callers: Annotated[
        str | None,
        Option(help="Or callers that wait for each reply; several make a sweep.", show_default="1"),
    ] = None,
    sweep: Annotated[
        bool, Option("--sweep", help="Run each kind of request alone, and not as a mix.")
    ] = False,
    find_rate: Annotated[
        bool, Option("--find-rate", help="Search for the highest rate that holds --p99.")
    ] = False,
    seconds: Annotated[float | None, Option(help="Of each run.", show_default="10")] = None,
    requests: Annotated[int | None, Option(help="In each run.")] = None,
    warmup: Annotated[float | None, Option(help="Seconds, which are not counted.", show_default="1")] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds until a request is an error.", show_default="30")
    ] = None,
    p99: Annotated[str | None, Option(help="Exit with 3 if a run's p99 is above this, such as 50ms.")] = None,
    max_failures: Annotated[
        float | None,
        Option(min=0, max=1, help="Or if over this share is refused or fails.", show_default="0, with --p99"),
    ] = None,
    report: Report = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Load-test a running server, and report latency against steps."""
    import fewstep_client
    from fewstep_loadtest import runs
    from fewstep_loadtest.outcome import COLUMNS, Outcome, cells
    from fewstep_loadtest.scenario import parse
    from fewstep_loadtest.sweep import combinations, plan

    check_report(report, force, inputs=[scenario])
    limit = None if p99 is None else read_duration(p99, "--p99")
    if find_rate and limit is None:
        raise FewstepError("--find-rate needs a latency to hold, such as --p99 50ms")
    if find_rate and callers:
        raise FewstepError("--find-rate sends at rates of its own; leave out --callers")
    if bool(models) == bool(scenario) or (scenario and (steps or n or format)):
        raise FewstepError("name some models, with their --steps, -n and --format; or else a --scenario")
    counts, sizes = read_numbers(steps or "", "--steps", int), read_numbers(n or "", "-n", int)
    rates, crowds = read_numbers(rate or "", "--rate", float), read_numbers(callers or "", "--callers", int)
    flags = {"seconds": seconds, "requests": requests, "warmup": warmup, "timeout": timeout}

    outcome = Outcome(limit, max_failures, find_rate)
    with connect(url) as client, _live(lambda run: (COLUMNS, cells([*outcome.runs, run]))) as watch:
        mix = combinations(model=models or [], steps=counts, n=sizes, format=[format] if format else [])
        settings = parse(read_text(scenario), str(scenario)) if scenario else {"mix": mix}
        planned = plan(
            settings | {k: one for k, one in flags.items() if one is not None}, rates, crowds, sweep
        )
        if find_rate and len(planned) > 1:
            raise FewstepError("--find-rate takes one mix, and at most one --rate to start from")
        try:
            outcome.runs.extend(
                runs.search(client, planned[0], limit or 0, max_failures or 0, watch)
                if find_rate
                else runs.series(client, planned, watch)
            )
        except (fewstep_client.FewstepError, KeyboardInterrupt) as error:
            if not outcome.runs:
                raise
            outcome.stopped = str(error) or "interrupted"

    table = Table("Runs", COLUMNS, cells(outcome.runs))
    if as_json:
        print_json(outcome.document())
    else:
        print_table(table.columns, table.rows)
        print("".join(f"{plain(line)}\n" for line in outcome.remarks()), end="")
    if report:
        from fewstep.web.load_report import render

        write_report(report, render(outcome.document(), table, outcome.remarks()), force)
    raise Exit(0 if outcome.passed else 1 if outcome.stopped else 3)


@contextmanager
def _live(table: Callable[["Run"], tuple[list[str], list[list[str]]]]) -> Iterator["Watch | None"]:
    from rich.console import Console
    from rich.live import Live

    if not sys.stderr.isatty():
        yield None
        return
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda run: live.update(rich_table(*table(run)), refresh=True)
