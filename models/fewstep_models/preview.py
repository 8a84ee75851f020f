"""The image of samples that training writes. It is tagged, so that no user's image is mistaken for it."""

from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fewstep_models.files import write_atomically

SUFFIX = ".samples.png"
SOFTWARE = "fewstep train"


def is_preview(path: Path) -> bool:
    if not path.name.endswith(SUFFIX):
        return False
    try:
        with Image.open(path) as image:
            return image.info.get("Software") == SOFTWARE
    except OSError:
        return False


def save_preview(path: Path, image: Image.Image, force: bool) -> None:
    """Without `force`, a user's file at `path` skips the write and does not stop training."""
    overwrite = force or is_preview(path)
    if overwrite or not path.exists():
        metadata = PngInfo()
        metadata.add_text("Software", SOFTWARE)
        with write_atomically(path, overwrite=overwrite) as temporary_path:
            image.save(temporary_path, "PNG", pnginfo=metadata)
