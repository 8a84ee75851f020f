"""What a user sees of a model in training: a picture of samples, and reflow's figures."""

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

import fewstep_pictures as pictures
from fewstep_models.quality import distances, paths
from fewstep_models.spec import Spec
from fewstep_models.training.fields import Model
from fewstep_models.training.loop import reseed
from fewstep_models.training.pairs import Pairs, Source

PICTURE_STEPS = 8  # at most, so that drawing takes little of the time
MEASURE_STEPS = 128
MEASURE_NUMBERS, MEASURE_ROWS = 2**15, 4000
COST_NUMBERS = 2**21


def draw_preview(spec: Spec, model: Model, source: Source, device: torch.device) -> Image:
    """Images as they are; of latents, the first channel; of vectors, the first two numbers."""
    is_image = len(spec.shape) == 3
    reseed(0)
    asked = source(min(36 if is_image else 2000, rows_for(spec, MEASURE_NUMBERS)))
    asked = asked.rows(asked.label.argsort(stable=True))
    steps = spec.default_steps if spec.rule == "grid" else min(spec.default_steps, PICTURE_STEPS)
    samples = _trajectory(spec, model, asked, steps, device)[-1].numpy()
    if is_image:
        shown = samples if pictures.can_draw(spec.shape) else samples[:, :1]
    else:
        shown = np.pad(samples.reshape(len(samples), -1), [(0, 0), (0, 1)])[:, :2]
    return pictures.draw(np.nan_to_num(shown))


def measure(spec: Spec, model: Model, source: Source, device: torch.device) -> dict[str, float]:
    """Figures of a velocity model, from the same noise on each call."""
    reseed(0)
    asked = source(min(MEASURE_ROWS, rows_for(spec, MEASURE_NUMBERS)))
    trajectory = _trajectory(spec, model, asked, MEASURE_STEPS, device).numpy()
    return {
        "straightness": float(paths.straightness(trajectory).mean()),
        "one_step_error": float(paths.one_step_error(trajectory).mean()),
        "sliced_w2": distances.sliced_w2(trajectory[-1], asked.data.numpy()),
    }


def transport_cost(spec: Spec, source: Source) -> float:
    reseed(0)
    pairs = source(rows_for(spec, COST_NUMBERS))
    return float(paths.squared_length((pairs.data - pairs.noise).numpy()).mean())


def rows_for(spec: Spec, numbers: int) -> int:
    return max(8, numbers // spec.size)


@torch.no_grad()
def _trajectory(spec: Spec, model: Model, asked: Pairs, steps: int, device: torch.device) -> Tensor:
    """(steps + 1, n, *shape), by equal steps."""
    asked = asked.map(lambda values: values.to(device))
    u, states = model(asked), [asked.noise]
    for step in range(steps):
        t = asked.noise.new_full((asked.count,), step / steps)
        r = t if spec.rule == "velocity" else t + 1 / steps
        states.append(states[-1] + u(states[-1], t, r) / steps)
    return torch.stack(states).cpu()
