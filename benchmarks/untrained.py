"""Models with random weights, which cost what trained ones do."""

from pathlib import Path
from typing import Any

import torch

from fewstep_models.checkpoint import Checkpoint, save
from fewstep_models.networks import build
from fewstep_models.spec import Decoder, Shape, Spec

DIT_B2 = {"width": 768, "depth": 12, "heads": 12, "patch": 2, "jump": "length"}
SD_VAE = (128, 256, 512, 512)  # the channels of Stable Diffusion's


def model(
    path: Path, method: str, network: str, shape: Shape, settings: dict[str, Any], vae: Path | None = None
) -> Checkpoint:
    decoder = Decoder("vae", vae=str(vae), latent_scale=0.18215) if vae else Decoder("clamp")
    spec = Spec(method, network, shape, settings, tuple("0123456789"), null_label=10, decoder=decoder)
    torch.manual_seed(0)
    save(path, spec, build(spec).state_dict(), overwrite=True)
    return Checkpoint.open(path)


def vae(folder: Path, channels: tuple[int, ...]) -> Path:
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * len(channels),
        up_block_types=("UpDecoderBlock2D",) * len(channels),
        block_out_channels=channels,
        layers_per_block=2,
    ).save_pretrained(folder)  # type: ignore[attr-defined]
    return folder
