"""The two clients. They differ only in how they wait."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any, Self, Unpack

import httpx

from fewstep_client._compare import Progress, compare
from fewstep_client._errors import AuthenticationError, ConnectionFailedError
from fewstep_client._exchange import Call, Outcome, Request
from fewstep_client._models import models
from fewstep_client._sample import sample, stream
from fewstep_client._types import CompareOptions, Comparison, Model, SampleOptions, Samples, Step

DEFAULT_URL = "http://127.0.0.1:8000"
CONNECT_TIMEOUT = 10.0


class _Base:
    _http: httpx.Client | httpx.AsyncClient

    def __init__(self, url: str, api_key: str | None, retries: int | None) -> None:
        self.url = url if "://" in url else f"http://{url}"
        self.retries = retries
        key = (os.environ.get("FEWSTEP_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):  # httpx would quote it in its error
            raise AuthenticationError("an API key is one word of ASCII, and this one is not")
        self.headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {key}"} if key else {}
        )

    def _options(self) -> dict[str, Any]:
        # A proxy named in the environment could not reach this machine's loopback.
        with self._connecting():
            local = httpx.URL(self.url).host in ("127.0.0.1", "localhost", "::1")
        # Loading the trusted certificates takes longer than most calls, and plain HTTP has no use for them.
        verify = True if self.url.startswith("https") else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return {"base_url": self.url, "trust_env": not local, "verify": verify}

    def _build(self, request: Request) -> httpx.Request:
        return self._http.build_request(
            request.method,
            request.path,
            content=request.body,
            headers=self.headers,
            timeout=httpx.Timeout(request.timeout, connect=CONNECT_TIMEOUT, pool=None),
        )

    def _advance(self, call: Call[Any], outcome: Outcome) -> Request | float | StopIteration:
        try:
            with self._connecting():
                return call.send(outcome)
        except StopIteration as finished:
            return finished

    @contextmanager
    def _connecting(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            raise ConnectionFailedError(
                f"no reply from {self.url} ({cause}); is fewstep serving there?"
            ) from error


class Client(_Base):
    """Calls a fewstep server, with `api_key` or else FEWSTEP_API_KEY.

    A request that finds the server full, not ready or gone is tried again with the same seed, up to `retries`
    times. By default that is 8, but a sample waits for room in the queue until its timeout.
    """

    _http: httpx.Client

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        retries: int | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        super().__init__(url, api_key, retries)
        self._http = httpx.Client(transport=transport, **self._options())

    def sample(self, model: str, **options: Unpack[SampleOptions]) -> Samples:
        """Draws samples. A request past the server's limits is fetched in pieces."""
        return self._run(sample(model, options, self.retries))

    def stream(self, model: str, **options: Unpack[SampleOptions]) -> Generator[Step, None, None]:
        """Yields each step as it is taken; the last has the `result`. Closing it stops the work."""
        return self._drive(stream(model, options, self.retries))

    def compare(
        self, models: Sequence[str], *, progress: Progress | None = None, **options: Unpack[CompareOptions]
    ) -> Comparison:
        """Compares models and step counts on the same noise. `progress` gets a stage, and its share done."""
        return self._run(compare(models, options, progress, self.retries))

    def models(self) -> list[Model]:
        return self._run(models(self.retries))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run[T](self, call: Call[T]) -> T:
        *_, result = self._drive(call)
        return result

    def _drive(self, call: Call[Any]) -> Generator[Any, None, None]:
        """Yields what the call has the caller see, and last its result."""
        outcome: Any = None
        while not isinstance(action := self._advance(call, outcome), StopIteration):
            if not isinstance(action, Request):
                time.sleep(action)
                continue
            try:
                with closing(self._http.send(self._build(action), stream=True)) as outcome:
                    if action.on_line and outcome.is_success:
                        for line in outcome.iter_lines():
                            yield from action.on_line(line)
                    else:
                        outcome.read()
            except httpx.TransportError as error:
                outcome = error
        yield action.value


class AsyncClient(_Base):
    """`Client`, for asyncio. Cancelling a call stops its work on the server."""

    _http: httpx.AsyncClient

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        retries: int | None = None,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        super().__init__(url, api_key, retries)
        self._http = httpx.AsyncClient(transport=transport, **self._options())

    async def sample(self, model: str, **options: Unpack[SampleOptions]) -> Samples:
        """Draws samples. A request past the server's limits is fetched in pieces."""
        return await self._run(sample(model, options, self.retries))

    def stream(self, model: str, **options: Unpack[SampleOptions]) -> AsyncGenerator[Step]:
        """Yields each step as it is taken; the last has the `result`. Closing it stops the work."""
        return self._drive(stream(model, options, self.retries))

    async def compare(
        self, models: Sequence[str], *, progress: Progress | None = None, **options: Unpack[CompareOptions]
    ) -> Comparison:
        """Compares models and step counts on the same noise. `progress` gets a stage, and its share done."""
        return await self._run(compare(models, options, progress, self.retries))

    async def models(self) -> list[Model]:
        return await self._run(models(self.retries))

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run[T](self, call: Call[T]) -> T:
        return [item async for item in self._drive(call)][-1]

    async def _drive(self, call: Call[Any]) -> AsyncGenerator[Any]:
        outcome: Any = None
        while not isinstance(action := self._advance(call, outcome), StopIteration):
            if not isinstance(action, Request):
                await asyncio.sleep(action)
                continue
            try:
                async with aclosing(await self._http.send(self._build(action), stream=True)) as outcome:
                    if action.on_line and outcome.is_success:
                        async for line in outcome.aiter_lines():
                            for item in action.on_line(line):
                                yield item
                    else:
                        await outcome.aread()
            except httpx.TransportError as error:
                outcome = error
        yield action.value
