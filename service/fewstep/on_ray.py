"""The service as a Ray Serve application: `serve run fewstep.on_ray:app`.

Ray places, balances, scales and replaces the replicas. Each is a whole service, with engines of its own.
"""

import asyncio
from pathlib import Path
from typing import Any

from prometheus_client import Metric
from starlette.types import ASGIApp, Receive, Scope, Send

from fewstep import logs
from fewstep.metrics import merge
from fewstep.service import Service
from fewstep.settings import Settings
from fewstep_models.errors import missing_extra

try:
    from ray import serve
except ImportError:
    raise missing_extra("Ray Serve", "ray") from None

ONGOING_REQUESTS = 1000  # Serve's own 5 would starve the batches, and admission bounds the work
SCRAPE_SECONDS = 2  # well within a scrape's own timeout


def app(args: dict[str, Any]) -> serve.Application:
    """`args` are settings, and `config` names a file of them."""
    return Fewstep.bind(args)  # type: ignore[attr-defined]


@serve.deployment(max_ongoing_requests=ONGOING_REQUESTS)
@serve.ingress()
class Fewstep:
    async def __init__(self, args: dict[str, Any]) -> None:  # type: ignore[misc]
        """Returns once it can sample, as Serve sends it requests from then on."""
        settings = _settings(**args)
        logs.configure(settings.log_format)
        self._context = context = serve.get_replica_context()
        self._replicas = serve.get_deployment_handle(context.deployment, context.app_name)
        self._service = Service(settings, self._scrape_all)

        ready = asyncio.Event()
        self._duties = [asyncio.create_task(duty) for duty in self._service.duties(ready.set)]
        await asyncio.wait([asyncio.create_task(ready.wait()), *self._duties], return_when="FIRST_COMPLETED")
        await self.check_health()

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def http_only(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                scope["path"] = scope["path"].removeprefix(scope["root_path"])
                await self._service.app(scope, receive, send)

        return http_only

    async def check_health(self) -> None:
        for duty in self._duties:
            if duty.done():
                duty.result()
        self._service.engine.require_ready()

    async def scrape(self) -> tuple[str, list[Metric]]:
        return self._context.replica_id.unique_id, await self._service.scrape()

    async def _scrape_all(self) -> list[Metric]:
        """Any replica may get the scrape, so it answers for all. One that does not answer is left out."""
        answers = self._replicas.broadcast("scrape")
        # results_async would drop every answer if one were late.
        results = await asyncio.to_thread(answers.results, timeout_s=SCRAPE_SECONDS, return_exceptions=True)
        return merge(dict(one for one in results if not isinstance(one, BaseException)))

    async def __del__(self) -> None:
        duties = getattr(self, "_duties", [])
        for duty in duties:
            duty.cancel()
        await asyncio.gather(*duties, return_exceptions=True)


def _settings(config: str | None = None, models: str | list[str] | None = None, **others: Any) -> Settings:
    listed = [models] if isinstance(models, str) else models  # `serve run` has only text
    settings = Settings.load(Path(config) if config else None, models=listed, **others)
    # Ray chooses the address. Without a key, requests from beyond loopback are refused one by one.
    is_open = settings.api_key or settings.api_key_file or settings.no_auth
    return settings.model_copy(update={"host": "0.0.0.0" if is_open else "127.0.0.1"})
