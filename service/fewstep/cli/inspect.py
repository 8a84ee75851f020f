from collections.abc import Iterable
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from fewstep.cli.options import AsJson
from fewstep.cli.output import print_json, print_table, shape_text, steps_text

if TYPE_CHECKING:
    from fewstep_models.checkpoint import Checkpoint


def inspect(
    file: Annotated[Path, Argument(help="A checkpoint, or a bundled model's name.")], as_json: AsJson = False
) -> None:
    """Describe a checkpoint file."""
    from fewstep_models.checkpoint import Checkpoint, locate

    checkpoint = Checkpoint.open(locate(file))
    if as_json:
        print_json(
            {"revision": checkpoint.revision, "parameters": checkpoint.parameters, **asdict(checkpoint.spec)}
        )
    else:
        describe(checkpoint)


def describe(checkpoint: "Checkpoint") -> None:
    spec = checkpoint.spec
    names = _some(name.partition(",")[0] for name in spec.labels)
    channels = f"the first {spec.guided_channels} channels" if spec.guided_channels else "all channels"
    facts = {
        "method": spec.method,
        "network": f"{spec.network} ({_pairs(spec.settings)})",
        "parameters": f"{checkpoint.parameters:,}",
        "shape": shape_text(spec.shape),
        "steps": steps_text(spec.step_counts, spec.default_steps),
        "classes": spec.labels and f"{len(spec.labels)}: {names}",
        "guidance": spec.null_label is not None and f"on {channels}",
        "conditions": _pairs({name: shape_text(shape) for name, shape in spec.conditions.items()}),
        "decoder": spec.decoder and _pairs(asdict(spec.decoder)),
        "revision": checkpoint.revision,
        **{name: _pairs(fact) if isinstance(fact, dict) else str(fact) for name, fact in spec.source.items()},
    }
    print_table(None, [(name, fact) for name, fact in facts.items() if fact])


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{name} {_brief(value)}" for name, value in values.items() if value is not None)


def _brief(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"({_some(map(_brief, value))})"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _some(items: Iterable[str]) -> str:
    first = list(islice(items, 11))
    return ", ".join(first if len(first) <= 10 else [*first[:10], "…"])
