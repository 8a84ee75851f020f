"""The tolerance that docs/sampling.md states for float16, on the bundled image models."""

import numpy as np
import pytest

import reference
from driving import job, run
from fewstep.engine.loop import Engine
from fewstep.engine.messages import Setup
from fewstep_models.checkpoint import Checkpoint, locate
from markers import ON_GPU

SAMPLE_COUNT = 512


@pytest.mark.parametrize(
    ("name", "steps"),
    [("fashion-meanflow", 1), ("fashion-reflow", 1), ("fashion-shortcut", 4), ("fashion-fm", 8)],
)
@pytest.mark.parametrize(
    ("device", "precision"),
    [pytest.param("cpu", "float16", marks=pytest.mark.slow), pytest.param("cuda", None, marks=ON_GPU)],
)
def test_float16_samples_are_within_tolerance_of_float32(device, precision, name, steps, cache):
    checkpoint = Checkpoint.open(locate(name))
    request = job(name, checkpoint.spec, steps, SAMPLE_COUNT, labels=np.arange(SAMPLE_COUNT) % 10)
    engine, float32_engine = (
        Engine(Setup({name: checkpoint}, cache, device, setting, 1, 32, compile=False))
        for setting in (precision, "float32")
    )
    assert engine.runners[name].executor.program.precision == "float16"
    reference.assert_close(run(engine, [request]), run(float32_engine, [request]), "float16")
