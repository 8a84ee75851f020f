"""Reads the file format of torch before 1.6, which `torch.load` opens only with arbitrary code execution.

The file is five pickles (magic number, format version, platform, object, storage keys), and then for each
key a little-endian int64 element count and the elements.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor

from fewstep_models.importers.unpickle import Inert, InertTensor, RestrictedUnpickler, load_pickle
from fewstep_models.spec import require

STORAGE_DTYPES = {
    "torch.DoubleStorage": torch.float64,
    "torch.FloatStorage": torch.float32,
    "torch.HalfStorage": torch.float16,
    "torch.BFloat16Storage": torch.bfloat16,
    "torch.ComplexDoubleStorage": torch.complex128,
    "torch.ComplexFloatStorage": torch.complex64,
    "torch.LongStorage": torch.int64,
    "torch.IntStorage": torch.int32,
    "torch.ShortStorage": torch.int16,
    "torch.CharStorage": torch.int8,
    "torch.ByteStorage": torch.uint8,
    "torch.BoolStorage": torch.bool,
}


@dataclass
class Storage:
    dtype: torch.dtype
    elements: Tensor | None = None  # (element count,), once the pickles have been read


class StorageView(InertTensor):
    def build_tensor(self) -> Tensor:
        storage, offset, shape, strides, _requires_grad, _hooks, *view_flags = self.arguments
        require(not any(view_flags), "it holds a negated or conjugated view; save its state dict again")
        return storage.elements.as_strided(shape, strides, offset)


class Parameter(InertTensor):
    def build_tensor(self) -> Tensor:
        return self.arguments[0].build_tensor()


class TensorWithAttributes(InertTensor):
    def build_tensor(self) -> Tensor:
        stand_in, _type, arguments, _attributes = self.arguments
        return stand_in(*arguments).build_tensor()


class Latin1Bytes:
    """Pickle protocol 2 writes `bytes` as a call of `codecs.encode`."""

    def __new__(cls, text: str, _encoding: str) -> Any:
        return text.encode("latin-1")


ALLOWED_GLOBALS: dict[str, object] = {
    **STORAGE_DTYPES,
    **{str(dtype): dtype for dtype in STORAGE_DTYPES.values()},
    **dict.fromkeys(["torch.Tensor", "torch.Size", "torch.device", "collections.Counter"], Inert),
    **{
        f"{module}.{name}": Inert
        for module in ("builtins", "__builtin__")
        for name in ("set", "complex", "bytearray")
    },
    "torch._utils._rebuild_tensor_v2": StorageView,
    "torch._utils._rebuild_parameter": Parameter,
    "torch._utils._rebuild_parameter_with_state": Parameter,
    "torch._tensor._rebuild_from_type_v2": TensorWithAttributes,
    "_codecs.encode": Latin1Bytes,
}


class _TorchUnpickler(RestrictedUnpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="utf-8")  # of strings that Python 2 wrote
        self.storages: dict[str, Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        return ALLOWED_GLOBALS.get(f"{module}.{name}") or super().find_class(module, name)

    def persistent_load(self, identifier: Any) -> Storage:
        _kind, dtype, key, _device, _element_count, view = identifier
        if view is not None:
            raise ValueError(f"storage {key} is a view of another storage")
        return self.storages.setdefault(key, Storage(dtype))


def load_legacy_torch(path: Path) -> Any:
    """The saved object, with an `InertTensor` for each tensor."""
    with path.open("rb") as file:
        for _ in range(3):
            load_pickle(file)
        unpickler = _TorchUnpickler(file)
        saved_object = unpickler.load()
        for key in load_pickle(file):
            storage = unpickler.storages.pop(key)
            header = file.read(8)
            size_bytes = int.from_bytes(header, "little") * storage.dtype.itemsize
            if len(header) < 8 or size_bytes > path.stat().st_size - file.tell():
                raise EOFError(f"storage {key} ends past the end of the file")
            storage.elements = torch.empty(size_bytes // storage.dtype.itemsize, dtype=storage.dtype)
            file.readinto(storage.elements.view(torch.uint8).numpy().data)
    if unpickler.storages:
        raise EOFError(f"storage {min(unpickler.storages)} is missing")
    return saved_object
