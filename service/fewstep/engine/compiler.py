"""Compiles one program ahead of time, in a child process of low priority."""

import os
import shutil
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch

from fewstep.engine import cache
from fewstep.engine.pipe import Child, Pipe
from fewstep_models.device import choose_device
from fewstep_models.errors import FewstepError
from fewstep_models.files import write_atomically
from fewstep_models.program import Program

NICENESS = 10  # at 19, a server that is always busy would never finish compiling
INDUCTOR = {
    "freezing": True,  # packs the weights for the matrix kernels, which is most of the gain on a CPU
    # A compiled library is never unloaded, so weights inside it would outlast their model.
    "aot_inductor.package_constants_in_so": False,
    "aot_inductor.package_constants_on_disk_format": "binary_blob",
}
# Without AVX-512, oneDNN's packed products are slower than MKL's plain ones, and its fused GELU far slower.
AVX2 = {"cpp.weight_prepack": False, "cpp.use_decompose_tanh": True}


class Order(NamedTuple):
    build: Callable[[], Program]
    device: str
    threads: int
    rows: int  # the size to optimise for; the result takes any
    package: Path


class Compilation:
    """A compilation in progress."""

    def __init__(self, order: Order) -> None:
        compiler = os.environ.get("CXX", "c++")
        if not shutil.which(compiler):
            raise FewstepError("no C++ compiler was found; install g++, or name one in CXX")
        self._scratch = tempfile.TemporaryDirectory(prefix="fewstep-", ignore_cleanup_errors=True)
        environment = {
            "CXX": compiler,
            "TMPDIR": self._scratch.name,
            "TORCHINDUCTOR_CACHE_DIR": self._scratch.name,
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        self._child = Child(__name__, environment, quiet=True)
        os.setpriority(
            os.PRIO_PROCESS, self._child.pid, min(19, os.getpriority(os.PRIO_PROCESS, 0) + NICENESS)
        )
        self._pipe = Pipe(self._child.socket)
        self._pipe.send([order])

    def finished(self) -> bool:
        """Whether the package is in the cache. Raises if it never will be."""
        try:
            outcome = self._pipe.receive(timeout=0)
        except ConnectionError:
            raise FewstepError(f"the compiler's process ended with status {self._child.stop(1)}") from None
        if outcome and outcome[0] is not None:
            raise RuntimeError(outcome[0])
        return bool(outcome)

    def close(self) -> None:
        self._child.stop()
        self._scratch.cleanup()


def compile_package(order: Order) -> None:
    from torch._inductor import aoti_compile_and_package, config

    device = choose_device(order.device)
    torch.set_num_threads(order.threads)
    program = order.build().to(device)
    inputs = tuple(tensor.to(device) for tensor in program.example(order.rows))
    any_rows = torch.export.ShapesCollection()
    for tensor in inputs:
        any_rows[tensor] = {0: torch.export.Dim.DYNAMIC}
    shapes = any_rows.dynamic_shapes(program, inputs)
    has_only_avx2 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    settings = INDUCTOR | (AVX2 if has_only_avx2 else {})
    with (
        torch.no_grad(),
        config.patch(settings),
        write_atomically(order.package, overwrite=True) as temporary_path,
    ):
        exported = torch.export.export(program, inputs, dynamic_shapes=shapes)
        aoti_compile_and_package(exported, package_path=str(temporary_path))
    cache.prune(order.package.parent)


def _leave_with_parent(pipe: Pipe) -> None:
    with suppress(ConnectionError):
        pipe.receive()
    shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    pipe = Pipe.to_parent(die_with_it=False)  # it has children and files of its own to clear away
    os.umask(0o077)  # a package holds the weights
    [order] = pipe.receive()
    watchdog = threading.Thread(target=_leave_with_parent, args=[pipe])
    watchdog.start()
    try:
        compile_package(order)
    except Exception:
        pipe.send([traceback.format_exc()])
    else:
        pipe.send([None])
    watchdog.join()


if __name__ == "__main__":
    main()
