"""The checkpoint format: one safetensors file, with a JSON document in its metadata."""

import hashlib
import json
import math
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from safetensors import SafetensorError, safe_open

from fewstep_models.errors import CheckpointError
from fewstep_models.files import write_atomically
from fewstep_models.schema import parse
from fewstep_models.sniff import container
from fewstep_models.spec import Spec, require

if TYPE_CHECKING:
    from torch import Tensor

    from fewstep_models.networks import Network

FORMAT_VERSION = 1
METADATA_KEY = "fewstep"
BUNDLED = Path(__file__).parent / "bundled"


@dataclass(frozen=True)
class Checkpoint:
    """A file whose description has been read and checked. Only `load` and `save` need torch."""

    path: Path
    spec: Spec
    revision: str  # a hash of the file
    parameters: int  # numbers in its tensors
    file: Path  # what is read: `path`, or a copy of it

    @classmethod
    def open(cls, path: str | os.PathLike[str], copy: Path | None = None) -> Self:
        path = Path(path)
        source = copy or path
        with blaming(path):
            if container(source) not in ("safetensors", None):
                raise CheckpointError(import_advice(path))
            revision = _hash(source)
            with safe_open(source, framework="numpy") as file:
                parameters = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
                require(METADATA_KEY in (file.metadata() or {}), import_advice(path))
                return cls(path, _read_spec(file.metadata()), revision, parameters, source)

    def load(self) -> "Network":
        """The network, in float32 on the CPU."""
        import torch

        from fewstep_models.networks import assemble

        with blaming(self.path), safe_open(self.file, framework="pt") as file:
            # Copies, since the tensors map the file, and someone may write over it while we serve.
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            weights = {
                name: tensor.to(torch.float32 if tensor.is_floating_point() else tensor.dtype, copy=True)
                for name, tensor in weights.items()
            }
            require(_hash(self.file) == self.revision, "the file changed after it was opened")
            return assemble(self.spec, weights)


def locate(name: str | os.PathLike[str]) -> Path:
    """The path that a user typed; a bundled model may be given by its name alone."""
    path = Path(name).expanduser()
    bundled = BUNDLED / f"{path.name}.safetensors"
    return bundled if str(path) == path.name and not path.exists() and bundled.exists() else path


def import_advice(path: Path) -> str:
    stem = path.resolve().stem + ("-imported" if path.suffix == ".safetensors" else "")
    command = shlex.join(["fewstep", "import", str(path), "-o", f"{stem}.safetensors"])
    return f"it has no fewstep description; if it is a research checkpoint, convert it first: {command}"


def save(
    path: str | os.PathLike[str], spec: Spec, weights: Mapping[str, "Tensor"], *, overwrite: bool
) -> None:
    """Writes a checkpoint that is known to load. It appears whole or not at all."""
    from safetensors.torch import save_file

    from fewstep_models.networks import assemble

    metadata = {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(spec)})}
    tensors, addresses = {}, set()
    for name, weight in weights.items():
        tensor = weight.detach().cpu().contiguous()
        tensors[name] = tensor.clone() if tensor.data_ptr() in addresses else tensor  # tied weights
        addresses.add(tensor.data_ptr())
    assemble(_read_spec(metadata), tensors)
    with write_atomically(Path(path), overwrite=overwrite) as temporary_path:
        try:
            save_file(tensors, temporary_path, metadata)
        except SafetensorError as error:  # how it reports a full disk
            raise OSError(str(error)) from error


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turns a failure to read `path` into one line that names it."""
    try:
        yield
    except CheckpointError as error:
        raise CheckpointError(f"{path}: {error}") from None
    except SafetensorError as error:
        raise CheckpointError(f"{path}: not a whole safetensors file ({error})") from None
    except OSError as error:
        raise CheckpointError(f"{path}: {error.strerror or error}") from None


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _read_spec(metadata: dict[str, str]) -> Spec:
    try:
        document = parse(dict, json.loads(metadata[METADATA_KEY]), "the description")
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"its description is not JSON ({error})") from None
    version = document.pop("format_version", None)
    require(
        version == FORMAT_VERSION,
        f"its format version is {version!r}, and this fewstep reads {FORMAT_VERSION}; upgrade fewstep",
    )
    return parse(Spec, document, "description")
