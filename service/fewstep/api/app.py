"""The routes."""

from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from fewstep.api import asgi
from fewstep.api.admission import Admission
from fewstep.api.compare import CompareRoute
from fewstep.api.docs import COMPARE_PATH, IMAGES_PATH, POSTS, SAMPLE_PATH, TEXT, describe_api, errors
from fewstep.api.images import ImagesRoute
from fewstep.api.keys import Keys
from fewstep.api.origin import check_origin, is_loopback
from fewstep.api.replies import Health, ModelInfo, ModelList
from fewstep.api.sample import SampleRoute
from fewstep.api.tracing import traced
from fewstep.errors import ApiError, no_such_model
from fewstep.metrics import UNKNOWN, Metrics, Scrape, exposition
from fewstep.pool.handle import EngineHandle
from fewstep.sampling.catalog import Catalog
from fewstep.settings import Settings
from fewstep.web import playground


def create_app(
    catalog: Catalog, engine: EngineHandle, keys: Keys, metrics: Metrics, scrape: Scrape, settings: Settings
) -> ASGIApp:
    admission = Admission(settings, engine.engines)
    posts: dict[str, ASGIApp] = {
        SAMPLE_PATH: SampleRoute(catalog, engine, admission, metrics, settings),
        IMAGES_PATH: ImagesRoute(catalog, engine, admission, metrics, settings),
        COMPARE_PATH: CompareRoute(catalog, engine, admission, settings),
    }
    others = _other_routes(catalog, engine, scrape, settings)
    describe_api(others, catalog, bool(keys))
    local_only = is_loopback(settings.host)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if error := check_origin(scope, local_only) or keys.check(scope):
            await asgi.refuse(scope, send, error)
            if scope["path"] in (SAMPLE_PATH, IMAGES_PATH):
                metrics.requests(UNKNOWN, error.status).inc()
        elif scope["method"] == "POST":
            await posts.get(scope["path"], others)(scope, receive, send)
        else:
            await others(scope, receive, send)

    return traced(app, settings.log_requests)


def _other_routes(catalog: Catalog, engine: EngineHandle, scrape: Scrape, settings: Settings) -> FastAPI:
    api = FastAPIOffline(
        title="fewstep",
        version=version("fewstep"),
        description="Samples from few-step flow models. Time runs from 0 (noise) to 1 (data).",
        redoc_url=None,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
        responses=errors(401, 403),
    )
    # Only for OpenAPI and the 405 of other methods: `app` answers these routes before FastAPI sees it.
    for path, description in POSTS.items():
        api.add_api_route(path, lambda: None, methods=["POST"], **description)

    @api.get("/v1/models", summary="List the models")
    async def models() -> ModelList:
        return ModelList.of(catalog, engine, settings)

    @api.get("/v1/models/{name:path}", summary="Describe one model", responses=errors(404, 422))
    async def model(name: str) -> ModelInfo:
        served = {one.id: one for one in (await models()).data}
        if name not in served:
            raise no_such_model(name, served, "model")
        return served[name]

    @api.get("/healthz", summary="Whether the server is alive")
    async def healthz() -> Health:
        return Health(status="alive")

    @api.get("/readyz", summary="Whether it can sample now", responses=errors(503))
    async def readyz() -> Health:
        engine.require_ready()
        return Health(status="ready")

    @api.get("/metrics", summary="Prometheus metrics", response_class=Response, responses={200: TEXT})
    async def metrics(request: Request) -> Response:
        text, media_type = exposition(await scrape(), request.headers.get("accept", ""))
        return Response(text, media_type=media_type)

    api.include_router(playground.router)

    @api.exception_handler(ApiError)
    async def refuse(_: Request, error: ApiError) -> Response:
        return JSONResponse(error.document(), error.status, error.headers)

    @api.exception_handler(HTTPException)
    async def no_route(request: Request, fault: HTTPException) -> Response:
        message = f"{fault.detail}; samples come from POST {SAMPLE_PATH}, and /docs lists the other routes"
        return await refuse(
            request, ApiError(fault.status_code, "no_such_route", message, headers=fault.headers)
        )

    return api
