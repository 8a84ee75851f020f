"""The research formats, and how to tell them apart."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fewstep_models.errors import CheckpointError
from fewstep_models.importers import adm, flax, sit, song
from fewstep_models.importers.containers import Contents
from fewstep_models.importers.conversion import Conversion
from fewstep_models.spec import Spec, require


class Format(NamedTuple):
    mark: str  # matches a tensor's name in this format, and in none of those below it
    roots: str  # matches the network's outermost layers
    convert: Callable[[Conversion], Spec]
    averages: tuple[str, ...] = ()  # which EMA to take, where there are several


FORMATS = {
    "shortcut-models": Format(r"\bDiTBlock_\d", flax.SHORTCUT_ROOTS, flax.shortcut_models),
    "meanflow": Format(r"\badaLN_modulation\.layers_1\b", flax.MEANFLOW_ROOTS, flax.meanflow),
    "meanflow-sit": Format(r"\br_embedder\.", sit.ROOTS, sit.meanflow_sit),
    "sit": Format(r"\badaLN_modulation\.1\b", sit.ROOTS, sit.sit),
    "rectified-flow": Format(r"\ball_modules\.", song.RECTIFIED_ROOTS, song.rectified_flow),
    "py-meanflow": Format(
        r"\benc\.\d+x\d+_", song.PY_MEANFLOW_ROOTS, song.py_meanflow, ("net_ema1", "net_ema")
    ),
    # Of the two examples, only TorchCFM's resamples by convolutions.
    "torchcfm": Format(
        r"^(net|ema)_model\.input_blocks\.|\binput_blocks\.\d+\.0\.op\.", adm.ROOTS, adm.torchcfm
    ),
    "fb-flow-matching": Format(r"\binput_blocks\.", adm.ROOTS, adm.fb_flow_matching),
}
ADM = ("torchcfm", "fb-flow-matching")
ADM_WRAPPERS = r"^(net_model|ema_model|model\.model)\."


def recognise(contents: Contents, stated: str | None) -> str:
    require(stated in (None, *FORMATS), f"--from must be one of {', '.join(FORMATS)}, not {stated!r}")
    names = "\n".join(contents.tensors)
    found = next(
        (name for name, entry in FORMATS.items() if re.search(entry.mark, names, re.MULTILINE)), None
    )
    if found == "torchcfm" and "discrete_flow_matching" in contents.args:
        found = "fb-flow-matching"
    if (
        found in ADM
        and stated in ADM
        and not contents.args
        and not re.search(ADM_WRAPPERS, names, re.MULTILINE)
    ):
        return stated or found  # a bare state dict of either may be configured like the other
    if found is None:
        some = ", ".join(repr(name[:60]) for name in list(contents.tensors)[:3])
        seen = f"its tensors begin {some}" if some else "it holds no tensors"
        raise CheckpointError(f"it is in none of the formats {', '.join(FORMATS)}: {seen}")
    require(stated in (None, found), f"it is in the format {found}, not {stated}; leave --from out")
    return found
