"""The shapes of the JSON replies."""

import math
from typing import Literal, Self

from pydantic import BaseModel, Field

from fewstep.engine.messages import Execution
from fewstep.logs import plain
from fewstep.pool.handle import EngineHandle
from fewstep.revision import Revision
from fewstep.sampling.catalog import Catalog
from fewstep.sampling.prepare import largest_n
from fewstep.sampling.request import Array
from fewstep.sampling.splits import Split
from fewstep.settings import Settings
from fewstep_models.grid import MAX_STEPS
from fewstep_models.plan import SOLVERS
from fewstep_models.spec import Precision, Rule, Shape, Solver

# The fields of a `Status` that describe a model.
RUNNING = ("device", "precision", "precision_reason", "max_batch", "runner", "tuning", "fallback")


class Facts(BaseModel):
    model: str = Field(description="The model that made them, also when a split was asked for.")
    arm: str | None = Field(None, description="Only from a split.")
    method: str
    revision: str = Field(description="A hash of the checkpoint.")
    precision: Precision
    seed: int
    offset: int
    nfe: int = Field(description="Network evaluations per sample, both branches of guidance counted.")
    solver: Solver
    gamma: float
    guidance: float
    labels: list[int] | None


class SampleReply(Facts):
    times: list[float]
    timing: dict[str, float] = Field(description="Seconds in the stages queue, compute, decode and encode.")
    samples: Array = Field(description="(n, *shape)")
    trajectory: Array = Field(None, description="(len(times), n, *shape), if it was asked for")


class Picture(BaseModel):
    b64_json: str = Field(description="A PNG file, in base64.")


class ImagesReply(Facts):
    created: int
    data: list[Picture]
    output_format: Literal["png"]
    size: str


class AllowedSteps(BaseModel):
    rule: Rule
    counts: list[int] | None = Field(description="The step counts that it takes; null is any up to `max`.")
    max: int
    default: int
    solvers: list[str]


class DecoderInfo(BaseModel):
    kind: Literal["clamp", "vae", "units"]
    shape: Shape | None = Field(description="Of a decoded sample; null until a VAE is loaded.")
    precision: Precision | None = Field(default=None, description="Of a VAE.")
    precision_reason: str | None = Field(default=None, description="Why a VAE's probe rejected float16.")
    runner: Execution | None = Field(default=None, description="What runs a VAE now.")
    error: str | None = Field(default=None, description="Why a VAE could not be loaded.")

    @classmethod
    def of(cls, model: Revision, engine: EngineHandle) -> Self | None:
        spec, lane = model.spec, model.decoder_lane
        if not lane:
            return cls(kind=spec.decoder.kind, shape=spec.shape) if spec.decoder else None
        if status := engine.survey.status.get(lane):
            return cls(
                kind="vae",
                shape=status.shape,
                precision=status.precision,
                precision_reason=status.precision_reason,
                runner=status.runner,
            )
        return cls(kind="vae", shape=None, error=engine.survey.unavailable.get(lane))


class ArmInfo(BaseModel):
    name: str
    model: str
    share: float = Field(description="Of the split's callers, from 0 to 1.")
    steps: int | None


class ModelInfo(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int = Field(description="When its file was written, in seconds since 1970.")
    owned_by: Literal["fewstep"] = "fewstep"
    method: str
    revision: str
    shape: Shape
    labels: list[str]
    guidance: bool = Field(description="Whether it has a null label, and so takes guidance.")
    conditions: dict[str, Shape]
    decoder: DecoderInfo | None
    steps: AllowedSteps
    max_n: int = Field(description="The most samples in one request, without a trajectory.")
    arms: list[ArmInfo] | None = Field(
        None, description="Of a split. Its other fields are its first model's."
    )
    error: str | None = Field(None, description="Why its file, as it is now, is not what is served.")
    # The engine supplies these, so they are null until it has started.
    device: str | None = None
    precision: Precision | None = None
    precision_reason: str | None = Field(None, description="Why the probe at load rejected float16.")
    max_batch: int | None = None
    runner: Execution | None = Field(None, description="What runs now.")
    tuning: bool | None = Field(None, description="Whether `runner` may still improve.")
    fallback: str | None = Field(None, description="Why `runner` is not the fastest that the device has.")

    @classmethod
    def of(cls, name: str, catalog: Catalog, engine: EngineHandle, settings: Settings) -> Self:
        model = catalog.models[name]
        spec, status, decoder = (
            model.spec,
            engine.survey.status.get(model.lane),
            DecoderInfo.of(model, engine),
        )
        return cls(
            id=name,
            created=model.stamp.modified // 10**9 if model.stamp else 0,
            method=spec.method,
            revision=model.checkpoint.revision,
            shape=spec.shape,
            labels=list(spec.labels),
            guidance=spec.null_label is not None,
            conditions=spec.conditions,
            decoder=decoder,
            steps=AllowedSteps(
                rule=spec.rule,
                counts=list(spec.step_counts) or None,
                max=max(spec.step_counts, default=MAX_STEPS),
                default=spec.default_steps,
                solvers=list(SOLVERS) if spec.rule == "velocity" else ["euler"],
            ),
            max_n=largest_n(math.prod((decoder and decoder.shape) or spec.shape), settings),
            error=catalog.faults.get((name, model.path)),
            **({name: getattr(status, name) for name in RUNNING} if status else {}),
        )

    @classmethod
    def of_split(cls, split: Split, catalog: Catalog, engine: EngineHandle, settings: Settings) -> Self:
        total = sum(arm.share for arm in split.arms.values())
        arms = [
            ArmInfo(name=name, model=arm.model, share=arm.share / total, steps=arm.steps)
            for name, arm in split.arms.items()
        ]
        first = cls.of(arms[0].model, catalog, engine, settings)
        return first.model_copy(update={"id": split.name, "method": "split", "arms": arms})


class FileFault(BaseModel):
    id: str
    error: str


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelInfo]
    failed: list[FileFault] = Field(description="Files that cannot be served, new ones included.")

    @classmethod
    def of(cls, catalog: Catalog, engine: EngineHandle, settings: Settings) -> Self:
        data = [ModelInfo.of(name, catalog, engine, settings) for name in catalog.models]
        data += [ModelInfo.of_split(split, catalog, engine, settings) for split in catalog.splits.values()]
        failed = [FileFault(id=plain(name), error=reason) for (name, _), reason in catalog.faults.items()]
        return cls(data=data, failed=failed)


class Health(BaseModel):
    status: Literal["alive", "ready"]


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorReply(BaseModel):
    error: ErrorDetail
