"""What is served now, by name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from fewstep.errors import no_such_model
from fewstep.revision import Revision
from fewstep.sampling.splits import Split
from fewstep.settings import SplitArm
from fewstep_models.checkpoint import BUNDLED, import_advice, locate
from fewstep_models.errors import FewstepError
from fewstep_models.sniff import research_file

Models = Mapping[str, Revision]


class Catalog:
    def __init__(self, sources: Sequence[str], splits: Mapping[str, Sequence[SplitArm]]) -> None:
        """Each source is a file, a folder of them, or NAME=FILE. With none, the bundled models."""
        self.folders: list[Path] = []
        self.files: dict[Path, list[str]] = {}  # those that were named one by one, with their models' names
        self.faults: dict[tuple[str, Path], str] = {}  # why a file is not being served under a name
        models: dict[str, Revision] = {}
        for source in sources or [str(BUNDLED)]:
            for name, path in self._expand(source):
                check_name(name, path)
                if name in models:
                    raise FewstepError(
                        f"{models[name].path} and {path} are both named {name}; rename one with NAME=PATH"
                    )
                models[name] = Revision(name, path)
        self.models: Models = models  # replaced and never changed, so a request can keep what it first saw
        self.splits = {name: Split(name, arms, models) for name, arms in splits.items()}

    def with_model(self, name: str, revision: Revision | None) -> Models:
        """The models after `name` is added, replaced or removed. Raises if that would break a split."""
        models = {key: one for key, one in {**self.models, name: revision}.items() if one}
        for split in self.splits.values():
            split.check(models)
        return models

    def _expand(self, source: str) -> Iterator[tuple[str, Path]]:
        named = "=" in source and not locate(source).exists()
        name, _, location = source.partition("=") if named else (None, "", source)
        path = locate(location)
        if not path.is_dir():
            self.files.setdefault(path, []).append(path.stem if name is None else name)
            yield self.files[path][-1], path
            return
        files = checkpoints_in(path)
        if not files and research_file(path):
            raise FewstepError(f"{path}: {import_advice(path)}")
        if named:
            raise FewstepError(f"{path} is a folder, whose models take their files' names; leave out {name}=")
        if not files:
            raise FewstepError(
                f"{path} holds no .safetensors files; `fewstep import` converts research checkpoints"
            )
        self.folders.append(path)
        yield from ((file.stem, file) for file in files)


def checkpoints_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.iterdir() if file.suffix == ".safetensors" and file.name[0] != ".")


def check_name(name: str, path: Path) -> None:
    if not name or not name.isprintable():
        raise FewstepError(f"{name!r} cannot name a model; give another, as NAME={path}")


def find(models: Models, name: str, param: str, aliases: Iterable[str] = ()) -> Revision:
    """`aliases` are the other names that the caller could have used."""
    if name not in models:
        raise no_such_model(name, [*models, *aliases], param)
    return models[name]
