"""Every method on the ring, scored over HTTP against the true flow.

It trains the models that FOLDER lacks, so a stopped run goes on from where it was.
"""

import subprocess
import sys
from pathlib import Path

from fewstep_client import Client, InvalidRequestError
from fewstep_models.checkpoint import Checkpoint
from fewstep_models.quality import paths, ring
from launch import FEWSTEP, serving
from tables import print_table

POINTS = 20_000
BUNDLED = ["ring-fm", "ring-reflow", "ring-shortcut", "ring-meanflow"]
RUNS = {
    "ot": "fm --coupling ot",
    "reflow": "reflow --teacher ring-fm --rounds 3",
    "progressive": "progressive --teacher ring-fm --iterations 2000",
    "ctm": "ctm --teacher ring-fm",
    "ayf": "ayf --teacher ring-fm",
    "ayf-emd": "ayf-emd --teacher ring-fm",
    "ayf-lmd": "ayf-lmd --teacher ring-fm",
    "cd": "consistency --teacher ring-fm",
    "scd": "consistency --teacher ring-fm --continuous",
    "ct": "consistency --discrete",
    "sct": "consistency",
}


def score(client: Client, model: str, steps: int) -> str:
    """Hits, and the distance to the true flow's sample. Fresh noise between steps leaves only the hits."""
    try:
        result = client.sample(model, steps=steps, n=POINTS, seed=1, trajectory=True)
    except InvalidRequestError:
        return "not taken"
    assert result.trajectory is not None
    hits, distance = ring.score(result.trajectory[0], result.samples)
    return f"{hits:.1%}" + ("" if result.gamma and steps > 1 else f", {distance:.3f}")


def straightening(client: Client, model: str, cost: float | None) -> list[str]:
    trajectory = client.sample(model, steps=128, n=POINTS, seed=1, trajectory=True).trajectory
    assert trajectory is not None
    return [
        "" if cost is None else f"{cost:.3f}",
        f"{paths.straightness(trajectory).mean():.2g}",
        f"{paths.one_step_error(trajectory).mean():.3f}",
        f"{ring.score(trajectory[0], trajectory[-1]).hits:.1%}",
    ]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, command in RUNS.items():
        if not (output := folder / f"{name}.safetensors").exists():
            train = [*FEWSTEP, "train", *command.split(), "--data", "ring", "-o", str(output)]
            train += [] if name == "progressive" else ["--compile"]  # its short rounds would each compile
            subprocess.run(train, stdout=sys.stderr, check=True)

    rounds = ["reflow-round-1", "reflow-round-2", "reflow"]
    sources = [Checkpoint.open(folder / f"{name}.safetensors").spec.source for name in rounds]
    costs = {"ring-fm": sources[0]["teacher_figures"]["transport_cost"], "ot": None}
    costs |= {name: one["figures"]["transport_cost"] for name, one in zip(rounds, sources, strict=True)}
    with serving(str(folder), *BUNDLED, "--no-compile") as server, Client(server.url) as client:
        print_table(
            ["Model, or `fewstep train …`", "1 step", "4 steps", "128 steps"],
            [
                [f"`{RUNS.get(name, name)}`", *(score(client, name, steps) for steps in (1, 4, 128))]
                for name in [*BUNDLED, *RUNS]
            ],
        )
        print_table(
            ["Model", "Transport cost of its pairs", "Straightness", "One-step error", "Hits"],
            [[name, *straightening(client, name, cost)] for name, cost in costs.items()],
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
