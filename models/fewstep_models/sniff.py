"""Tells what kind of file a path holds, from its first bytes."""

import re
from pathlib import Path
from typing import Literal

from fewstep_models.errors import CheckpointError

Container = Literal["safetensors", "torch", "old-torch", "pickle", "msgpack", "orbax"]

SIGNATURES: dict[bytes, Container] = {
    rb".{5}\0\0\0\{": "safetensors",
    rb"PK\x03\x04": "torch",
    rb"\x80([\x02\x03]|[\x04\x05]\x95.{8})\x8a\x0al\xfc\x9cF": "old-torch",
    rb"\x80[\x02-\x05]": "pickle",
    rb"[\x81-\x8f][\xa1-\xbf][\w-]": "msgpack",
}
IMPOSTORS = {
    rb"\Z": "it is empty; download it again",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "it is a Git LFS pointer, not weights; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml|!--)": (
        "it is a web page (HTML), saved in place of the download; download the file again, in a browser"
    ),
    rb"\x1f\x8b\x08": "it is a gzip archive; unpack it first",
}


def container(file: Path) -> Container | None:
    """None if it is not known. Files that are often mistaken for checkpoints raise, with their remedy."""
    if file.name == "manifest.ocdbt":
        return "orbax"
    with file.open("rb") as opened:
        head = opened.read(256)
    for signature, kind in SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return kind
    for signature, cause in IMPOSTORS.items():
        if re.match(signature, head):
            raise CheckpointError(cause)
    return None


def research_file(path: Path) -> Path | None:
    """The file that holds the weights, given it or one of the folders that JAX code writes."""
    if not path.is_dir():
        manifest = path.with_name("manifest.ocdbt")
        return manifest if path.name == "checkpoint" and manifest.exists() else path
    for name in ("manifest.ocdbt", "checkpoint"):
        if (path / name).is_file():
            return path / name
    runs = [run for run in path.iterdir() if re.fullmatch(r"checkpoint_\d+", run.name)]
    if runs:
        return research_file(max(runs, key=lambda run: int(run.name.removeprefix("checkpoint_"))))
    pickles = [file for file in path.glob("*.tmp") if not file.name.startswith(".")]
    return pickles[0] if len(pickles) == 1 else None
