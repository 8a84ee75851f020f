"""The routes and their engines, whatever carries HTTP to them."""

from collections.abc import Callable, Coroutine

from prometheus_client import Metric

from fewstep.api.app import create_app
from fewstep.api.keys import Keys
from fewstep.metrics import Metrics, Scrape
from fewstep.pool.handle import EngineHandle
from fewstep.reloading import Reloader
from fewstep.sampling.catalog import Catalog
from fewstep.settings import Settings


class Service:
    def __init__(self, settings: Settings, scrape: Scrape | None = None) -> None:
        """Raises if the keys or the checkpoints are at fault. `scrape` takes the place of its own."""
        metrics = Metrics()
        self.keys = Keys(settings)
        self.catalog = Catalog(settings.models, settings.splits)
        self.engine = EngineHandle(self.catalog.models.values(), settings, metrics)
        self.app = create_app(self.catalog, self.engine, self.keys, metrics, scrape or self.scrape, settings)
        self._settings, self._metrics = settings, metrics

    def duties(self, on_ready: Callable[[], None]) -> list[Coroutine[None, None, None]]:
        """What must run for as long as it serves. If one ends, it can serve no more."""
        duties = [self.engine.supervise(on_ready)]
        if interval := self._settings.reload_interval:
            duties.append(Reloader(self.catalog, self.engine, self._metrics).watch(interval))
        return duties

    async def scrape(self) -> list[Metric]:
        self.engine.refresh_gauges()
        return list(self._metrics.registry.collect())
