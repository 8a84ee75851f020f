"""A folder of pictures, whose subfolders are classes."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fewstep_models.data.base import Data, DataError, natural, some
from fewstep_models.preview import is_preview
from fewstep_models.spec import Shape

DEFAULT_SIDE = 32
LARGEST_KEPT = 64  # pictures of one size keep it, up to this side
SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".gif"),
    *(".tif", ".tiff", ".avif", ".heic", ".heif", ".pgm", ".ppm"),
}
LITTER = {"thumbs.db", "desktop.ini", "__macosx"}  # that file managers leave
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}

Size = tuple[int, int]  # width, height


def read(folder: Path, side: int | None, shape: Shape | None) -> Data:
    files, other_files = find_files(folder)
    classes = [file.parts[0] for file in files if len(file.parts) > 1]
    if not files:
        raise DataError("it holds no pictures (PNG, JPEG, WebP, BMP, GIF, TIFF or AVIF)")
    if classes and len(classes) < len(files):
        loose = some([file for file in files if len(file.parts) == 1])
        raise DataError(
            f"its subfolders are classes, but these pictures are in none: {loose}; move them into one"
        )
    if len(set(classes)) > 1 and {name.casefold() for name in classes} <= SPLITS:
        raise DataError(
            f"its subfolders, {some(sorted(set(classes)))}, look like splits, not classes; name one of them"
        )

    size = _wanted(side, shape) or _own_size([folder / file for file in files])
    with ThreadPoolExecutor() as pool:
        pictures = list(pool.map(lambda file: _open(folder / file, size), files))
    if unreadable := [file for file, picture in zip(files, pictures, strict=True) if picture is None]:
        raise DataError(
            f"these pictures cannot be read: {some(unreadable)}; remove them, or save them again as PNG"
        )
    data = Data.of_pixels(_channels(np.stack(pictures), shape))  # type: ignore[arg-type]
    data = data.noting("left out, as they are not pictures", other_files)
    return data.labelled(classes) if classes else data


def resized(data: Data, side: int | None, shape: Shape | None) -> Data:
    """Pictures from an array, brought to the wanted size as a folder's are."""
    size, own = _wanted(side, shape), data.samples.shape[1:]
    if not size or own == ((shape or own)[0], size[1], size[0]):
        return data
    pixels = (127.5 * data.samples.astype(np.float32) + 128).astype(np.uint8).transpose(0, 2, 3, 1)
    pictures = [_fit(Image.fromarray(one[..., 0] if own[0] == 1 else one), size) for one in pixels]
    return replace(data, samples=Data.of_pixels(_channels(np.stack(pictures), shape or own)).samples)


def find_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """The images, and the other files, relative to `folder`. Training's own previews are in neither."""

    def is_wanted(name: str) -> bool:
        return not name.startswith(".") and name.casefold() not in LITTER

    def fail(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = filter(is_wanted, folders)
        files += [Path(parent, name).relative_to(folder) for name in names if is_wanted(name)]
    files = sorted(
        (file for file in files if not is_preview(folder / file)), key=lambda file: natural(str(file))
    )
    return (
        [file for file in files if file.suffix.lower() in SUFFIXES],
        [file for file in files if file.suffix.lower() not in SUFFIXES],
    )


def _wanted(side: int | None, shape: Shape | None) -> Size | None:
    return (side, side) if side else (shape[2], shape[1]) if shape else None


def _own_size(files: list[Path]) -> Size:
    """The size that they all have, if it is small and patches tile it."""
    sizes = set()
    for file in files:
        try:
            with Image.open(file) as image:
                sizes.add(ImageOps.exif_transpose(image).size if max(image.size) <= LARGEST_KEPT else (0, 0))
        except Exception:  # `_open` names it
            continue
        if len(sizes) > 1 or (0, 0) in sizes:
            return DEFAULT_SIDE, DEFAULT_SIDE
    size = min(sizes, default=(DEFAULT_SIDE, DEFAULT_SIDE))
    return size if max(size) <= 16 or not size[0] % 4 + size[1] % 4 else (DEFAULT_SIDE, DEFAULT_SIDE)


def _open(file: Path, size: Size) -> NDArray[np.uint8] | None:
    try:
        with Image.open(file) as image:
            image.draft(None, (4 * max(size),) * 2)  # a large JPEG need not be decoded in full
            return _fit(ImageOps.exif_transpose(image), size)
    except Exception:  # each decoder has its own ways to say so
        return None


def _fit(image: Image.Image, size: Size) -> NDArray[np.uint8]:
    """The middle of the picture, on white where it is transparent: (height, width, 3)."""
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(opaque.convert("RGB"), size, Image.Resampling.LANCZOS))


def _channels(pixels: NDArray[np.uint8], shape: Shape | None) -> NDArray[np.uint8]:
    """(n, height, width, 3) to channels first. One is kept, if the model has one or all is grey."""
    if shape[0] == 1 if shape else (pixels == pixels[..., :1]).all():
        pixels = (pixels @ np.array([[0.299], [0.587], [0.114]], np.float32)).round().astype(np.uint8)
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
