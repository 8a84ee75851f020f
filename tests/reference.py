"""The samplers as the papers write them, in float64, sharing no plan, step or batch with the engine."""

import math
from itertools import pairwise

import numpy as np
import torch

from fewstep_models import noise


def sample(checkpoint, times, n=1, seed=0, offset=0, x=None, labels=None, condition=None, **options):
    """The state at each of `times`: (len(times), n, *shape)."""
    spec, network = checkpoint.spec, checkpoint.load().double()
    guidance, solver = options.get("guidance", 1), options.get("solver", "euler")
    gamma = options.get("gamma", 1 if spec.method == "consistency" else 0)
    labels = torch.zeros(n, dtype=torch.int64) if labels is None else torch.tensor(labels).expand(n)
    condition = {
        name: torch.tensor(condition[name]).double().expand(n, *shape)
        for name, shape in spec.conditions.items()
    }

    def gaussian(stream):
        values = noise.normal(seed, np.arange(offset, offset + n, dtype=np.uint64), stream, spec.size)
        return torch.tensor(values).double().view(n, *spec.shape)

    def u(x, t, r):
        t, r = (torch.full((n,), time, dtype=torch.float64) for time in (t, r))
        labelled = network(x, t, r, labels, condition)
        if guidance != 1:
            null = network(x, t, r, torch.full((n,), spec.null_label), condition)
            guided = slice(spec.guided_channels)
            labelled[:, guided] = (null + guidance * (labelled - null))[:, guided]
        return labelled

    states = [gaussian(0) if x is None else torch.tensor(x).double()]
    for step, (t, s) in enumerate(pairwise(times), start=1):
        x, h = states[-1], s - t
        if solver == "midpoint":
            x = x + h * u(x + h / 2 * u(x, t, t), t + h / 2, t + h / 2)
        elif solver == "heun":
            first = u(x, t, t)
            x = x + h * (first + u(x + h * first, s, s)) / 2
        elif spec.method == "shortcut" and h == 1 / max(spec.step_counts):
            x = x + h * u(x, t, t)
        else:
            a = s + math.sqrt(1 - gamma**2) * (1 - s)
            x = a * (x + (s / a - t) * u(x, t, s / a)) + gamma * (1 - s) * gaussian(step)
        states.append(x)
    return torch.stack(states).numpy()


def decode(vae, latents):
    """The images that diffusers gives in float32."""
    from diffusers import AutoencoderKL

    with torch.no_grad():
        return (
            AutoencoderKL.from_pretrained(vae)
            .decode(torch.tensor(latents).float())
            .sample.clamp(-1, 1)
            .numpy()
        )


def assert_close(actual, expected, precision="float32"):
    """Within the tolerance that docs/sampling.md states for `precision`."""
    assert np.shape(actual) == np.shape(expected)
    tolerances = {"rtol": 1e-4, "atol": 1e-4} if precision == "float32" else {"rtol": 0, "atol": 5e-2}
    np.testing.assert_allclose(actual, expected, **tolerances)
