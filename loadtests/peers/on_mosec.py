"""mosec, whose HTTP front and dynamic batching are in Rust."""

import sys
from typing import Any

import mosec
import orjson

from research import SETTINGS, Request, Sampler


class Sampling(mosec.Worker):
    def __init__(self) -> None:
        super().__init__()
        self.sampler = Sampler()

    def deserialize(self, data: bytes) -> Request:
        return orjson.loads(data)

    def forward(self, data: Any) -> list[bytes] | bytes:
        return self.sampler(data) if self.max_batch_size > 1 else self.sampler([data])[0]

    def serialize(self, data: bytes) -> bytes:
        return data


if __name__ == "__main__":
    sys.argv += f"--address 127.0.0.1 --port {SETTINGS.port} --timeout 30000 --log-level error".split()
    server = mosec.Server()
    server.append_worker(Sampling, SETTINGS.workers, SETTINGS.batch, max_wait_time=1, route="/v1/sample")
    server.run()
