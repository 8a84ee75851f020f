"""Runs one function over static buffers: eagerly, compiled, or as a CUDA graph for each batch size."""

import time
from bisect import bisect_left
from collections.abc import Callable

import torch
from torch import Tensor

from fewstep.engine.device import is_out_of_memory, synchronize
from fewstep.engine.messages import Execution
from fewstep_models.errors import FewstepError
from fewstep_models.program import Program

PASS_SECONDS = 0.01  # batches stop growing at this, since a new request waits for the pass in progress
MAX_BATCH = 4096
# Of a faster form's error, relative to eager's output.
TOLERANCE = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


class Executor:
    """Write a batch into `staging`, `upload` it, and `execute` it."""

    def __init__(
        self, program: Program, device: torch.device, max_batch: int | None = None, gain: float = 1
    ) -> None:
        """`gain` is how much quicker than eager execution it is expected to become."""
        self.program = program.to(device)
        self.device = device
        self.max_batch = max_batch or self._measure_max_batch(gain * PASS_SECONDS)
        self.buckets = buckets_up_to(self.max_batch)
        self.compiled: Callable[..., Tensor] | None = None
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}

        # On the CPU the staging buffers are the inputs themselves.
        self._host = [
            torch.zeros_like(tensor, pin_memory=device.type == "cuda")
            for tensor in program.example(self.max_batch)
        ]
        self.staging = [tensor.numpy() for tensor in self._host]
        self.inputs = [tensor.to(device) for tensor in self._host]
        self._views = {bucket: [tensor[:bucket] for tensor in self.inputs] for bucket in self.buckets}
        self._download: Tensor | None = None
        self.download(self.execute(1))  # ready means warm
        self.row_seconds = (self._time_pass(1) if max_batch else self._last_pass) / self.max_batch

    @property
    def execution(self) -> Execution:
        return "cuda-graph" if self._graphs else "compiled" if self.compiled else "eager"

    def upload(self, rows: int) -> None:
        """Pads the first `rows` staged rows with zeros to fill their bucket, and sends them to the device."""
        bucket = self._bucket(rows)
        if rows < bucket:
            for array in self.staging:
                array[rows:bucket] = 0
        if self.device.type == "cuda":
            for view, host in zip(self._views[bucket], self._host, strict=True):
                view.copy_(host[:bucket], non_blocking=True)

    def execute(self, rows: int) -> Tensor:
        """The output for the first `rows` inputs. The next call may overwrite it."""
        bucket = self._bucket(rows)
        if bucket in self._graphs:
            graph, output = self._graphs[bucket]
            graph.replay()
        else:
            output = (self.compiled or self.program)(*self._views[bucket])
        return output[:rows]

    def download(self, tensor: Tensor) -> Tensor:
        """`tensor` on the host, good until the next call. Once it returns, `staging` may be written again."""
        if self.device.type == "cpu":
            return tensor
        if self._download is None or self._download.numel() < tensor.numel():
            self._download = torch.empty(self.max_batch * tensor[0].numel(), pin_memory=True)
        host = self._download[: tensor.numel()].view(tensor.shape).copy_(tensor, non_blocking=True)
        synchronize(self.device)
        return host

    def adopt(self, compiled: Callable[..., Tensor]) -> None:
        """Uses `compiled` from now on, if it agrees with eager execution."""
        for bucket in {1, self._bucket(min(3, self.max_batch))}:  # compilers treat a single row apart
            self._verify(bucket, compiled)
        self.compiled = compiled

    def capture(self, bucket: int) -> None:
        """Replays `bucket` as a CUDA graph from now on, if that agrees with eager execution."""
        function, inputs = self.compiled or self.program, self._views[bucket]
        side = torch.cuda.Stream(self.device)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(2):
                function(*inputs)
        torch.cuda.current_stream().wait_stream(side)

        pool = next((earlier.pool() for earlier, _ in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            output = function(*inputs)

        def replay(*_: Tensor) -> Tensor:
            graph.replay()
            return output

        self._verify(bucket, replay)
        self._graphs[bucket] = graph, output

    def _bucket(self, rows: int) -> int:
        return self.buckets[bisect_left(self.buckets, rows)]

    def _verify(self, bucket: int, candidate: Callable[..., Tensor]) -> None:
        inputs = self._views[bucket]
        for view, example in zip(inputs, self.program.example(bucket), strict=True):
            view.copy_(example)
        expected = self.program(*inputs)
        error = float((candidate(*inputs) - expected).norm() / expected.norm())
        if not error <= TOLERANCE[self.program.precision]:
            raise FewstepError(f"its output differs from eager execution's by {error:.2g}")

    def _measure_max_batch(self, short: float) -> int:
        """Doubles the batch until a pass is no longer short, nor nearly as quick as a single row's."""
        self._time_pass(1)  # the first call sets libraries up
        budget = max(short, 1.5 * self._time_pass(1))
        rows = 2  # what one guided sample takes
        try:
            while rows < MAX_BATCH and any(self._time_pass(rows) < budget for _ in range(2)):  # one may lag
                rows *= 2
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            return max(2, rows // 2)
        return rows

    def _time_pass(self, rows: int) -> float:
        inputs = [tensor.to(self.device) for tensor in self.program.example(rows)]
        began = time.perf_counter()
        self.program(*inputs)
        synchronize(self.device)
        self._last_pass = time.perf_counter() - began
        return self._last_pass


def buckets_up_to(largest: int) -> list[int]:
    """Every size to 8, then four to each doubling, so that padding is under a fifth of a batch."""
    sizes = [1]
    while sizes[-1] < largest:
        sizes.append(min(largest, sizes[-1] + max(1, 2 ** sizes[-1].bit_length() // 8)))
    return sizes
