"""One version of a served model."""

import shutil
import tempfile
import weakref
from os import getpid
from pathlib import Path
from typing import NamedTuple

from fewstep.engine.messages import decoder_lane, new_lane
from fewstep_models.checkpoint import Checkpoint, blaming
from fewstep_models.errors import CheckpointError
from fewstep_models.spec import require


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int  # nanoseconds
    changed: int


def stamp(path: Path) -> Stamp | None:
    """It changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Revision:
    """It stays loaded for as long as anything refers to it, so a request ends on the one that it began with.

    It has a copy of its file, from which a new engine can load it whatever has become of the original.
    The copy has no name on the disk, and so cannot outlast the server.
    """

    def __init__(self, name: str, path: Path, shown: Path | None = None) -> None:
        """`shown` stands for `path` in errors."""
        self.stamp = stamp(path)
        with blaming(shown or path):
            require(path.is_file() or not path.exists(), "it is not a file")
            with path.open("rb") as original:
                try:
                    copy = tempfile.TemporaryFile()  # noqa: SIM115
                    weakref.finalize(self, copy.close)
                    shutil.copyfileobj(original, copy, 2**22)
                    copy.flush()
                except OSError as error:
                    raise CheckpointError(f"no copy of it can be kept in TMPDIR: {error.strerror}") from None
            require(stamp(path) == self.stamp, "it is still being written")
        self.name = name
        self.path = path
        self.lane = new_lane(name)
        self.checkpoint = Checkpoint.open(shown or path, Path(f"/proc/{getpid()}/fd/{copy.fileno()}"))
        self.spec = spec = self.checkpoint.spec
        self.decoder_lane = decoder_lane(spec) if spec.decoder and spec.decoder.vae else None
