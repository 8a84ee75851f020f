"""The one loss: the student's distance from its targets."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from fewstep_models.training.fields import Fields, Model
from fewstep_models.training.pairs import Pairs
from fewstep_models.training.targets import Teaching

SOFTENING = 0.02  # errors below this, per number, count as squared ones do

Curriculum = Sequence[tuple[float, Teaching]]  # each with its share of a batch


class Models(NamedTuple):
    student: Model
    average: Model
    teacher: Model


def loss(curriculum: Curriculum, models: Models, pairs: Pairs, progress: Tensor) -> Tensor:
    ends = [
        round(pairs.count * share) for share in accumulate((share for share, _ in curriculum), initial=0.0)
    ]
    targets = []
    with torch.no_grad():
        for (start, stop), (_, teach) in zip(pairwise(ends), curriculum, strict=True):
            if start < stop:
                part = pairs.rows(slice(start, stop))
                student, average, teacher = (model(part) for model in models)
                targets.append(teach(Fields(student, average, teacher, progress), part))
    x, t, r, u = (torch.cat(column) for column in zip(*(target[:4] for target in targets), strict=True))
    errors = (models.student(pairs)(x, t, r) - u).square().flatten(1).mean(dim=1)  # (B,)
    parts = zip(targets, errors.split([len(target.t) for target in targets]), strict=True)
    # Only the squared error finds a random target's mean. For the others the plain distance has the same
    # minimum, and blurs less. Its gradient is the normalised tangent of sCM and Align Your Flow.
    return torch.cat(
        [one.weight * (error if one.random else (error + SOFTENING**2).sqrt()) for one, error in parts]
    ).mean()
