"""Sources of (noise, data) pairs. FM, minibatch OT and reflow differ in this."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewstep_models.spec import Spec

OT_GROUP = 256  # pairing takes cubic time, so a larger batch is paired in groups


class Pairs(NamedTuple):
    noise: Tensor  # (B, *shape)
    data: Tensor  # (B, *shape)
    label: Tensor  # (B,) int64; zeros for a model without classes
    condition: dict[str, Tensor]  # each (B, *its shape)

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.label)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pairs":
        conditions = {name: function(values) for name, values in self.condition.items()}
        return Pairs(function(self.noise), function(self.data), function(self.label), conditions)

    def rows(self, which: slice | Tensor) -> "Pairs":
        return self.map(lambda values: values[which])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        noise, data, label, conditions = zip(*parts, strict=True)
        condition = {name: torch.cat([part[name] for part in conditions]) for name in conditions[0]}
        return cls(torch.cat(noise), torch.cat(data), torch.cat(label), condition)


Source = Callable[[int], Pairs]


def independent(samples: Pairs) -> Source:
    """These samples, each with fresh noise."""

    def draw(rows: int) -> Pairs:
        chosen = stored(samples)(rows)
        return chosen._replace(noise=torch.randn(chosen.data.shape), data=chosen.data.float())

    return draw


def prompts(spec: Spec) -> Source:
    """Noise and labels alone, for a teacher to answer."""

    def draw(rows: int) -> Pairs:
        noise = torch.randn(rows, *spec.shape)
        return Pairs(noise, noise, torch.randint(len(spec.labels) or 1, (rows,)), {})

    return draw


def stored(pairs: Pairs) -> Source:
    """Pairs that were made beforehand, and stay together."""
    return lambda rows: pairs.rows(torch.randint(pairs.count, (rows,)))


def dropping_labels(source: Source, spec: Spec, share: float) -> Source:
    """Gives a share of the rows the null label, so that the model learns to take guidance."""

    def draw(rows: int) -> Pairs:
        pairs = source(rows)
        return pairs._replace(label=pairs.label.masked_fill(torch.rand(rows) < share, spec.null_label or 0))

    return source if spec.null_label is None else draw


def transported(source: Source) -> Source:
    """Minibatch OT (Tong et al., 2024): the same noise and data, paired by least squared distance.

    Only rows of one label swap noise. Otherwise a class would learn to start from a part of the noise,
    and at sampling get all of it.
    """
    from scipy.optimize import linear_sum_assignment

    def draw(rows: int) -> Pairs:
        pairs = source(rows)
        for label in pairs.label.unique():
            for group in (pairs.label == label).nonzero()[:, 0].split(OT_GROUP):
                cost = torch.cdist(pairs.data[group].flatten(1), pairs.noise[group].flatten(1)).square()
                pairs.noise[group] = pairs.noise[group[linear_sum_assignment(cost.numpy())[1]]]
        return pairs

    return draw
