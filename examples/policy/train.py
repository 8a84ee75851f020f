"""Trains the policy by flow matching, in a few seconds, and writes reach.safetensors."""

import torch
from torch import Tensor

from fewstep_models.export import save_module
from reach_policy import Policy

HORIZON, BATCH, ITERATIONS = 4, 256, 3000


def demonstrations(goals: Tensor) -> Tensor:
    """Moves (B, horizon, 2) that reach each goal, by a detour to the left or to the right."""
    side = 2 * torch.randint(2, (len(goals), 1, 1)) - 1
    across = torch.stack([-goals[:, 1], goals[:, 0]], dim=1)[:, None]
    return goals[:, None] / HORIZON + side * torch.linspace(0.5, -0.5, HORIZON)[:, None] * across


def main() -> None:
    torch.manual_seed(0)
    policy = Policy(HORIZON)
    optimizer = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, ITERATIONS)
    for _ in range(ITERATIONS):
        goals = 4 * torch.rand(BATCH, 2) - 2
        moves, noise, t = demonstrations(goals), torch.randn(BATCH, HORIZON, 2), torch.rand(BATCH)
        velocity = policy(noise.lerp(moves, t[:, None, None]), t, t, None, {"observation": goals})
        optimizer.zero_grad()
        (velocity - (moves - noise)).square().mean().backward()
        optimizer.step()
        schedule.step()

    save_module(
        "reach.safetensors",
        policy,
        method="fm",
        shape=(HORIZON, 2),
        settings={"horizon": HORIZON},
        conditions={"observation": (2,)},
        default_steps=10,
    )


if __name__ == "__main__":
    main()
