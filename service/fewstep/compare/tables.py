"""A comparison's reply in words and tables, which the terminal and the report share."""

from fewstep.tables import Document, Table

NONE = "–"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def measure_name(comparison: Document) -> str:
    if not comparison["data"]:
        return "few-step error"
    return "sliced W₂" if comparison["data"]["measure"] == "sliced_w2" else "Fréchet distance"


def tables(comparison: Document) -> list[Table]:
    models = comparison["models"]
    paths = [
        [one["model"], str(one["reference_steps"]), _cell(one["straightness"]), _cell(one["transport_cost"])]
        for one in models
    ]
    every = [
        _quality(comparison),
        _speed(comparison),
        Table("Paths", ["model", "many steps", "straightness", "transport cost"], paths),
        _by_d("Ladder error: one jump of d against two of d/2", models, "ladder_error"),
        _by_d("One jump of d against the true flow", models, "jump_error"),
    ]
    return [table for table in every if table.rows]


def method(comparison: Document) -> list[str]:
    """How the figures were made, and what a reader should know of this run."""
    lines = [
        f"Every arm has the same {comparison['n']:,} noises and labels, from seed {comparison['seed']}.",
        f"Few-step error and the path figures use the first {comparison['subset']:,}.",
        "± is a 95% bootstrap interval.",
        f"Latency is of one sample, inside the server, on {comparison['device']}.",
    ]
    if data := comparison["data"]:
        features = f", in the features of {data['features']} at {data['feature_side']} pixels"
        lines.append(
            f"Distances are to {data['samples']:,} samples from one half of {data['name']}"
            f"{features if data['features'] else ''}."
        )
        lines.append(f"The floor is the distance of {data['floor_samples']:,} samples from the other half.")
        if data["floor_samples"] < comparison["n"]:
            lines.append("Fewer samples score a larger distance, so an arm may pass this floor.")
    lines += [f"{arm['name']}: {arm['gap']}." for arm in comparison["arms"] if arm["gap"]]
    return lines + comparison["notes"]


def _quality(comparison: Document) -> Table:
    data, verdict = comparison["data"], comparison["verdict"]

    def standing(arm: Document) -> str:
        if arm["gap"]:
            return "gap: steps not taken"
        if verdict["budget"] and arm["latency_p95"]["value"] > verdict["budget"]:
            return "over budget"
        if not verdict["best"] or not arm[verdict["figure"]]:
            return NONE
        if arm["name"] == verdict["best"]:
            return "best"
        return "no clear difference" if arm["name"] in verdict["tied"] else "worse"

    figures = ["distance", "few_step_error"] if data else ["few_step_error"]
    rows = [
        [arm["model"], str(arm["steps"]), *(_cell(arm[name]) for name in figures), standing(arm)]
        for arm in comparison["arms"]
    ]
    if data:
        rows.append(["floor (real data)", "", _cell(data["floor"]), "", ""])
    return Table(
        "Quality",
        ["model", "steps", *[measure_name(comparison)] * bool(data), "few-step error", "verdict"],
        rows,
    )


def _speed(comparison: Document) -> Table:
    rows = [
        [
            *(arm["model"], str(arm["steps"])),
            *(
                _cell(arm["latency_p50"], 1e3),
                _cell(arm["latency_p95"], 1e3),
                _cell(arm["samples_per_second"]),
            ),
            *(arm["solver"], str(arm["nfe"]), f"{arm['guidance']:g}", arm["precision"]),
        ]
        for arm in comparison["arms"]
        if not arm["gap"]
    ]
    columns = ["model", "steps", "p50 ms", "p95 ms", "samples/s", "solver", "nfe", "guidance", "precision"]
    return Table("Speed", columns, rows)


def _by_d(title: str, models: list[Document], figure: str) -> Table:
    having = [one for one in models if one[figure]]
    rungs = dict.fromkeys(d for one in having for d in one[figure])
    rows = [[d, *(_cell(one[figure].get(d)) for one in having)] for d in rungs]
    return Table(title, ["d", *(one["model"] for one in having)], rows)


def _cell(figure: Document | None, scale: float = 1) -> str:
    if not figure:
        return NONE
    return f"{_number(scale * figure['value'], 3)} ±{_number(scale * (figure['high'] - figure['value']), 2)}"


def _number(value: float, digits: int) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 1000 <= rounded < 1e9 else f"{rounded:g}"
