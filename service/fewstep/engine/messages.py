"""What the front and the engine say to each other."""

import itertools
import zlib
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewstep_models.checkpoint import Checkpoint
from fewstep_models.plan import Plan
from fewstep_models.spec import Precision, PrecisionSelection, Shape, Spec

Floats = NDArray[np.float32]
Execution = Literal["eager", "compiled", "cuda-graph"]

new_id = itertools.count().__next__


def new_lane(model: str) -> str:
    """What one revision of a model runs under. No model's name holds the separator."""
    return f"{model}\0{new_id()}"


def name_of(lane: str) -> str:
    """For logs, metrics and replies."""
    return lane.partition("\0")[0]


def decoder_lane(spec: Spec) -> str:
    """The name under which a latent model's VAE runs. It is shown in metrics, so it holds no path."""
    assert spec.decoder and spec.decoder.vae
    vae = spec.decoder.vae
    name = f"{Path(vae).name}-{zlib.crc32(vae.encode()):08x}" if Path(vae).is_absolute() else vae
    return f"{name}@{'x'.join(map(str, spec.shape))}"


# From the front to the engine.


class Setup(NamedTuple):
    """The first message. None leaves a choice to the engine."""

    models: dict[str, Checkpoint]  # by lane
    cache: Path
    device: str | None = None  # or several, of which the engine takes the first
    precision: Precision | None = None
    threads: int | None = None
    max_batch: int | None = None
    compile: bool = True
    engines: int | None = None
    measured: dict[str, int] | None = None  # each lane's largest batch, as another engine found it
    selections: dict[str, PrecisionSelection] | None = None  # by lane, as another engine made them
    has_bfloat16: bool = True  # False if another engine's device lacks it


class Job(NamedTuple):
    """A request that has passed every check. It alone determines its samples."""

    id: int
    lane: str  # a model's, or the `decoder_lane` that is to decode `x`
    plan: Plan
    n: int
    seed: int
    offset: int = 0
    x: Floats | None = None  # (n, *shape), in place of noise
    labels: NDArray[np.int64] | None = None  # (n,)
    conditions: tuple[Floats, ...] = ()  # in the spec's order, each (n, *its shape) or (1, *its shape)
    guidance: float = 1.0
    every_step: bool = False  # report the state at each point of the grid, not just the last
    background: bool = False  # it yields to other work
    alone: bool = False  # it shares no pass, so that a crash can be laid at its door

    @property
    def branches(self) -> int:
        """Rows of a batch that one sample takes: guidance adds one for the null label."""
        return 1 if self.guidance == 1 else 2

    @property
    def nfe(self) -> int:
        return self.branches * len(self.plan.evaluations)

    @property
    def rows(self) -> int:
        return self.n * self.nfe

    def samples(self, start: int, stop: int) -> "Job":
        """The job that makes these of its samples."""
        own = slice(start, stop)
        return self._replace(
            id=new_id(),
            n=stop - start,
            offset=self.offset + start,
            x=None if self.x is None else self.x[own],
            labels=None if self.labels is None else self.labels[own],
            conditions=tuple(values if len(values) == 1 else values[own] for values in self.conditions),
        )


class Cancel(NamedTuple):
    job: int


class Load(NamedTuple):
    """Its answer is a `Status`, once the model is warm, or `Unavailable`."""

    lane: str
    checkpoint: Checkpoint
    max_batch: int | None = None
    selections: dict[str, PrecisionSelection] | None = None  # as in `Setup`


class Unload(NamedTuple):
    """No job needs the model any more."""

    lane: str


class Ping(NamedTuple):
    """A live engine sends it back."""


Command = Job | Cancel | Load | Unload | Ping


# From the engine to the front.


class Status(NamedTuple):
    """How a model, or a decoder, runs now."""

    lane: str
    shape: Shape  # of what it makes
    device: str
    precision: Precision
    precision_reason: str | None  # why it is not float16, where that was probed
    max_batch: int
    row_seconds: float  # what a row of a full batch costs, or less where `max_batch` was not measured
    runner: Execution
    tuning: bool  # whether `runner` may still improve
    fallback: str | None  # why it is not the fastest that the device has


class Unavailable(NamedTuple):
    """A lane cannot be loaded. If it is a decoder's, its models still give latents."""

    lane: str
    reason: str


class Unloaded(NamedTuple):
    lane: str


class Layout(NamedTuple):
    """How a server's engines run. The first works it out, and it holds however the models change."""

    devices: tuple[str, ...]  # of each engine
    threads: int  # of each engine
    has_bfloat16: bool  # whether all of the devices have it


class Ready(NamedTuple):
    """Every model has had its `Status`, and is warm."""

    layout: Layout


class Refused(NamedTuple):
    """The engine cannot start."""

    reason: str


class States(NamedTuple):
    """Some of a job's samples, at one point of its grid. They arrive in order."""

    job: int
    step: int
    start: int  # the first of them, counted within the job
    values: bytes  # float32 (samples, *shape)


class Failed(NamedTuple):
    job: int
    code: str
    message: str


class Pass(NamedTuple):
    """One forward pass, reported before its results. Times are `time.monotonic`, which processes share."""

    lane: str
    rows: int
    began: float
    ended: float
    work: list[tuple[int, int]]  # each job's id and rows
    gpu_memory: int | None  # bytes


class Attempt(NamedTuple):
    """Sent at once before a pass of a job that runs alone, and again after it, without a job."""

    job: int | None
    place: tuple[int, int] = (0, 0)  # the pass's evaluation, and its first sample


Report = Status | Unavailable | Unloaded | Ready | Refused | States | Failed | Pass | Attempt | Ping
