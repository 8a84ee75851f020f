"""A pretrained vision network, whose features compare sets of pictures."""

import inspect

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import interpolate

from fewstep_models.errors import FewstepError, missing_extra

BATCH_PIXELS = 2**17


class Features:
    def __init__(self, name: str, device: torch.device) -> None:
        """`name` is a model on the Hugging Face Hub, or a folder."""
        try:
            import transformers
            from transformers.image_processing_base import ImageProcessingMixin
        except ImportError:
            raise missing_extra("comparing pictures", "features") from None
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            network = transformers.AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False
            )
            processing, _ = ImageProcessingMixin.get_image_processor_dict(name)
            scaling = torch.tensor([processing["image_mean"], processing["image_std"]], device=device)
        except Exception as error:
            raise FewstepError(
                "the feature network cannot be loaded; where the server runs, fetch it with `hf download`, "
                "or name a vision model's folder in the setting `features`"
            ) from error
        self._network = getattr(network, "vision_model", network).to(device).eval()
        self._mean, self._deviation = scaling[:, :, None, None]
        asks = "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        self._any_size = {"interpolate_pos_encoding": True} if asks else {}

    @torch.inference_mode()
    def __call__(self, images: NDArray[np.floating], side: int) -> NDArray[np.float32]:
        """Pictures (n, 1 or 3, height, width) in [-1, 1], to (n, features)."""
        parts = []
        for batch in torch.tensor(images).split(max(1, BATCH_PIXELS // side**2)):
            levels = (batch.to(self._mean) + 1) / 2
            levels = interpolate(levels, (side, side), mode="bicubic", antialias=True).clamp(0, 1)
            hidden = self._network(
                (levels - self._mean) / self._deviation, **self._any_size
            ).last_hidden_state
            # A transformer's class token, or the mean of a convolutional network's last map.
            parts.append(hidden[:, 0] if hidden.ndim == 3 else hidden.mean(dim=(2, 3)))
        return torch.cat(parts).cpu().numpy()
