"""Reads what users type as flags, and the arrays that they name."""

import re
from pathlib import Path
from typing import Any

from fewstep_models.errors import FewstepError

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "μs": 1e-6}


def read_numbers[Number: (int, float)](text: str, flag: str, kind: type[Number]) -> list[Number]:
    try:
        return [kind(part) for part in re.findall(r"[^\s,;\[\]]+", text)]
    except ValueError:
        example = "whole numbers, such as 1,2,4" if kind is int else "numbers, such as 0.5,1"
        raise FewstepError(f"{flag} takes {example}, not {text!r}") from None


def read_duration(text: str, flag: str) -> float:
    if not (found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([muμ]?s)", text.strip().casefold())):
        raise FewstepError(f"{flag} takes a time with its unit, such as 20ms or 0.5s, not {text!r}")
    return float(found[1]) * SECONDS[found[2]]


def parse_condition_paths(given: list[str] | None) -> dict[str, Path]:
    paths = {}
    for text in given or []:
        name, equals, file = text.partition("=")
        if not equals:
            raise FewstepError(f"--condition takes NAME=FILE, not {text!r}")
        paths[name] = Path(file).expanduser()
    return paths


def read_conditions(given: list[str] | None) -> dict[str, Any] | None:
    return {name: read_array(path) for name, path in parse_condition_paths(given).items()} or None


def read_array(path: Path) -> Any:
    import numpy as np

    try:
        with path.expanduser().open("rb") as file:
            return np.lib.format.read_array(file)
    except ValueError:
        raise FewstepError(f"{path} is not a whole .npy file of numbers") from None
