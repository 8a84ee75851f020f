"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import io
import sys
from typing import Annotated

import typer

from fewstep.cli import compare, convert, inspect, load, models, sample, serve, train
from fewstep_models.errors import FewstepError

app = typer.Typer(
    help="An inference server for few-step flow models. Time runs from 0 (noise) to 1 (data).",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    serve.serve,
    sample.sample,
    compare.compare,
    load.load,
    models.models,
    inspect.inspect,
    train.train,
):
    app.command()(command)
app.command("import")(convert.convert)


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"fewstep {version('fewstep')}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except FewstepError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
