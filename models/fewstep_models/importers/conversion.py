"""One import in progress: the file's weights, the user's flags, and what has been found."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from fewstep_models.errors import CheckpointError
from fewstep_models.importers import labels
from fewstep_models.importers.weights import Layer, Weights
from fewstep_models.spec import FM_STEPS, Decoder, Spec, require

VAE_CHANNELS = 4


@dataclass(frozen=True)
class Flags:
    """What a user says of a file. `fewstep import --help` explains each."""

    format: str | None = None
    method: str | None = None
    weights: str | None = None
    heads: int | None = None
    head_width: int | None = None
    size: int | None = None
    trained_steps: int | None = None
    vae: str | None = None
    labels: Path | None = None


@dataclass
class Conversion:
    weights: Weights
    args: dict[str, Any]
    flags: Flags
    tensors: dict[str, Tensor] = field(default_factory=dict)  # under our names
    found: dict[str, str] = field(default_factory=dict)  # shown to the user, and kept in the checkpoint
    questions: list[str] = field(default_factory=list)  # that only the user can answer

    def put(self, name: str, layer: Layer) -> None:
        self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"] = layer

    def method(self, *choices: str, ask: bool = False) -> str:
        """The first of `choices`, unless the file cannot tell."""
        given = self.flags.method
        require(
            given in (None, *choices),
            f"this format holds {' or '.join(choices)} models, not --method {given}",
        )
        if ask and not given:
            self.questions.append(f"how it was trained (--method {'|'.join(choices)})")
        return given or choices[0]

    def size(self, known: int | None, certain: bool = False) -> int:
        """The side of the state. `known` is that of a released model, or else the file's own, and certain."""
        given = self.flags.size
        require(
            not certain or given in (None, known), f"its weights are for size {known}, not --size {given}"
        )
        if not given and not known:
            self.questions.append("the side of its state (--size N; of the latent, if it has a VAE)")
        elif not given and not certain:
            self.found["size"] = f"{known}, as in the released model of these shapes"
        return given or known or 0

    def heads(self, known: dict[str, int] | None) -> dict[str, int]:
        """`{"heads": N}` or `{"head_width": N}`."""
        flags = self.flags
        require(not (flags.heads and flags.head_width), "give --heads or --head-width, not both")
        if flags.heads:
            return {"heads": flags.heads}
        if flags.head_width:
            return {"head_width": flags.head_width}
        if known:
            [(name, value)] = known.items()
            self.found[name.replace("_", " ")] = f"{value}, as in the released model of these shapes"
        else:
            self.questions.append("its attention heads (--heads N, or --head-width N)")
        return known or {}

    def decoder(self, channels: int, vae: str | None = None, latent_scale: float = 0.18215) -> Decoder | None:
        """`vae` is the format's own, if it works in latents."""
        given = self.flags.vae
        if given == "none" or not (given or vae):
            return Decoder("clamp") if channels in (1, 3) else None
        require(vae is not None, "this format works in pixels; leave --vae out")
        if not given and channels != VAE_CHANNELS:
            self.questions.append(
                f"what decodes its {channels} channels (--vae NAME, or --vae none for pixels)"
            )
        return Decoder("vae", _locate_vae(given) if given else vae, latent_scale)

    def classes(self, count: int, has_null: bool) -> dict[str, Any]:
        return {"labels": labels.names(count, self.flags.labels), "null_label": count if has_null else None}

    def describe(self, method: str, **description: Any) -> Spec:
        """The model, once nothing is left to ask."""
        if self.questions:
            raise CheckpointError(f"the file does not tell {', nor '.join(self.questions)}")
        require(
            not self.flags.labels or "labels" in description, "this model has no classes; leave --labels out"
        )
        return Spec(method, default_steps=FM_STEPS if method == "fm" else 1, **description)


def _locate_vae(name: str) -> str:
    """A folder by its full path, so that the server finds it from anywhere; else a name on the Hub."""
    folder = Path(name).expanduser()
    for candidate in (folder / "vae", folder):
        if (candidate / "config.json").is_file():
            return str(candidate.resolve())
    if name in ("mse", "ema", "sd-vae-ft-mse", "sd-vae-ft-ema") and not folder.exists():
        return f"stabilityai/sd-vae-ft-{name[-3:]}"
    if folder.exists() or name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise CheckpointError(
            f"--vae {name} is neither a folder with a config.json, nor a name like stabilityai/sd-vae-ft-mse"
        )
    return name
