"""`POST /v1/sample`, from its body to its reply."""

import asyncio
import time
from collections.abc import Callable

from starlette.types import Receive, Scope, Send

from fewstep.api import asgi
from fewstep.api.admission import Admission, Place
from fewstep.api.body import read_body
from fewstep.api.encode import Reply, encode, error_event, event, step_event
from fewstep.errors import ApiError, as_api_error
from fewstep.metrics import UNKNOWN, Metrics
from fewstep.pool.handle import EngineHandle
from fewstep.sampling.catalog import Catalog, Models, find
from fewstep.sampling.errand import Errand
from fewstep.sampling.prepare import Order, prepare, with_arrays
from fewstep.sampling.request import SampleRequest, parse_json, validate
from fewstep.sampling.splits import Split
from fewstep.settings import Settings
from fewstep_models.grid import refuse_reversed

INLINE_SIZE = 2**15  # work on fewer numbers or bytes than this is quicker than a hop to a thread
LAST_EVENT_SECONDS = 1.0


class SampleRoute:
    """Another dialect of the call overrides `_prepare` and `_encode`."""

    _encode = staticmethod(encode)

    def __init__(
        self,
        catalog: Catalog,
        engine: EngineHandle,
        admission: Admission,
        metrics: Metrics,
        settings: Settings,
    ) -> None:
        self._catalog = catalog
        self._engine = engine
        self._admission = admission
        self._metrics = metrics
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        arrived, place, limit = time.monotonic(), Place(), self._settings.max_body_bytes
        model, split, arm = UNKNOWN, None, None
        try:
            body = await read_body(scope, receive, self._admission, place, limit, limit)
            document, models = parse_json(body), self._catalog.models
            model, split, arm = self._address(document, models)
            order = await _run(len(body), self._prepare, document, models, split, arm)
            del body, document, models  # large, and not needed while the request waits
            errand = Errand(order, self._engine, receive)
            self._admission.queue(place, errand.seconds_left, order.size)
            with errand:
                if order.stream:
                    scope["outcome"] = await self._stream(order, errand, place, arrived, send)
                else:
                    await asgi.respond(send, 200, *await self._finish(order, errand, place, arrived))
        except Exception as fault:
            await asgi.refuse(scope, send, as_api_error(fault))
        finally:
            self._admission.leave(place)
        status = error.status if (error := scope.get("outcome")) else 200
        self._metrics.requests(model, status).inc()
        if split:
            self._metrics.split_duration(split.name, arm, status).observe(time.monotonic() - arrived)

    def _address(self, document: dict[str, object], models: Models) -> tuple[str, Split | None, str | None]:
        """A request's model, split and arm. It is not yet checked, so that a refusal counts for them."""
        name, user = document.get("model"), document.get("user")
        if not isinstance(name, str):
            return UNKNOWN, None, None
        if split := self._catalog.splits.get(name):
            arm = split.choose(user if isinstance(user, str) else None)
            return split.arms[arm].model, split, arm
        return name if name in models else UNKNOWN, None, None

    def _prepare(
        self, document: dict[str, object], models: Models, split: Split | None, arm: str | None
    ) -> Order:
        refuse_reversed(document.get("t"), document.get("r"))
        request = validate(document, SampleRequest)
        if not split or not arm:
            return self._order(request, models)
        # Every arm must take the request, or it would be refused by chance.
        request = with_arrays(request)
        orders = {name: self._order(split.direct(request, name), models) for name in split.arms}
        return orders[arm]._replace(arm=arm)

    def _order(self, request: SampleRequest, models: Models) -> Order:
        model = find(models, request.model, "model", self._catalog.splits)
        return prepare(request, model, self._settings, self._engine.decoded_shape)

    async def _finish(self, order: Order, errand: Errand, place: Place, arrived: float) -> Reply:
        samples, timing = await errand.samples()
        self._admission.finish(place)
        precision = self._engine.survey.status[order.job.lane].precision
        size = INLINE_SIZE if order.format == "png" else order.values
        reply = await _run(size, self._encode, order, samples, errand.sampling.states, precision, timing)
        self._metrics.record_reply(order.job, order.model.spec.method, time.monotonic() - arrived, timing)
        return reply

    async def _stream(
        self, order: Order, errand: Errand, place: Place, arrived: float, send: Send
    ) -> ApiError | None:
        """Sends events, and returns the error that a plain reply would have had."""
        error = None
        try:  # a stalled reader that outlasts the timeout loses its connection
            async with asyncio.timeout(order.timeout + LAST_EVENT_SECONDS):
                await asgi.start(send, 200, asgi.EVENT_STREAM)
                try:
                    for step in range(order.job.plan.steps + 1):
                        state = await errand.sampling.reach(step)
                        await asgi.write(
                            send, await _run(state.size, step_event, step, order, state), more=True
                        )
                    last = event("result", (await self._finish(order, errand, place, arrived)).body)
                except Exception as fault:
                    last = error_event(error := as_api_error(fault))
                await asgi.write(send, last)
        except TimeoutError:
            return ApiError(504, "timeout", "the stream was not read in time")
        return error


async def _run[T](size: int, function: Callable[..., T], *args: object) -> T:
    """Calls `function`, off the event loop if its input is large."""
    return function(*args) if size < INLINE_SIZE else await asyncio.to_thread(function, *args)
