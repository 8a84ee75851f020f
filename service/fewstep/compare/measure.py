"""Runs a study's arms on the engine, and records what they give."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from itertools import pairwise
from pathlib import Path

import numpy as np

from fewstep.compare import worker
from fewstep.compare.observations import ArmRecord, DataRecord, ModelRecord, Observations, top_up
from fewstep.compare.study import Arm, Study
from fewstep.errors import ApiError
from fewstep.pool.handle import EngineHandle
from fewstep.sampling.errand import Errand
from fewstep.sampling.prepare import Order
from fewstep.settings import Settings
from fewstep_models.quality import paths
from fewstep_models.quality.known import is_ring
from fewstep_models.quality.paths import Floats

ROUNDS = 10
PROBE_SECONDS, PROBES = 0.015, 20  # an arm's turn in a round of latency ends at either
LADDER_STARTS = 8  # at most, for each d
FEWEST_REAL = 500  # pictures in the reference, which otherwise has twice an arm's samples
FEATURE_CHUNK = 50
SHOWN_PICTURES, SHOWN_POINTS = 16, 2000

Progress = Callable[[str, float], Awaitable[None]]  # a stage, and the share of it that is done


class Measurement:
    """One thing runs at a time, so that no timing has another's work in it."""

    def __init__(
        self, study: Study, engine: EngineHandle, helper: worker.Worker, settings: Settings, show: Progress
    ) -> None:
        self._study, self._engine, self._helper, self._show = study, engine, helper, show
        self._network = settings.features
        self._shown = SHOWN_PICTURES if study.is_picture else SHOWN_POINTS
        self._records = {arm: ArmRecord(self._facts(arm)) for arm in study.arms}
        facts = {"n": study.n, "subset": study.subset, "seed": study.seed, "device": ",".join(engine.devices)}
        self._seen = Observations(facts, list(self._records.values()))

    async def run(self) -> Observations:
        if any(status.tuning for status in self._engine.survey.status.values()):
            self._seen.notes.append("The server was still compiling, so latencies will yet improve.")
        if len({spec.labels for spec in self._study.specs.values() if spec.labels}) > 1:
            self._seen.notes.append(
                "These models name their classes differently; labels are matched by index."
            )
        await self._prepare_data()
        await self._time_requests()
        await self._draw_samples()
        for done, model in enumerate(self._study.specs):
            await self._show("paths", done / len(self._study.specs))
            self._seen.models.append(await self._trace(model))
        await self._show("paths", 1)
        return self._seen

    def _facts(self, arm: Arm) -> dict[str, object]:
        facts = {"name": f"{arm.model}@{arm.steps}", **arm._asdict()}
        if gap := self._study.gaps.get(arm):
            return facts | {"gap": gap}
        order = self._study.order(arm.model, steps=arm.steps)
        status = self._engine.survey.status[order.job.lane]
        how = {"solver": order.job.plan.solver, "nfe": order.job.nfe, "guidance": order.guidance}
        return facts | how | {"precision": status.precision, "runner": status.runner}

    async def _sample(self, order: Order, background: bool = True) -> tuple[Floats, Floats, float]:
        """The samples; the states that were asked for (points of the grid, n, *shape); and the seconds."""
        began = time.perf_counter()
        with Errand(order._replace(job=order.job._replace(background=background)), self._engine) as errand:
            samples, _ = await errand.samples()
        return samples, errand.sampling.states, time.perf_counter() - began

    async def _comparable(self, samples: Floats, stage: str | None = None) -> Floats:
        """The features of pictures. Other samples compare as they are."""
        if not self._study.is_picture:
            return samples
        parts = []
        for start in range(0, len(samples), FEATURE_CHUNK):
            if stage:
                await self._show(stage, start / len(samples))
            chunk, side = samples[start : start + FEATURE_CHUNK], self._study.feature_side
            parts.append(
                await self._helper.call(worker.features, self._network, self._engine.devices[0], chunk, side)
            )
        if stage:
            await self._show(stage, 1)
        return np.concatenate(parts)

    async def _prepare_data(self) -> None:
        study, real = self._study, self._study.real
        if not real:
            self._seen.notes.append(
                "The data is not known, so there is no distance to it; --data gives some."
            )
            return
        first, second = np.array_split(np.random.default_rng(0).permutation(len(real.samples)), 2)
        first, second = (
            first[: max(2 * study.n, FEWEST_REAL) if study.is_picture else None],
            second[: study.n],
        )
        try:
            both = await self._comparable(real.samples[np.concatenate([first, second])], "real data")
        except ApiError as error:
            if study.request.data is not None:
                raise
            self._seen.notes.append(f"There is no distance to the data, since {error}.")
            return
        facts = {
            "name": real.name,
            "measure": "sliced_w2",
            "samples": len(first),
            "floor_samples": len(second),
        }
        if study.is_picture:
            name = Path(self._network).name if Path(self._network).exists() else self._network  # never a path
            facts |= {"measure": "frechet", "features": name, "feature_side": study.feature_side}
        self._seen.data = DataRecord(
            facts, both[: len(first)], both[len(first) :], real.samples[second[: self._shown]]
        )

    async def _time_requests(self) -> None:
        """Requests for one sample, at the priority that a caller's have. The first round warms up."""
        for number in range(ROUNDS + 1):
            for arm in self._study.running:
                probes: list[float] = []
                while len(probes) < PROBES and sum(probes) < PROBE_SECONDS:
                    order = self._study.order(arm.model, steps=arm.steps, offset=len(probes))
                    probes.append((await self._sample(order, background=False))[2])
                if number:
                    self._records[arm].latencies.append(probes)
            await self._show("latency", number / ROUNDS)

    async def _draw_samples(self) -> None:
        study = self._study
        rounds = max(min(ROUNDS, study.n), math.ceil(study.n / study.chunk))
        for start, stop in pairwise(study.n * number // rounds for number in range(rounds + 1)):
            for done, arm in enumerate(study.running, start=1):
                record, order = (
                    self._records[arm],
                    study.order(arm.model, steps=arm.steps, offset=start, n=stop - start),
                )
                samples, states, seconds = await self._sample(order)
                record.chunks.append((len(samples), seconds))
                top_up(record.shown, samples, self._shown)
                top_up(record.states, states[-1], study.subset)
                if self._seen.data:
                    record.compared.append(await self._comparable(samples))
                await self._show("samples", (start + (stop - start) * done / len(study.running)) / study.n)

    async def _trace(self, model: str) -> ModelRecord:
        """The figures that need the model's own many-step run."""
        study = self._study
        steps, checkpoint = study.many_steps(model), study.models[model].checkpoint
        order = study.order(model, steps=steps, n=study.subset, solver="euler", trajectory=True, decode=False)
        _, trajectory, _ = await self._sample(order)
        facts = {"model": model, "method": checkpoint.spec.method, "revision": checkpoint.revision}
        record = ModelRecord(
            facts | {"reference_steps": steps}, paths.squared_length(trajectory[-1] - trajectory[0])
        )
        if steps > 1:
            record.straightness = await asyncio.to_thread(paths.straightness, trajectory)
            for arm in study.running:
                if arm.model == model:
                    states = np.concatenate(self._records[arm].states)
                    self._records[arm].few_step_error = paths.length(states - trajectory[-1])
        for count in (2**power for power in range(steps.bit_length() - 1)):
            if steps % count == 0 and {count, 2 * count} <= set(
                checkpoint.spec.step_counts or [count, 2 * count]
            ):
                await self._climb(model, record, trajectory, count)
        return record

    async def _climb(self, model: str, record: ModelRecord, trajectory: Floats, count: int) -> None:
        """One jump of d = 1/count against two of d/2. The samples start at several points of their paths."""
        study, steps = self._study, len(trajectory) - 1
        groups = min(count, LADDER_STARTS, study.subset)
        residuals, misses = [], []
        for group, rows in enumerate(np.array_split(np.arange(study.subset), groups)):
            rung = int((group + 0.5) * count / groups)
            x, t, r = trajectory[rung * steps // count, rows], rung / count, (rung + 1) / count
            ends = []
            for times in ([t, r], [t, (t + r) / 2, r]):
                order = study.order(
                    model, len(x), int(rows[0]), times=times, x=x, solver="euler", decode=False
                )
                ends.append((await self._sample(order))[0])
            residuals.append(paths.length(ends[0] - ends[1]) * count)
            if is_ring(study.specs[model]):
                misses.append(paths.length(ends[0] - await self._helper.call(worker.true_flow, x, t, r)))
        d = f"1/{count}" if count > 1 else "1"
        record.ladder_error[d] = np.concatenate(residuals)
        if misses:
            record.jump_error[d] = np.concatenate(misses)
