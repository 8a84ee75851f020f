"""Turns observations into figures with intervals, and their paired differences."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from fewstep.compare.observations import ArmRecord, ModelRecord, Observations
from fewstep.compare.results import ArmResult, Comparison, DataResult, Difference, Figure, ModelResult
from fewstep.compare.verdict import judge
from fewstep_models.quality.bootstrap import Estimate, Indices
from fewstep_models.quality.distances import Distance, frechet_to, sliced_w2_to

Estimates = dict[str, Estimate]  # by figure; those by d have names such as "ladder_error 1/2"


def summarise(seen: Observations, budget: float | None) -> Comparison:
    distance = data = None
    if real := seen.data:
        distance = (frechet_to if real.facts["measure"] == "frechet" else sliced_w2_to)(real.reference)
        data = DataResult(
            **real.facts, floor=_figure(Estimate.of(distance(real.held_out), len(real.held_out)))
        )
    by_arm = {arm.facts["name"]: _of_arm(arm, distance) for arm in seen.arms}
    by_model = {model.facts["model"]: _of_model(model) for model in seen.models}
    arms = [ArmResult(**arm.facts, **_fields(by_arm[arm.facts["name"]])) for arm in seen.arms]
    models = [ModelResult(**model.facts, **_fields(by_model[model.facts["model"]])) for model in seen.models]
    differences = [*_differences(by_arm), *_differences(by_model)]
    verdict = judge(arms, differences, budget)
    return Comparison(
        **seen.facts,
        data=data,
        arms=arms,
        models=models,
        differences=differences,
        verdict=verdict,
        notes=seen.notes,
    )


def _of_arm(arm: ArmRecord, distance: Distance | None) -> Estimates:
    if not arm.chunks:
        return {}
    samples, seconds = np.array(arm.chunks).T

    def latency(percent: int) -> Estimate:
        def of(rounds: Indices) -> float:
            return float(np.percentile(np.concatenate([arm.latencies[one] for one in rounds]), percent))

        return Estimate.of(of, len(arm.latencies))

    estimates = {
        "latency_p50": latency(50),
        "latency_p95": latency(95),
        "samples_per_second": Estimate.of(
            lambda some: samples[some].sum() / seconds[some].sum(), len(samples)
        ),
    }
    if distance:
        estimates["distance"] = Estimate.of(distance(np.concatenate(arm.compared)), int(samples.sum()))
    if arm.few_step_error is not None:
        estimates["few_step_error"] = Estimate.mean(arm.few_step_error)
    return estimates


def _of_model(model: ModelRecord) -> Estimates:
    values = {"straightness": model.straightness, "transport_cost": model.transport_cost}
    values |= {f"ladder_error {d}": errors for d, errors in model.ladder_error.items()}
    values |= {f"jump_error {d}": errors for d, errors in model.jump_error.items()}
    return {name: Estimate.mean(each) for name, each in values.items() if each is not None}


def _fields(estimates: Estimates) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, estimate in estimates.items():
        name, _, d = key.partition(" ")
        fields[name] = {**fields.get(name, {}), d: _figure(estimate)} if d else _figure(estimate)
    return fields


def _figure(estimate: Estimate) -> Figure:
    """None of them can be negative."""
    value, margin = max(0, estimate.value), estimate.margin
    return Figure(value=value, low=max(0, value - margin), high=value + margin)


def _differences(entrants: dict[str, Estimates]) -> Iterator[Difference]:
    for (first, mine), (second, its) in combinations(entrants.items(), 2):
        for figure in filter(its.__contains__, mine):
            gap = mine[figure] - its[figure]
            yield Difference(
                figure=figure,
                first=first,
                second=second,
                value=gap.value,
                low=gap.value - gap.margin,
                high=gap.value + gap.margin,
                verdict="no clear difference" if not gap.is_clear else "lower" if gap.value < 0 else "higher",
            )
