"""LitServe, with dynamic batching and its quicker queue."""

from typing import Any

import litserve
from fastapi import Response

from research import SETTINGS, Sampler


class Sampling(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self.sampler = Sampler()

    def predict(self, x: Any, **_: Any) -> list[bytes] | bytes:
        return self.sampler(x) if self.max_batch_size > 1 else self.sampler([x])[0]

    def encode_response(self, output: bytes, **_: Any) -> Response:
        return Response(output, media_type="application/json")


if __name__ == "__main__":
    api = Sampling(SETTINGS.batch, batch_timeout=0.001 * (SETTINGS.batch > 1), api_path="/v1/sample")
    server = litserve.LitServer(api, accelerator="cpu", workers_per_device=SETTINGS.workers, fast_queue=True)
    server.run("127.0.0.1", SETTINGS.port, log_level="warning", generate_client_file=False)
