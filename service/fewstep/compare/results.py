"""The shape of a comparison's reply."""

from typing import Literal

from pydantic import BaseModel, Field

NO_DIFFERENCE = "no clear difference"


class Figure(BaseModel):
    """A value, and its 95% bootstrap interval."""

    value: float
    low: float
    high: float


class ArmResult(BaseModel):
    name: str
    model: str
    steps: int
    gap: str | None = Field(
        None, description="Why the model does not take these steps. The rest is then null."
    )
    solver: str | None = None
    nfe: int | None = None
    guidance: float | None = None
    precision: str | None = None
    runner: str | None = None
    latency_p50: Figure | None = Field(None, description="Seconds for one sample, inside the server.")
    latency_p95: Figure | None = None
    samples_per_second: Figure | None = None
    distance: Figure | None = Field(None, description="To the data, by `data.measure`.")
    few_step_error: Figure | None = Field(None, description="Mean distance to the model's many-step result.")


class ModelResult(BaseModel):
    model: str
    method: str
    revision: str
    reference_steps: int = Field(description="Of the many-step run, which these figures are from.")
    transport_cost: Figure
    straightness: Figure | None = None
    ladder_error: dict[str, Figure] = Field({}, description="By d: one jump of d against two of d/2.")
    jump_error: dict[str, Figure] = Field(
        {}, description="By d: one jump against the true flow, on the ring."
    )


class DataResult(BaseModel):
    name: str
    measure: Literal["sliced_w2", "frechet"]
    features: str | None = Field(None, description="The network whose features are compared.")
    feature_side: int | None = None
    samples: int = Field(description="In the reference, which is from one half of the data.")
    floor: Figure = Field(description="The distance that real samples from the other half score.")
    floor_samples: int


class Difference(Figure):
    """`first` less `second`, paired sample by sample, or round by round."""

    figure: str
    first: str
    second: str
    verdict: Literal["lower", "higher", "no clear difference"] = Field(description="Of `first`.")


class Verdict(BaseModel):
    figure: Literal["distance", "few_step_error"] | None = Field(description="What ranks the arms.")
    budget: float | None
    best: str | None = Field(description="Null if no arm fits the budget, or nothing ranks them.")
    tied: list[str] = Field(description="Arms within the budget that have no clear difference from the best.")
    text: str


class Comparison(BaseModel):
    n: int
    subset: int
    seed: int
    device: str
    data: DataResult | None
    arms: list[ArmResult]
    models: list[ModelResult]
    differences: list[Difference]
    verdict: Verdict
    notes: list[str]
    report: str | None = Field(None, description="A self-contained HTML page, if it was asked for.")
