"""The one function that advances samples, whatever their method, solver, time or guidance."""

import math

import torch
from torch import Tensor

from fewstep_models.checkpoint import Checkpoint
from fewstep_models.grid import MAX_STEPS, Times, time_grid
from fewstep_models.networks.context import Context
from fewstep_models.plan import make_plan
from fewstep_models.program import Program
from fewstep_models.spec import Precision

PROBE_STEP_COUNTS = (1, 4)
PROBE_ELEMENT_COUNT, MAX_PROBE_ROW_COUNT = 2**14, 64  # of the probe's batch of states


class Step(Program):
    """One network evaluation, and the update that follows it."""

    max_probe_error = 1e-3  # steps amplify errors: the worst of 512 samples is off by about 50 times the RMS

    def __init__(self, checkpoint: Checkpoint, precision: Precision = "float32") -> None:
        super().__init__(checkpoint.load(), checkpoint.revision, precision)
        self.spec = spec = checkpoint.spec
        self.output_shape = spec.shape
        is_guided = torch.arange(spec.shape[0]) < (spec.guided_channels or spec.shape[0])
        self.channel_mask = torch.nn.Buffer(is_guided.float().view(-1, *[1] * (len(spec.shape) - 1)))

    def forward(self, state: Tensor, controls: Tensor, indices: Tensor, *conditions: Tensor) -> Tensor:
        """Returns the next `state`.

        state       (B, 2, *shape)  x, and the last evaluation's x
        controls    (B, 6)          an `Evaluation` of the plan, then the guidance less 1
        indices     (B, 2) int64    the label, and how many rows below is the same sample with the null label
        conditions  (B, *its shape) each, in the spec's order
        """
        x, previous = state.unbind(1)
        label, twin_offset = indices.unbind(1)
        t, r = controls[:, 0], controls[:, 1]
        move, keep, recall, push = controls[:, 2:].reshape(-1, 4, *[1] * (x.ndim - 1)).unbind(1)

        with self.autocast(x.device):
            u = self.network(x, t, r, label, dict(zip(self.spec.conditions, conditions, strict=True)))
        u = u.float()
        if self.spec.null_label is not None:
            twin = torch.arange(x.shape[0], device=x.device) + twin_offset
            u = u + push * self.channel_mask * (u - u[twin])
        return torch.stack([keep * x + recall * previous + move * u, x], dim=1)

    def run_probe(self, device: torch.device) -> Tensor:
        """Samples at the allowed step counts nearest to `PROBE_STEP_COUNTS`, then the latest allowed step."""
        spec = self.spec
        row_count = min(MAX_PROBE_ROW_COUNT, math.ceil(PROBE_ELEMENT_COUNT / spec.size))
        noise, _, indices, *conditions = (tensor.to(device) for tensor in self.example(row_count))
        indices[:, 0] = torch.linspace(max(0, spec.label_rows - 1), 0, row_count)  # from the null label down
        if isinstance(context := getattr(self.network, "context", None), Context):
            conditions = context.denormalize_conditions(dict(zip(spec.conditions, conditions, strict=True)))

        def run_steps(state: Tensor, times: Times) -> Tensor:
            plan = make_plan(spec, times, "euler")
            for step, evaluation in enumerate(plan.evaluations.tolist(), start=1):
                controls = torch.tensor([[*evaluation, 0]] * row_count, device=device)  # without guidance
                state = self(state, controls, indices, *conditions)
                state[:, 0] += plan.fresh_noise(step) * noise[:, 1]
            return state

        allowed = spec.step_counts or PROBE_STEP_COUNTS
        step_counts = {min(allowed, key=lambda count: abs(count - target)) for target in PROBE_STEP_COUNTS}
        states = [run_steps(noise, time_grid(spec, step_count)) for step_count in sorted(step_counts)]
        if (max_step_count := max(spec.step_counts, default=MAX_STEPS)) not in step_counts:
            states.append(run_steps(states[-1], time_grid(spec, max_step_count)[-2:]))
        return torch.cat(states)[:, 0]

    def example(self, rows: int) -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        state = torch.randn(rows, 2, *self.spec.shape, generator=generator)
        t = torch.rand(rows, 1, generator=generator) / 2
        # A large move makes the output mostly the network's, so that a comparison of outputs tests it.
        update = torch.tensor([8.0, 0.5, 0.25, 0.5]).expand(rows, -1)
        row = torch.arange(rows)
        indices = torch.stack([row % max(1, self.spec.label_rows), (row < rows - 1).long()], dim=1)
        conditions = [
            torch.randn(rows, *shape, generator=generator) for shape in self.spec.conditions.values()
        ]
        return [state, torch.cat([t, t + 0.5, update], dim=1), indices, *conditions]
