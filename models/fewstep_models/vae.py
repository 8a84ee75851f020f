"""The VAE that turns a latent model's final states into pictures."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewstep_models.errors import FewstepError, missing_extra
from fewstep_models.program import Program
from fewstep_models.spec import Precision, Shape


class Decode(Program):
    """Latents (B, *shape), already divided by their scale, to images (B, *output_shape) in [-1, 1]."""

    max_probe_error = 2.5e-3  # the worst pixel is off by 10 to 20 times the RMS

    def __init__(self, vae: str, shape: Shape, precision: Precision = "float32") -> None:
        network, config, revision = _load(vae)
        if config.latent_channels != shape[0]:
            raise FewstepError(
                f"its VAE takes {config.latent_channels} channels, and the model makes {shape[0]}"
            )
        super().__init__(network, f"{revision}-{shape[1]}x{shape[2]}", precision)
        factor = 2 ** (len(config.block_out_channels) - 1)
        self.shape = shape
        self.output_shape = (config.out_channels, factor * shape[1], factor * shape[2])

    def forward(self, latents: Tensor) -> Tensor:
        with self.autocast(latents.device):
            images = self.network(latents.contiguous(memory_format=torch.channels_last))
        return images.float().clamp(-1, 1).contiguous()

    def run_probe(self, device: torch.device) -> Tensor:
        """Decodes white noise and smooth noise, as real latents lie between the two."""
        [latents] = self.example(2)
        latents[1:] = nn.functional.interpolate(latents[1:, :, ::8, ::8], self.shape[1:], mode="bicubic")
        return self(latents.to(device))

    def example(self, rows: int) -> list[Tensor]:
        return [5 * torch.randn(rows, *self.shape, generator=torch.Generator().manual_seed(0))]


def _load(vae: str) -> tuple[nn.Module, Any, str]:
    """The decoding half, its configuration, and a hash of both."""
    try:
        from diffusers import AutoencoderKL
    except ImportError:
        raise missing_extra("decoding latents", "vae") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            whole, loading = AutoencoderKL.from_pretrained(
                vae, low_cpu_mem_usage=False, output_loading_info=True
            )
    except Exception as error:
        raise FewstepError(_remedy(vae)) from error
    if missing := [
        name for name in loading["missing_keys"] if name.startswith(("decoder.", "post_quant_conv."))
    ]:
        raise FewstepError(
            f"its VAE is not a whole AutoencoderKL: it lacks {min(missing)}; import it with another --vae"
        )
    network = nn.Sequential(whole.post_quant_conv or nn.Identity(), whole.decoder)
    digest = hashlib.sha256(repr(network).encode())
    for weight in network.state_dict().values():
        digest.update(weight.contiguous().numpy().data)
    network.to(memory_format=torch.channels_last)
    return network.requires_grad_(False).eval(), whole.config, digest.hexdigest()[:16]


def _remedy(vae: str) -> str:
    """Callers see this, so it names no path."""
    if Path(vae).is_absolute():
        return "its VAE cannot be read from its folder; restore that, or import it again with another --vae"
    return (
        f"its VAE, {vae}, cannot be loaded; run `hf download {vae}` where the server runs "
        "and start it again, or import the model again with --vae FOLDER"
    )
