"""The folder that lets a run go on after it was stopped."""

import fcntl
import io
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from fewstep_models.errors import FewstepError
from fewstep_models.files import TEMPORARY_PREFIX, check_output, write_atomically

STATE_FILE = re.compile(rf"({TEMPORARY_PREFIX.pattern})?(\d+-(state|done|pairs-\d+)\.pt|latest\.safetensors)")


class Workspace:
    def __init__(
        self,
        output: Path,
        identity: dict[str, Any],
        outputs: dict[str, Path],
        inputs: list[Path],
        force: bool,
    ) -> None:
        """Opens the folder of the run that `identity` describes.

        An output may exist only if this run wrote it, and so has saved something under the output's key.
        """
        self.folder = output.with_name(f"{output.name}.training")
        self.latest_path = self.folder / "latest.safetensors"
        self._record_path = record = self.folder / "run.json"
        earlier = _read_identity(record)
        self.resumed = earlier == identity
        if not self.resumed:
            if earlier and self._list_state_files() and not force:
                name = next(name for name in identity if identity[name] != earlier.get(name))
                raise FewstepError(
                    f"{self.folder} holds an unfinished run with another --{name.replace('_', '-')} "
                    f"({earlier.get(name)}); repeat its command to go on, or pass --force to discard it"
                )
            if not earlier and self.folder.exists() and any(self.folder.iterdir()):
                raise FewstepError(f"{self.folder} is in the way of this run's state; choose another output")
        for name, path in outputs.items():
            check_output(path, force or (self.resumed and (self.folder / f"{name}.pt").exists()), inputs)
        self.folder.mkdir(exist_ok=True)
        self._lock = record.open("a")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise FewstepError(f"another process is training {output}") from None
        if not self.resumed:
            for stale in self._list_state_files():
                stale.unlink()
            record.write_text(json.dumps(identity, indent=2))

    def load(self, name: str) -> Any:
        """What was saved under `name`, or None."""
        path = self.folder / f"{name}.pt"
        return torch.load(path, map_location="cpu", weights_only=True) if path.exists() else None

    def save(self, name: str, state: Any) -> None:
        torch.save(state, buffer := io.BytesIO())  # torch's own writer does not say why a write failed
        with write_atomically(self.folder / f"{name}.pt", overwrite=True) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())

    def remove(self) -> None:
        """Deletes this run's files, and the directory unless it holds a user's."""
        for path in [*self._list_state_files(), self._record_path]:
            path.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def close(self) -> None:
        self._lock.close()

    def _list_state_files(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if STATE_FILE.fullmatch(path.name)]


def _read_identity(path: Path) -> dict[str, Any] | None:
    """None if `path` is not a run's record."""
    try:
        identity = json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return None
    return identity if isinstance(identity, dict) and {"method", "label_dropout"} <= identity.keys() else None
