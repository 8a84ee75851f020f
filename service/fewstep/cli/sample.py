import sys
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fewstep.cli.options import DEFAULT_URL, AsJson, Conditions, Force, Url, connect
from fewstep.cli.reading import parse_condition_paths, read_array, read_conditions, read_numbers
from fewstep.logs import plain
from fewstep_models.errors import FewstepError
from fewstep_models.files import check_output, write_atomically

if TYPE_CHECKING:
    from fewstep_client import Samples

SUFFIXES = (".png", ".npy", ".npz", ".json")


def sample(
    model: Annotated[str, Argument(help="As `fewstep models` lists it.")],
    output: Annotated[Path | None, Option("--output", "-o", help="A .png, .npy, .npz or .json file.")] = None,
    steps: Annotated[int | None, Option(help="Equal steps.", show_default="the model's")] = None,
    d: Annotated[str | None, Option("--d", "-d", help="A step size, such as 1/4.")] = None,
    t: Annotated[float | None, Option("--t", "-t", help="Where one jump starts.")] = None,
    r: Annotated[float | None, Option("--r", "-r", help="Where one jump ends.")] = None,
    times: Annotated[str | None, Option(help="A grid of your own, such as 0,0.5,1.")] = None,
    n: Annotated[int | None, Option("--n", "-n", help="How many samples.", show_default="1")] = None,
    seed: Annotated[int | None, Option(show_default="random")] = None,
    offset: Annotated[int | None, Option(help="The index of the first sample.")] = None,
    x: Annotated[Path | None, Option("--x", "-x", help="A .npy file of starting states.")] = None,
    label: Annotated[
        list[str] | None, Option(help="A class name, or else its index; repeat it for one per sample.")
    ] = None,
    condition: Conditions = None,
    guidance: Annotated[float | None, Option(show_default="1, none")] = None,
    solver: Annotated[str | None, Option(help="euler, midpoint or heun.")] = None,
    gamma: Annotated[float | None, Option(help="Re-noising between a flow map's steps, 0 to 1.")] = None,
    trajectory: Annotated[bool, Option("--trajectory", help="Keep every step, in .npz or JSON.")] = False,
    decode: Annotated[bool | None, Option(help="Turn states into images.", show_default="at t=1")] = None,
    timeout: Annotated[float | None, Option(help="Seconds.", show_default="300")] = None,
    user: Annotated[str | None, Option(help="Keeps you on one arm of a split.")] = None,
    url: Url = DEFAULT_URL,
    as_json: AsJson = False,
    force: Force = False,
) -> None:
    """Draw samples from a running server."""
    if output:
        if output.suffix.lower() not in SUFFIXES:
            raise FewstepError(f"{output} must end in one of {', '.join(SUFFIXES)}")
        if trajectory and output.suffix.lower() in (".png", ".npy"):
            raise FewstepError(f"{output.suffix} has no room for a trajectory; write .npz or .json")
        check_output(output, force, inputs=[x and x.expanduser(), *parse_condition_paths(condition).values()])
    labels = label or []
    options: dict[str, Any] = {
        "steps": steps,
        "d": d,
        "t": t,
        "r": r,
        "times": None if times is None else read_numbers(times, "--times", float),
        "n": n,
        "seed": seed,
        "offset": offset,
        "x": x and read_array(x),
        "label": labels[0] if len(labels) == 1 else labels or None,
        "condition": read_conditions(condition),
        "guidance": guidance,
        "solver": solver,
        "gamma": gamma,
        "trajectory": trajectory,
        "decode": decode,
        "timeout": timeout,
        "user": user,
    }
    with connect(url) as client:
        result = client.sample(model, **options)
        if output:
            with write_atomically(output, overwrite=force) as temporary_path:
                if output.suffix.lower() == ".json":
                    temporary_path.write_bytes(_json(result, arrays=True))
                else:
                    result.save(temporary_path)
    if as_json:
        print(_json(result, arrays=not output).decode())
        return
    if not output:
        print(result.samples)
    print(
        plain(_summary(result) + (f" → {output}" if output else "")),
        file=sys.stdout if output else sys.stderr,
    )


def _json(result: "Samples", arrays: bool) -> bytes:
    from fewstep.json_encoding import encode_json

    document = {field.name: getattr(result, field.name) for field in fields(result)}
    for name in ("samples", "trajectory"):
        if not arrays or document[name] is None:
            del document[name]
    if result.arm is None:
        del document["arm"]
    return encode_json(document)


def _summary(result: "Samples") -> str:
    def counted(count: int, noun: str) -> str:
        return f"{count:,} {noun}{'s' * (count != 1)}"

    work = f"{counted(len(result.times) - 1, 'step')}, {counted(result.nfe, 'evaluation')}"
    spent = f"{sum(result.timing.values()) * 1e3:.1f} ms"
    source = result.model + (f" (arm {result.arm})" if result.arm else "")
    return f"{counted(len(result.samples), 'sample')} of {source}: {work}, seed {result.seed}, {spent}"
