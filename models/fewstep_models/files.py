"""Reading users' text, and writing their files without losing any."""

import itertools
import os
import re
import secrets
import signal
import stat
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fewstep_models.errors import FewstepError

TEMPORARY_PREFIX = re.compile(r"\.[0-9a-f]{8}\.")  # of the files that `write_atomically` yields


def read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeError:
        raise FewstepError(f"{path} is not text in UTF-8; save it again with that encoding") from None


def check_output(path: Path, force: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Rejects, before any work is done, an output that could not or should not be written."""
    if path.is_dir():
        raise FewstepError(f"{path} is a folder; give the name of a file")
    if path.exists() and any(other and other.exists() and path.samefile(other) for other in inputs):
        raise FewstepError(f"the output {path} is also an input of this command; choose another output")
    if path.exists(follow_symlinks=False) and not force:
        raise FewstepError(f"{path} exists; choose another name, or pass --force to replace it")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise FewstepError(f"{path.parent} is not writable")


@contextmanager
def write_atomically(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields a temporary path to write, which is renamed to `path` if the block succeeds.

    If `path` exists by then and `overwrite` is false, the result gets a numbered name, which an error gives.
    """
    temporary_path = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    with _delete_on_exit(temporary_path):
        try:
            temporary_path.touch()
            default_mode = temporary_path.stat().st_mode  # from the umask, which some writers ignore
            temporary_path.chmod(0o600)
            yield temporary_path
            destination = path if overwrite and not path.is_dir() else _reserve_unused_path(path)
            temporary_path.chmod(
                stat.S_IMODE(destination.stat().st_mode if destination.exists() else default_mode)
            )
            temporary_path.replace(destination)
        except OSError as error:
            raise FewstepError(f"cannot write {path}: {error.strerror or error}") from error
    if destination != path:
        raise FewstepError(f"{path} was created meanwhile, and is unchanged; the result is in {destination}")


def _reserve_unused_path(path: Path) -> Path:
    """Creates an empty file at `path`, or else at the first unused NAME-1.SUFFIX, NAME-2.SUFFIX, …"""
    for index in itertools.count():
        candidate = path.with_stem(f"{path.stem}-{index}") if index else path
        with suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            break
    return candidate


@contextmanager
def _delete_on_exit(path: Path) -> Iterator[None]:
    """Deletes `path` when the block ends, or before a signal terminates the process."""

    def delete_and_terminate(signal_number: int, _frame: object) -> None:
        path.unlink(missing_ok=True)
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    signal_numbers = [signal.SIGHUP, signal.SIGINT, signal.SIGTERM] if is_main_thread else []
    unhandled = [number for number in signal_numbers if signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, delete_and_terminate)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)
