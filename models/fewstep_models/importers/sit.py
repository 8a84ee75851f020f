"""`sit` (willisma/SiT) and `meanflow-sit` (zhuyu-cs/MeanFlow): PyTorch transformers on VAE latents."""

from typing import Any

from fewstep_models.importers import dit
from fewstep_models.importers.conversion import Conversion
from fewstep_models.importers.weights import Layer
from fewstep_models.spec import Spec, require

ROOTS = "pos_embed|[xtry]_embedder|blocks|final_layer"
LABELS = "y_embedder.embedding_table.weight"


def sit(job: Conversion) -> Spec:
    require(
        "time_sampler" not in job.args,
        "it is from an early zhuyu-cs/MeanFlow, without r_embedder, whose conventions were not settled",
    )
    path, prediction = job.args.get("path_type", "Linear"), job.args.get("prediction", "velocity")
    require(prediction == "velocity", f"it predicts {prediction}, and only a velocity can be imported")
    job.found["path"] = f"{path}, velocity" + (
        "" if "path_type" in job.args else " (assumed: the file does not say)"
    )
    # The VP path is sampled on [0, 1 − ε], which we stretch to [0, 1].
    end = 1 - (job.args.get("sample_eps") or 1e-3) if path == "VP" else 1.0
    vae = "mse" if job.args.get("vae") == "mse" else "ema"
    channels = job.weights.shape("x_embedder.proj.weight")[1]
    return _convert(
        job,
        job.method("fm", "reflow"),
        {"clock_rate": end} if end < 1 else {},
        output_factor=end,
        guided_channels=3 if channels > 3 else None,
        decoder=job.decoder(channels, f"stabilityai/sd-vae-ft-{vae}"),
    )


def meanflow_sit(job: Conversion) -> Spec:
    _, channels, patch, _ = job.weights.shape("x_embedder.proj.weight")
    if job.weights.shape("final_layer.linear.weight")[0] != patch * patch * channels:
        job.found["caution"] = (
            "its head is doubled, as fine-tuning leaves it. The first half is used, with this format's "
            "clock, sign and latent scale, which are unconfirmed for such files: look at a sample"
        )
    if (job.args.get("cfg_omega"), job.args.get("cfg_kappa")) != (1, 0):
        job.found["advice"] = (
            "where guidance was trained in, as in most released models, sample at guidance 1"
        )
    return _convert(
        job,
        job.method("meanflow"),
        {**dit.BACKWARDS, "jump": "length"},
        output_factor=-1,
        decoder=job.decoder(channels, "stabilityai/sd-vae-ft-ema", latent_scale=0.18125),  # sic
    )


def _convert(
    job: Conversion, method: str, clock: dict[str, Any], output_factor: float, **others: Any
) -> Spec:
    weights = job.weights
    width, channels, patch, _ = weights.shape("x_embedder.proj.weight")
    depth, mlp_width = len(weights.find(r"blocks\.\d+")), weights.shape("blocks.0.mlp.fc1.weight")[0]
    side = job.size(dit.square_side(weights.shape("pos_embed")[1], patch), certain=True)
    rows = weights.shape(LABELS)[0]
    has_null = rows not in (
        job.args.get("num_classes"),
        1,
        1000,
    )  # without label dropout there is no such row
    spec = job.describe(
        method,
        network="dit",
        shape=(channels, side, side),
        settings=dit.settings(job, width, depth, patch, mlp_width) | clock,
        **job.classes(rows - has_null, has_null),
        **others,
    )

    job.tensors["position"] = weights.take("pos_embed")[0]
    job.tensors["context.label.weight"] = weights.take(LABELS)
    patches = weights.layer("x_embedder.proj")
    job.put("input", Layer(patches.weight.permute(0, 2, 3, 1).flatten(1), patches.bias))
    for ours, theirs in [("time", "t_embedder"), ("jump", "r_embedder")][: 2 if "jump" in clock else 1]:
        job.put(f"context.{ours}.first", weights.layer(f"{theirs}.mlp.0"))
        job.put(f"context.{ours}.second", weights.layer(f"{theirs}.mlp.2"))
    for block in range(depth):
        for ours, theirs in dit.BLOCK.items():
            job.put(f"blocks.{block}.{ours}", weights.layer(f"blocks.{block}.{theirs}"))
    job.put("modulation", weights.layer("final_layer.adaLN_modulation.1"))
    # A head with twice the channels also predicts a variance, which no sampler uses.
    output = weights.layer("final_layer.linear")
    require(
        len(output.bias) in (patch * patch * channels, 2 * patch * patch * channels),
        f"final_layer.linear has {len(output.bias)} rows, which do not fit its patches",
    )
    output = output.rows(lambda rows: rows.unflatten(0, (patch * patch, -1))[:, :channels].flatten(0, 1))
    job.put("output", output.times(output_factor))
    return spec
