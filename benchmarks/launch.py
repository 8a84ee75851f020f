"""Real servers, for as long as a benchmark needs them."""

import json
import os
import socket
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import psutil

from fewstep.engine.pipe import KEEP_MEMORY

FEWSTEP = [sys.executable, "-m", "fewstep"]
START_SECONDS = 1800
PEERS = Path(__file__).parents[1] / "loadtests/peers"


class Server(NamedTuple):
    url: str
    process: psutil.Popen

    @property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    def suspend(self) -> None:
        """Some servers poll while idle, which would take time from the one that is being measured."""
        for process in self.processes:
            process.suspend()

    @contextmanager
    def awake(self) -> Iterator[None]:
        for process in self.processes:
            process.resume()
        yield
        self.suspend()


@contextmanager
def serving(*args: str) -> Iterator[Server]:
    """A ready `fewstep serve`."""
    port = _free_port()
    with _running([*FEWSTEP, "serve", "--port", str(port), *args], {}, port, "GET", "/readyz") as server:
        for model in httpx.get(f"{server.url}/v1/models", trust_env=False).json()["data"]:
            if model["fallback"] and "--no-compile" not in args:  # or we would time the wrong thing
                sys.exit(f"{model['id']} was {model['fallback']}")
        yield server


@contextmanager
def rival(name: str, **settings: Any) -> Iterator[Server]:
    """One of loadtests/peers, ready. It has the allocator settings of our engine."""
    port = _free_port()
    environment = {"PEER": json.dumps({**settings, "port": port}), **KEEP_MEMORY}
    environment["OMP_NUM_THREADS"] = str(settings["threads"])
    command = [sys.executable, str(PEERS / f"on_{name.lower()}.py")]
    with _running(command, environment, port, "POST", "/v1/sample") as server:
        for _ in range(100):  # until no worker is still loading
            if sum(process.cpu_percent(0.05) for process in server.processes) < 50:
                break
        yield server


@contextmanager
def _running(
    command: Sequence[str], environment: Mapping[str, str], port: int, method: str, path: str
) -> Iterator[Server]:
    with tempfile.TemporaryFile() as log:
        process = psutil.Popen(command, env={**os.environ, **environment}, stdout=log, stderr=log)
        server = Server(f"http://127.0.0.1:{port}", process)
        try:
            with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as http:
                while not _answers(http, method, path):
                    if process.poll() is not None or time.time() > process.create_time() + START_SECONDS:
                        sys.exit(os.pread(log.fileno(), 2**16, 0).decode())
                    time.sleep(0.05)
            yield server
        finally:
            for one in server.processes if process.poll() is None else []:
                with suppress(psutil.NoSuchProcess):
                    one.kill()
            process.wait()


def _answers(http: httpx.Client, method: str, path: str) -> bool:
    try:
        return http.request(method, path, json={"steps": 1}).is_success
    except httpx.TransportError:
        return False


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
