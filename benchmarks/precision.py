"""The error of float16 and bfloat16 against float32, on the bundled image models, from real servers.

Other arguments go to `fewstep serve`, such as --no-compile.
"""

import argparse

import numpy as np
from numpy.typing import NDArray

from fewstep_client import Client
from launch import serving
from tables import print_table

STEP_COUNTS = {
    "fashion-meanflow": (1, 4),
    "fashion-shortcut": (1, 4),
    "fashion-reflow": (1,),
    "fashion-fm": (32,),
}
TOLERANCE = 5e-2


def draw_samples(model: str, sample_count: int, server_arguments: list[str]) -> list[NDArray[np.float32]]:
    """One array (sample_count, pixels) for each of the model's step counts."""
    with serving(model, "--wait-compiled", *server_arguments) as server, Client(server.url) as client:
        results = [
            client.sample(model, steps=steps, n=sample_count, seed=0, timeout=3600)
            for steps in STEP_COUNTS[model]
        ]
    return [result.samples.reshape(sample_count, -1) for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("-n", type=int, default=512, help="samples of each model and step count")
    parser.add_argument("--model", choices=STEP_COUNTS, action="append")
    options, arguments = parser.parse_known_args()
    rows = []
    for model in options.model or STEP_COUNTS:
        expected = draw_samples(model, options.n, [*arguments, "--precision", "float32", "--no-compile"])
        for precision in ("float16", "bfloat16"):
            actual = draw_samples(model, options.n, [*arguments, "--precision", precision])
            for steps, actual_samples, expected_samples in zip(
                STEP_COUNTS[model], actual, expected, strict=True
            ):
                errors = np.abs(actual_samples - expected_samples).max(axis=1)  # (samples,)
                quantiles = [f"{error:.2g}" for error in np.quantile(errors, [0.5, 0.99, 1])]
                rows.append(
                    [f"`{model}`", str(steps), precision, *quantiles, str((errors > TOLERANCE).sum())]
                )
    print_table(["Model", "Steps", "Precision", "Median", "p99", "Worst", f"Above {TOLERANCE:g}"], rows)


if __name__ == "__main__":
    main()
