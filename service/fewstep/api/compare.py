"""`POST /v1/compare`, from its body to its reply."""

import asyncio

from starlette.types import Receive, Scope, Send

from fewstep.api import asgi
from fewstep.api.admission import Admission, Place
from fewstep.api.body import read_body
from fewstep.api.encode import MEDIA_TYPES, error_event, event
from fewstep.compare import worker
from fewstep.compare.measure import Measurement, Progress
from fewstep.compare.request import BODY_FACTOR, CompareRequest
from fewstep.compare.study import Study
from fewstep.errors import ApiError, as_api_error, caller_gone, shutting_down
from fewstep.json_encoding import encode_json
from fewstep.pool.handle import EngineHandle
from fewstep.sampling.catalog import Catalog
from fewstep.sampling.request import parse_json, validate
from fewstep.settings import Settings

DEFAULT_TIMEOUT = 3600.0


class CompareRoute:
    def __init__(
        self, catalog: Catalog, engine: EngineHandle, admission: Admission, settings: Settings
    ) -> None:
        self._catalog = catalog
        self._engine = engine
        self._admission = admission
        self._settings = settings
        self._turn = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        place, limit = Place(), self._settings.max_body_bytes
        try:
            body = await read_body(scope, receive, self._admission, place, BODY_FACTOR * limit, limit)
            self._engine.require_open()
            study = await asyncio.to_thread(self._prepare, body)
            self._admission.hold(place, min(place.size, 2 * len(body)))
            del body
            if self._turn.locked():
                message = "another comparison is running, and two would spoil each other's timings"
                raise ApiError(429, "comparison_running", message, headers={"retry-after": "5"})
            async with self._turn:
                answer = self._stream if study.request.stream else self._reply
                scope["outcome"] = await answer(study, receive, send)
        except Exception as fault:
            await asgi.refuse(scope, send, as_api_error(fault))
        finally:
            self._admission.leave(place)

    def _prepare(self, body: bytes) -> Study:
        request = validate(parse_json(body), CompareRequest)
        return Study(request, self._catalog.models, self._engine, self._settings)

    async def _reply(self, study: Study, receive: Receive, send: Send) -> None:
        result = await self._attend(study, receive, lambda *_: asyncio.sleep(0))
        await asgi.respond(send, 200, result, {"content-type": MEDIA_TYPES["json"]})

    async def _stream(self, study: Study, receive: Receive, send: Send) -> ApiError | None:
        async def show(stage: str, done: float) -> None:
            await asgi.write(send, event("progress", encode_json({"stage": stage, "done": done})), more=True)

        await asgi.start(send, 200, asgi.EVENT_STREAM)
        try:
            error, last = None, event("result", await self._attend(study, receive, show))
        except Exception as fault:
            last = error_event(error := as_api_error(fault))
        await asgi.write(send, last)
        return error

    async def _attend(self, study: Study, receive: Receive, show: Progress) -> bytes:
        """Runs the study until it ends, its time is up, its caller goes, or the server stops."""
        timeout = study.request.timeout or DEFAULT_TIMEOUT
        work, gone = asyncio.create_task(self._run(study, show)), asyncio.ensure_future(receive())
        ends = [work, gone, asyncio.create_task(self._engine.closed.wait())]
        try:
            done, _ = await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for end in ends:
                end.cancel()
            await asyncio.wait([work])
        if work in done:
            return work.result()
        if done:
            raise caller_gone() if gone in done else shutting_down()
        message = f"the comparison did not end in {timeout:g} s; lower n, or raise timeout"
        raise ApiError(504, "timeout", message, param="timeout")

    async def _run(self, study: Study, show: Progress) -> bytes:
        async with worker.Worker() as helper:
            seen = await Measurement(study, self._engine, helper, self._settings, show).run()
            await show("statistics", 0)
            result = await helper.call(
                worker.conclude, seen, study.request.budget, bool(study.request.report)
            )
            await show("statistics", 1)
            return result
