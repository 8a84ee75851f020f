"""Samples as pictures and files."""

import io
from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fewstep_client._errors import FewstepError

if TYPE_CHECKING:
    from PIL.Image import Image

SHOWN_IMAGES, SHOWN_SIDE, LONGEST_SIDE = 256, 512, 1024  # a notebook keeps each picture in its file


class Viewable(ABC):
    """Pillow is imported at the first picture, so that other callers do not wait for it."""

    def images(self) -> list["Image"]:
        """A Pillow image of each sample. 2-D points make one, of them all."""
        samples = self._samples
        if samples.ndim < 4:
            return [_draw(samples).convert("RGB")]
        return [_draw(one[None]) for one in samples]

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one picture of all the samples (.png), their array (.npy), or all the arrays (.npz)."""
        target, content = Path(path).expanduser(), io.BytesIO()
        match target.suffix.lower():
            case ".png":
                _draw(self._samples).save(content, "PNG")
            case ".npy":
                np.save(content, self._samples)
            case ".npz":
                np.savez(content, **{name: one for name, one in self._arrays().items() if one is not None})
            case _:
                raise FewstepError(f"{target} must end in .png, .npy or .npz")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content.getbuffer())

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows: the first images, scaled to fit. None has it show text."""
        samples = self._samples
        try:
            picture = _draw(samples[:SHOWN_IMAGES] if samples.ndim == 4 else samples)
        except FewstepError:
            return None
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        zoom = max(1, min(8, SHOWN_SIDE // max(picture.size)))
        picture.resize((zoom * picture.width, zoom * picture.height), 0).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    @abstractmethod
    def _arrays(self) -> dict[str, Any]:
        """What an .npz holds, with the samples first."""

    @property
    def _samples(self) -> NDArray[np.float32]:
        return next(iter(self._arrays().values()))


def _draw(samples: NDArray[np.float32]) -> "Image":
    from fewstep_pictures import can_draw, draw

    if not can_draw(shape := samples.shape[1:]):
        raise FewstepError(f"samples of shape {shape} make no picture; save them as .npy")
    return draw(samples)
