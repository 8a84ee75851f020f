"""Keeps the catalog in step with the files. It polls, since network disks send no events."""

import asyncio
import gc
import logging
from pathlib import Path

from fewstep.logs import plain
from fewstep.metrics import Metrics
from fewstep.pool.handle import EngineHandle
from fewstep.revision import Revision, Stamp, stamp
from fewstep.sampling.catalog import Catalog, check_name, checkpoints_in
from fewstep_models.errors import FewstepError

log = logging.getLogger("fewstep")

Entry = tuple[str, Path]  # a model's name, and a file that offers it


class Reloader:
    def __init__(self, catalog: Catalog, engine: EngineHandle, metrics: Metrics) -> None:
        self._catalog, self._engine, self._metrics = catalog, engine, metrics
        self._handled: dict[Entry, Stamp | None] = {
            (name, revision.path): revision.stamp for name, revision in catalog.models.items()
        }

    async def watch(self, interval: float) -> None:
        """A change counts once two looks agree on it, so a file is left alone while it is being written."""
        before = dict(self._handled)
        while True:
            await asyncio.sleep(interval)
            now = await asyncio.to_thread(self._look)
            for entry in sorted(now.keys() | self._handled.keys(), key=now.__contains__):
                states = [seen.get(entry, False) for seen in (self._handled, before, now)]
                if states[0] != states[1] == states[2] and self._engine.ready:
                    await self._follow(entry, now)
            before = now
            self._metrics.show_faults({plain(name) for name, _ in self._catalog.faults}, self._catalog.models)
            if self._engine.revisions_in_use > len(self._catalog.models):
                gc.collect()  # in case only garbage still refers to an old revision
            self._engine.review()

    def _look(self) -> dict[Entry, Stamp | None]:
        """None is for a file that should be there, and cannot be read."""
        entries = [(name, path) for path, names in self._catalog.files.items() for name in names]
        for folder in self._catalog.folders:
            try:
                entries += [(path.stem, path) for path in checkpoints_in(folder)]
            except OSError:  # a disk that is away removes no model
                entries += [entry for entry in list(self._handled) if entry[1].parent == folder]
        return {entry: stamp(entry[1]) for entry in entries}

    async def _follow(self, entry: Entry, now: dict[Entry, Stamp | None]) -> None:
        name, path = entry
        catalog = self._catalog
        try:
            if entry in now:
                self._handled[entry] = now[entry]
                await self._load(name, path)
            else:
                del self._handled[entry]
                self._remove(name, path)
        except Exception as error:
            is_known = isinstance(error, FewstepError)
            reason = str(error) if is_known else "it could not be loaded; the server's log has the cause"
            catalog.faults[entry] = plain(reason)
            outcome = "is served as it was" if name in catalog.models else "is not served"
            log.error("%s, from %s, %s: %s", name, path, outcome, reason, exc_info=not is_known)
        else:
            catalog.faults.pop(entry, None)

    async def _load(self, name: str, path: Path) -> None:
        catalog, shown = self._catalog, Path(path.name)  # callers see faults, so these name no folder
        check_name(name, shown)
        if (old := catalog.models.get(name)) and old.path != path:
            raise FewstepError(f"{shown}: another file is already served as {name}")
        revision = await asyncio.to_thread(Revision, name, path, shown)
        if revision.stamp != self._handled[name, path]:
            raise FewstepError(f"{shown}: it is still being written")
        if old and old.checkpoint.revision == revision.checkpoint.revision:
            return
        models = catalog.with_model(name, revision)
        await self._engine.load(revision, old)
        catalog.models = models
        log.info("%s is now revision %s, from %s", name, revision.checkpoint.revision, path)

    def _remove(self, name: str, path: Path) -> None:
        catalog = self._catalog
        if (old := catalog.models.get(name)) and old.path == path:
            catalog.models = catalog.with_model(name, None)
            log.info("%s is no longer served, as %s has gone", name, path)
            for rival in [entry for entry in self._handled if entry[0] == name]:
                del self._handled[rival]  # so that it is tried again
                catalog.faults.pop(rival, None)
