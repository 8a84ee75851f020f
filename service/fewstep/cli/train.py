import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from fewstep.cli.options import Force
from fewstep.cli.output import announce, print_table, progress_bar, shape_text
from fewstep.logs import plain

if TYPE_CHECKING:
    from fewstep_models.checkpoint import Checkpoint
    from fewstep_models.training.run import Run


def option(panel: str, meaning: str, default: str | bool = True, **limits: Any) -> Any:
    return Option(help=meaning, rich_help_panel=panel, show_default=default, **limits)


MODEL, METHOD, BUDGET = "Network and teacher", "Methods", "Budget and optimiser"
FIGURES = ("straightness", "transport_cost", "one_step_error", "sliced_w2")


def train(
    method: Annotated[
        str,
        Argument(
            help="fm, reflow, shortcut, meanflow, progressive, ctm, ayf, ayf-emd, ayf-lmd or consistency."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The checkpoint to write.")],
    data: Annotated[
        str | None,
        Option(
            help="A folder of images, a .npy, .npz or .csv file, or `ring` or `fashion`.",
            show_default="the teacher's own samples",
        ),
    ] = None,
    size: Annotated[
        int | None, Option(min=1, max=1024, help="Crop and resize pictures to this side.", show_default="32")
    ] = None,
    teacher: Annotated[
        Path | None, option(MODEL, "A velocity model to learn from, and to start from.")
    ] = None,
    guide: Annotated[Path | None, option(MODEL, "A weaker model, which guides the teacher.")] = None,
    guide_weight: Annotated[float | None, option(MODEL, "w in guide + w·(teacher − guide).", "2")] = None,
    init: Annotated[Path | None, option(MODEL, "Start from this model's network and weights.")] = None,
    width: Annotated[int | None, option(MODEL, "Of a new network.", "by the data", min=4, max=8192)] = None,
    depth: Annotated[int | None, option(MODEL, "Of a new network.", "6", min=1, max=100)] = None,
    coupling: Annotated[
        Literal["independent", "ot"] | None, option(METHOD, "How fm pairs noise with data.", "independent")
    ] = None,
    discrete: Annotated[
        bool | None,
        Option(
            "--discrete/--continuous",
            help="The time of consistency.",
            rich_help_panel=METHOD,
            show_default="discrete with a teacher",
        ),
    ] = None,
    rounds: Annotated[
        int | None, option(METHOD, "Each keeps a checkpoint.", "reflow 1, progressive 5", min=1, max=100)
    ] = None,
    pairs: Annotated[
        int | None, option(METHOD, "Samples that the teacher makes.", "500,000; images 10,000", min=1)
    ] = None,
    teacher_steps: Annotated[
        int | None, option(METHOD, "Midpoint steps for each.", "32; images 12", min=1)
    ] = None,
    jump_share: Annotated[
        float | None,
        option(METHOD, "Of a batch, that learns jumps.", "0.25; 0.75 with a teacher", min=0.01, max=1),
    ] = None,
    label_dropout: Annotated[
        float, option(METHOD, "The share of rows with the null label.", min=0, max=1)
    ] = 0.1,
    iterations: Annotated[
        int | None, option(BUDGET, "For each round.", "10,000; images 5,000", min=1)
    ] = None,
    minutes: Annotated[float | None, option(BUDGET, "A time budget for the whole run.", min=0.001)] = None,
    batch: Annotated[int | None, option(BUDGET, "Rows in an iteration.", "1,024; images 64", min=4)] = None,
    learning_rate: Annotated[float | None, option(BUDGET, "At its peak.", "0.004 or less", min=1e-12)] = None,
    ema: Annotated[float, option(BUDGET, "The decay of the saved, averaged weights.", min=0, max=1)] = 0.999,
    seed: Annotated[int, option(BUDGET, "Of all that is random.", min=0, max=2**63 - 1)] = 0,
    device: Annotated[
        str | None, Option(help="cpu, cuda or cuda:N.", show_default="CUDA if there is one")
    ] = None,
    precision: Annotated[
        Literal["float32", "bfloat16"] | None,
        Option(show_default="bfloat16 for images, if the device has it"),
    ] = None,
    compile: Annotated[
        bool, Option("--compile", help="Compile the loss first: quicker for long runs.")
    ] = False,
    half: Annotated[bool, Option("--half", help="Store the weights in half precision.")] = False,
    force: Force = False,
) -> None:
    """Train or distil a model. If it is stopped, the same command goes on from there."""
    given = dict(locals())
    # Torch's threads would spin for each other, which is many times slower if another program has a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    # torch's forward-mode derivatives call it themselves, which users cannot change.
    warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)
    from fewstep_models.checkpoint import Checkpoint, locate
    from fewstep_models.training.options import Options
    from fewstep_models.training.run import Run

    models: dict[str, Any] = {
        name: Checkpoint.open(locate(given[name])) for name in ("teacher", "guide", "init") if given[name]
    }
    run = Run(Options(**given | models))
    _introduce(run)
    written = []
    with _interruption() as signals, progress_bar() as show, closing(run.events()) as events:
        for event in events:
            if isinstance(event, Checkpoint):
                written.append(event)
            else:
                show(event.stage, event.done, "" if event.loss is None else f"loss {event.loss:.4f}")
            if signals:
                break
    if len(written) < len(run.outputs):
        print("stopped; the same command goes on from here")
        raise Exit(128 + signals[0])
    if method == "reflow":
        _print_rounds(written)
    announce(output)


def _introduce(run: "Run") -> None:
    from fewstep_models.data.base import some

    setting, data = run.setting, run.data
    if data:
        classes = f", in {len(data.classes)} classes: {some(list(data.classes))}" if data.classes else ""
        print(plain(f"{len(data.samples):,} samples of shape {shape_text(run.spec.shape)}{classes}"))
        for note in data.notes:
            print(plain(note))
    doing = "resuming" if setting.workspace.resumed else "training"
    print(
        plain(f"{doing} on {setting.device} in {setting.precision}; see {setting.options.picture}"),
        flush=True,
    )


def _print_rounds(rounds: list["Checkpoint"]) -> None:
    rows = {"teacher": rounds[0].spec.source["teacher_figures"]}
    rows |= {one.path.name: one.spec.source["figures"] for one in rounds}
    print_table(
        ["model", "straightness", "transport cost", "one-step error", "sliced W₂"],
        ([name, *(f"{figures[key]:.4g}" for key in FIGURES)] for name, figures in rows.items()),
    )


@contextmanager
def _interruption() -> Iterator[list[int]]:
    """Notes Ctrl-C and SIGTERM, so that they act between iterations, where the state is whole."""
    signals: list[int] = []

    def note(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once

    earlier = {stop: signal.signal(stop, note) for stop in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        for stop, handler in earlier.items():
            signal.signal(stop, handler)
