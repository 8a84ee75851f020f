"""Names the best arm. It does not assume that more steps are better."""

from typing import Literal

from fewstep.compare.results import NO_DIFFERENCE, ArmResult, Difference, Verdict
from fewstep.compare.tables import duration

CLAIMS = {
    "distance": "is the closest to the data",
    "few_step_error": "is the closest to its own many-step result (only data can show how good that is)",
}


def judge(arms: list[ArmResult], differences: list[Difference], budget: float | None) -> Verdict:
    figure: Literal["distance", "few_step_error"]
    figure = "distance" if any(arm.distance for arm in arms) else "few_step_error"
    latency = {arm.name: arm.latency_p95.value for arm in arms if arm.latency_p95}
    scores = {arm.name: score.value for arm in arms if (score := getattr(arm, figure))}
    fitting = [name for name in latency if budget is None or latency[name] <= budget]

    def no_winner(text: str) -> Verdict:
        return Verdict(figure=figure if scores else None, budget=budget, best=None, tied=[], text=text)

    def timed(name: str) -> str:
        return f"{name}, with a p95 of {duration(latency[name])}"

    if not latency:
        return no_winner("No model takes any of these step counts.")
    if budget and not fitting:
        return no_winner(
            f"No arm fits {duration(budget)}. The quickest is {timed(min(latency, key=latency.__getitem__))}."
        )
    if not (ranked := [name for name in fitting if name in scores]):
        return no_winner("These arms have no many-step run to be ranked by; give some data.")

    best = min(ranked, key=lambda name: (scores[name], latency[name]))
    level = [
        {one.first, one.second} for one in differences if (one.figure, one.verdict) == (figure, NO_DIFFERENCE)
    ]
    tied = [name for name in ranked if {best, name} in level]
    text = (f"Within {duration(budget)}, " if budget else "") + f"{best} {CLAIMS[figure]}"
    if tied:
        quickest = min([best, *tied], key=latency.__getitem__)
        others = " or ".join(tied) if len(tied) <= 3 else f"{len(tied)} other arms"
        text += f", with {NO_DIFFERENCE} from {others}. The quickest of them all is {timed(quickest)}."
    else:
        text += ", and clearly so." if len(ranked) > 1 else ", as the only arm in the running."
    if unranked := [name for name in fitting if name not in scores]:
        text += f" Without data, these cannot be ranked: {', '.join(unranked)}."
    return Verdict(figure=figure, budget=budget, best=best, tied=tied, text=text)
