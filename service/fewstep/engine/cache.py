"""The disk cache of compiled programs."""

import fcntl
import hashlib
import inspect
import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from fewstep_models.errors import FewstepError
from fewstep_models.program import Program

MAX_BYTES = 20 * 2**30  # a package holds its weights, and the least recently used go first


def package_path(cache: Path, program: Program, device: torch.device) -> Path:
    """Where `program` is kept once compiled. The name changes with all that the result depends on."""
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = cache.stat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise FewstepError("the compile cache holds code, so it must be a folder that only you can write to")
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    cpu = sorted(name for name, has in torch.cpu.get_capabilities().items() if has is True)
    key = hashlib.sha256(repr((torch.__version__, gpu, cpu, torch.get_num_threads())).encode())
    sources = {inspect.getfile(type(module)) for module in program.modules()}
    sources |= {inspect.getfile(Program), str(Path(__file__).with_name("compiler.py"))}
    for source in sorted(Path(name).read_bytes() for name in sources):
        key.update(source)
    return cache / f"{program.revision}-{program.precision}-{key.hexdigest()[:16]}.pt2"


class Claim:
    """The right to compile into a cache, which one process holds at a time. It ends with the process."""

    def __init__(self, cache: Path) -> None:
        self._folder = os.open(cache, os.O_RDONLY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._folder)

    def take(self) -> bool:
        try:
            fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)  # without locks, as on NFS, work is only repeated
        return True


def load(package: Path, device: torch.device) -> Callable[..., Tensor]:
    with zipfile.ZipFile(package) as archive:  # torch ignores the checksums, and would run damaged code
        if archive.testzip():
            raise FewstepError("its package in the cache is damaged")
    # The loader behind `aoti_load_package`, which would import the whole compiler while requests wait.
    # Single-threaded, it takes no locks and records no events, as a graph capture requires.
    index = device.index if device.type == "cuda" else -1
    loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", True, 1, index)
    with suppress(OSError):  # a read-only cache still serves
        package.touch()
    return lambda *inputs: loader.run(list(inputs))[0]


def prune(cache: Path) -> None:
    total = 0
    for package in sorted(cache.glob("*.pt2"), key=lambda path: -path.stat().st_mtime):
        if total > MAX_BYTES:
            package.unlink(missing_ok=True)
        else:
            total += package.stat().st_size
