import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fewstep.cli.options import DEFAULT_URL, AsJson, Conditions, Force, Report, Url, connect
from fewstep.cli.output import check_report, print_json, print_table, progress_bar, write_report
from fewstep.cli.reading import parse_condition_paths, read_conditions, read_duration, read_numbers
from fewstep.compare import tables
from fewstep.logs import plain
from fewstep_models.errors import FewstepError

if TYPE_CHECKING:
    from fewstep_client import Model

MOST_LABELS = 50_000


def compare(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Served models of one shape.")],
    steps: Annotated[str, Option(help="Step counts, such as 1,2,4,128.")] = "1,2,4",
    n: Annotated[
        int | None, Option("--n", "-n", help="Samples of each arm.", show_default="2,000; images 1,000")
    ] = None,
    data: Annotated[
        str | None,
        Option(
            help="Real samples: a folder of images, or a .npy, .npz or .csv file.", show_default="bundled"
        ),
    ] = None,
    budget: Annotated[
        str | None, Option(help="Name the best arm whose p95 is within this, such as 20ms.")
    ] = None,
    report: Report = None,
    seed: int = 0,
    label: Annotated[str | None, Option(help="One class, by index or name.", show_default="all")] = None,
    condition: Conditions = None,
    guidance: Annotated[float | None, Option(show_default="1, none")] = None,
    solver: Annotated[str | None, Option(help="euler, midpoint or heun, for velocity models.")] = None,
    subset: Annotated[
        int | None, Option(help="Samples that also make a many-step run.", show_default="2,000; images 32")
    ] = None,
    timeout: Annotated[float | None, Option(help="Seconds.", show_default="3600")] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Compare a running server's models and step counts, on the same noise. Ctrl-C cancels."""
    check_report(report, force, inputs=parse_condition_paths(condition).values())
    options: dict[str, Any] = {
        "steps": read_numbers(steps, "--steps", int),
        "n": n,
        "budget": None if budget is None else read_duration(budget, "--budget"),
        "report": report is not None,
        "seed": seed,
        "label": label,
        "condition": read_conditions(condition),
        "guidance": guidance,
        "solver": solver,
        "subset": subset,
        "timeout": timeout,
    }
    with connect(url) as client:
        if data and (model := next((one for one in client.models() if one.id == models[0]), None)):
            options |= _read(data, model, label)
        with progress_bar() as show:
            comparison = asdict(client.compare(models, progress=show, **options))

    page = comparison.pop("report")
    if as_json:
        print_json(comparison)
    else:
        for table in tables.tables(comparison):
            print(table.title)
            print_table(table.columns, table.rows)
            print()
        for line in [*tables.method(comparison), "", comparison["verdict"]["text"]]:
            print(plain(line))
    if report:  # last, so that a failed write does not lose the result
        write_report(report, page, force)


def _read(source: str, model: "Model", label: str | None) -> dict[str, Any]:
    """The data, at the model's size; and the labels that make the arms like it."""
    import numpy as np

    from fewstep_models.data import DataError, read
    from fewstep_models.data.base import class_numbers
    from fewstep_models.spec import class_key

    data = read(source, shape=tuple((model.decoder and model.decoder["shape"]) or model.shape))
    for note in data.notes:
        print(plain(note), file=sys.stderr)
    if data.labels is None or not model.labels:
        return {"data": data.samples}
    try:
        labels = data.labels_among(model.labels)
    except DataError as error:
        if label is not None:
            raise
        print(plain(f"labels are drawn evenly, since {error}"), file=sys.stderr)
        return {"data": data.samples}
    if label is None:
        return {"data": data.samples, "label": np.random.default_rng(0).permutation(labels)[:MOST_LABELS]}
    index = class_numbers(model.labels).get(class_key(label))
    if not (labels == index).any():
        raise FewstepError(f"{label!r} must be a class of both {model.id} and {source}")
    return {"data": data.samples[labels == index], "label": index}
