from dataclasses import asdict

from fewstep.cli.options import DEFAULT_URL, AsJson, Url, connect
from fewstep.cli.output import print_json, print_table, shape_text, steps_text
from fewstep.logs import plain


def models(url: Url = DEFAULT_URL, as_json: AsJson = False) -> None:
    """List a running server's models."""
    with connect(url) as client:
        served = client.models()
    if as_json:
        print_json({"data": [asdict(model) for model in served]})
        return
    print_table(
        ["model", "method", "shape", "classes", "steps", "precision", "runner"],
        (
            [
                model.id,
                model.method,
                shape_text(model.shape),
                len(model.labels) or "-",
                ", ".join(f"{arm['share']:.0%} {arm['name']}" for arm in model.arms)
                if model.arms
                else steps_text(model.steps["counts"], model.steps["default"]),
                model.precision or "-",
                (model.runner or "starting") + (", tuning" if model.tuning else ""),
            ]
            for model in served
        ),
    )
    for model in (one for one in served if not one.arms):
        decoder = model.decoder or {}
        notes = [model.error, model.fallback, model.precision_reason, decoder.get("error")]
        if reason := decoder.get("precision_reason"):
            notes.append(f"its VAE runs in {decoder['precision']}: {reason}")
        for note in filter(None, notes):
            print(plain(f"{model.id}: {note}"))
