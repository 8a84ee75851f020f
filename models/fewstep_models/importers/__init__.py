"""Converts research checkpoints. Each format is a mapping of names and conventions onto a shared network."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from fewstep_models.checkpoint import Checkpoint, blaming, save
from fewstep_models.errors import CheckpointError, first_line
from fewstep_models.importers import containers, weights
from fewstep_models.importers.conversion import Conversion, Flags
from fewstep_models.importers.formats import FORMATS, recognise
from fewstep_models.sniff import research_file
from fewstep_models.spec import require

__all__ = ["Flags", "convert"]

Progress = Callable[[str, float], None]  # a stage, and the share of it that is done


def convert(
    source: Path, output: Path, flags: Flags, show: Progress = lambda *_: None, force: bool = False
) -> Checkpoint:
    """Writes `output`, whole or not at all."""
    with blaming(source):
        file = research_file(source)
        if file is None:
            raise CheckpointError("this folder holds no Flax or Orbax checkpoint; name the file itself")
        show("reading", 0)
        job = _open(file, flags, partial(show, "converting"))
        show("reading", 1)
        try:
            spec = FORMATS[job.found["format"]].convert(job)
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            cause = first_line(error)
            raise CheckpointError(
                f"its tensors do not fit the format {job.found['format']} ({cause})"
            ) from None
        job.weights.require_all_taken()
        show("writing", 0)
        save(output, replace(spec, source=job.found), job.tensors, overwrite=force)
        show("writing", 1)
    return Checkpoint.open(output)


def _open(file: Path, flags: Flags, on_progress: Callable[[float], None]) -> Conversion:
    """Once this returns, the file's other sets of weights take no memory."""
    contents = containers.read(file)
    name = recognise(contents, flags.format)
    require(
        not flags.trained_steps or name == "shortcut-models", f"--trained-steps is not for the format {name}"
    )
    sets = weights.sets_of(contents.tensors, FORMATS[name].roots)
    chosen = weights.choose(sets, flags.weights, FORMATS[name].averages)
    tensors = weights.named_shadows(sets) if chosen == weights.SHADOWS else sets[chosen]
    others = ", ".join(other for other in sets if other != chosen)
    kind = "" if chosen == weights.BARE else " (EMA)" if weights.is_average(chosen) else " (raw)"
    found = {
        "format": name,
        "file": file.parent.name if file.name in ("checkpoint", "manifest.ocdbt") else file.name,
        "weights": chosen + kind + (f"; the file also has {others}" if others else ""),
    }
    return Conversion(weights.Weights(tensors, on_progress), contents.args, flags, found=found)
