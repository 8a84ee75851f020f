"""Reads pickles without running them. Each name that one may call leads to an inert stand-in."""

import pickle
import re
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from fewstep_models.errors import CheckpointError


class Inert:
    """Keeps the arguments and the state that a pickle gives it, and does nothing with them."""

    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "Inert":
        instance = super().__new__(cls)
        instance.arguments = arguments
        return instance

    def __setstate__(self, state: Any) -> None:
        self.state = state


class InertTensor(Inert):
    def build_tensor(self) -> Tensor:
        raise NotImplementedError


class Array(InertTensor):
    """A NumPy array, as pickle protocols to 4 write it, or else as protocol 5 does."""

    def build_tensor(self) -> Tensor:
        if self.state:
            _, shape, dtype, is_fortran, data = self.state
        else:
            data, dtype, shape, order = self.arguments
            is_fortran = order == "F"
        code = dtype.arguments[0]
        name = {"f2": "float16", "f4": "float32", "f8": "float64"}.get(code, code)
        if dtype.state[1] == ">":
            raise CheckpointError("its arrays are big-endian")
        tensor = from_bytes(data, name, shape[::-1] if is_fortran else shape)
        return tensor.permute(*reversed(range(len(shape)))) if is_fortran else tensor


def from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> Tensor:
    if dtype not in ("float16", "bfloat16", "float32", "float64"):
        raise CheckpointError(f"it holds weights of type {dtype!r}, not floating-point numbers")
    with warnings.catch_warnings(action="ignore"):  # that the bytes are read-only; nothing writes to them
        return torch.frombuffer(data, dtype=getattr(torch, dtype)).view(tuple(shape))


def _stand_ins() -> dict[str, type]:
    inert = [
        "argparse.Namespace",
        "pathlib.PosixPath",
        "pathlib._local.PosixPath",
        "numpy.dtype",
        "numpy.ndarray",
    ]
    inert += [f"optax._src.transform.ScaleBy{kind}State" for kind in ("Adam", "Schedule")]
    inert += ["optax._src.base.EmptyState", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"]
    makers = ("multiarray._reconstruct", "numeric._frombuffer")
    arrays = [f"numpy.{core}.{maker}" for core in ("core", "_core") for maker in makers]
    # torch's unpickler knows a class by its identity, so each name needs its own.
    return {name: type(name, (Array if name in arrays else Inert,), {}) for name in inert + arrays}


STAND_INS = _stand_ins()


class RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        full = f"{module}.{name}"
        if full == "collections.OrderedDict":
            return OrderedDict
        if full not in STAND_INS:
            raise _refusal(full)
        return STAND_INS[full]


def load_pickle(file: IO[bytes]) -> Any:
    return RestrictedUnpickler(file).load()


def load_torch(path: Path) -> Any:
    allowed: list[Any] = [(stand_in, name) for name, stand_in in STAND_INS.items()]
    try:
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise _refusal(found[1]) from None
        if re.search(r"Unsupported operand 149\b", str(error)):  # FRAME, which protocols 4 and 5 begin with
            raise CheckpointError(
                "it has a pickle protocol above 3, which cannot be read safely; save it with torch's default"
            ) from None
        raise CheckpointError("its pickle is damaged, or holds more than tensors and plain data") from None


def _refusal(name: str) -> CheckpointError:
    return CheckpointError(
        f"its pickle would call {name[:100]!r}, which is not allowed, so it was refused and nothing ran; "
        "if you trust the file, save its state dict alone, and import that"
    )
