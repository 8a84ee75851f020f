"""Turns lists of choices into the scenarios to run."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from fewstep_client import FewstepError
from fewstep_loadtest.scenario import Scenario

MAX_RUNS = 64


def combinations(**choices: Sequence[object]) -> list[dict[str, Any]]:
    """Every way to take one of each. A field with no choices is left out."""
    given = {name: values for name, values in choices.items() if values}
    return [dict(zip(given, values, strict=True)) for values in product(*given.values())]


def plan(
    settings: dict[str, Any], rates: Sequence[float], callers: Sequence[int], apart: bool
) -> list[Scenario]:
    """One for each pace, which replaces that of `settings`; and if `apart`, for each kind of request."""
    paces = combinations(rate=rates, callers=callers)
    unset = dict.fromkeys(["rate", "callers"] if rates or callers else [])
    planned = [Scenario.checked(settings | unset | pace) for pace in paces]
    if apart:
        planned = [one.model_copy(update={"mix": [kind]}) for one in planned for kind in one.mix]
    if len(planned) > MAX_RUNS:
        raise FewstepError(f"this sweep has {len(planned)} runs, and the most is {MAX_RUNS}")
    return planned
