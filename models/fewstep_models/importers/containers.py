"""Opens each kind of file as one flat table of named tensors."""

import json
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from fewstep_models.checkpoint import METADATA_KEY
from fewstep_models.errors import CheckpointError, FewstepError, first_line, missing_extra
from fewstep_models.importers.legacy_torch import load_legacy_torch
from fewstep_models.importers.unpickle import Inert, InertTensor, from_bytes, load_pickle, load_torch
from fewstep_models.sniff import container
from fewstep_models.spec import require

WRAPPERS = {"module", "_orig_mod"}  # names that DataParallel and torch.compile add
OPTIMISER = {"opt", "opt_state", "optim", "optimizer"}

Stored = Tensor | Callable[[], Tensor]  # a tensor, or a way to read it


@dataclass
class Contents:
    tensors: dict[str, Stored]  # by their paths, joined with dots
    args: dict[str, Any]  # the training run's options, where the file has them


def read(file: Path) -> Contents:
    kind = container(file)
    if kind is None:
        raise CheckpointError("it is not a PyTorch, safetensors, pickle, msgpack or Orbax file")
    try:
        tree = READERS[kind](file)
        args = tree.get("args") if isinstance(tree, dict) else None
        args = args.state if isinstance(args, Inert) else args
        return Contents(dict(_flatten(tree, (), set())), args if isinstance(args, dict) else {})
    except (FewstepError, PermissionError):
        raise
    except Exception as error:  # each library has its own ways to say so
        raise CheckpointError(
            f"it is truncated or damaged; download it again ({first_line(error)})"
        ) from None


def _flatten(node: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, Stored]]:
    if isinstance(node, Tensor | partial | InertTensor):
        yield ".".join(path), node.build_tensor if isinstance(node, InertTensor) else node
    elif isinstance(node, dict | list) and id(node) not in seen:
        seen = {*seen, id(node)}
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            parts = [part for part in str(key).replace("/", ".").split(".") if part not in WRAPPERS]
            if not OPTIMISER.intersection(parts):
                yield from _flatten(child, (*path, *parts), seen)


def _torch(file: Path) -> Any:
    with zipfile.ZipFile(file) as archive:
        require(
            any(name.endswith("data.pkl") for name in archive.namelist()),
            "it is a zip archive; unpack it first",
        )
    return load_torch(file)


def _pickle(file: Path) -> Any:
    with file.open("rb") as opened:
        return load_pickle(opened)


def _safetensors(file: Path) -> Any:
    opened = safe_open(file, framework="pt")
    require(
        METADATA_KEY not in (opened.metadata() or {}), "it is a fewstep checkpoint already; serve it as it is"
    )
    return {name: partial(opened.get_tensor, name) for name in opened.keys()}  # noqa: SIM118


def _msgpack(file: Path) -> Any:
    def array(_: int, payload: bytes) -> Stored:
        shape, dtype, data = msgpack.unpackb(payload)
        return partial(from_bytes, data, dtype, shape)

    with file.open("rb") as opened:
        tree = msgpack.Unpacker(opened, ext_hook=array, max_buffer_size=2**31 - 1).unpack()
    require(
        not str(tree.get("step")).startswith("PLACEHOLDER"),
        "it holds only placeholders; its arrays are in the rest of its folder, with manifest.ocdbt",
    )
    return tree


def _orbax(manifest: Path) -> Any:
    try:
        import tensorstore
    except ImportError:
        raise missing_extra("reading Orbax checkpoints", "orbax") from None
    metadata = json.loads(manifest.with_name("_METADATA").read_text())
    driver = "zarr3" if metadata.get("use_zarr3") else "zarr"

    def array(name: str) -> Tensor:
        store = {
            "driver": "ocdbt",
            "base": {"driver": "file", "path": f"{manifest.parent.resolve()}/"},
            "path": name,
        }
        spec = {"driver": driver, "kvstore": store, "fill_missing_data_reads": False}
        try:
            return torch.from_numpy(np.asarray(tensorstore.open(spec).result().read().result(), np.float32))
        except ValueError:
            raise CheckpointError(f"its folder is incomplete or damaged: {name} cannot be read") from None

    leaves = (
        leaf for leaf in metadata["tree_metadata"].values() if leaf["value_metadata"]["value_type"] != "None"
    )
    names = (".".join(str(part["key"]) for part in leaf["key_metadata"]) for leaf in leaves)
    return {name: partial(array, name) for name in names}


READERS: dict[str, Callable[[Path], Any]] = {
    "torch": _torch,
    "old-torch": load_legacy_torch,
    "pickle": _pickle,
    "safetensors": _safetensors,
    "msgpack": _msgpack,
    "orbax": _orbax,
}
