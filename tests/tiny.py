"""Small models with random weights."""

import torch

from fewstep_models.checkpoint import Checkpoint, save
from fewstep_models.networks import build
from fewstep_models.spec import Decoder, Spec

MLP = {"width": 32, "depth": 2, "time_features": 16, "max_frequency": 4.0, "min_frequency": 0.25}
DIT = {"width": 32, "depth": 1, "heads": 2, "patch": 2, "time_features": 16}
ANIMALS = ("Cat", "Dog", "Straße")
RUNGS = (1, 2, 4, 8, 16, 32, 64, 128)

SPECS = {
    "fm": Spec("fm", "mlp", (2,), MLP, default_steps=8),
    "shortcut": Spec("shortcut", "mlp", (2,), {**MLP, "jump": "length"}, step_counts=RUNGS),
    "meanflow": Spec("meanflow", "mlp", (2,), {**MLP, "jump": "length"}),
    "consistency": Spec("consistency", "mlp", (2,), MLP),
    "policy": Spec(
        "meanflow", "mlp", (4, 3), {**MLP, "jump": "length"}, conditions={"state": (5,), "goal": (2, 2)}
    ),
    "image": Spec(
        "meanflow",
        "dit",
        (3, 4, 6),
        {**DIT, "jump": "length"},
        ANIMALS,
        null_label=3,
        decoder=Decoder("clamp"),
    ),
    # All that a step can be asked to do, in one model.
    "latent": Spec(
        "fm", "dit", (4, 4, 4), DIT, ANIMALS, null_label=3, guided_channels=3, conditions={"style": (2,)}
    ),
    "unguided": Spec("fm", "mlp", (3,), MLP, labels=("one", "twin", "Twin")),
}

UNET = Spec(
    "meanflow",
    "unet",
    (3, 8, 8),
    {
        "family": "song",
        "stem": 32,
        "widths": [32, 64],
        "blocks": 1,
        "context_width": 64,
        "attention": [1],
        "jump": "length",
    },
    ANIMALS,
    null_label=3,
    decoder=Decoder("clamp"),
)

# About 2M parameters.
LARGER = Spec(
    "meanflow",
    "dit",
    (1, 28, 28),
    {"width": 128, "depth": 6, "heads": 4, "patch": 4, "jump": "length"},
    labels=tuple("abcdefghij"),
    null_label=10,
    decoder=Decoder("clamp"),
)


def write(path, spec, seed=0, edit_weights=None):
    torch.manual_seed(seed)
    weights = build(spec).state_dict()
    if edit_weights:
        edit_weights(weights)
    save(path, spec, weights, overwrite=True)
    return Checkpoint.open(path)


def write_amplified_dit(path, gain):
    """The `image` model, with hidden MLP activations of about 3·gain and outputs of the usual size."""

    def amplify(weights):
        weights["blocks.0.expand.weight"] *= gain
        weights["blocks.0.contract.weight"] /= gain

    return write(path, SPECS["image"], edit_weights=amplify)


def write_vae(directory, channels=(8, 8), group_count=2, gain=1):
    """An `AutoencoderKL`. `gain` scales its residual stream, which its norms undo."""
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    vae = AutoencoderKL(
        block_out_channels=channels,
        norm_num_groups=group_count,
        down_block_types=["DownEncoderBlock2D"] * len(channels),
        up_block_types=["UpDecoderBlock2D"] * len(channels),
    )
    vae.decoder.conv_in.weight.data *= gain
    vae.save_pretrained(directory)
    return str(directory)
