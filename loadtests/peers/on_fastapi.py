"""A plain FastAPI handler, under uvicorn. It does not batch."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Response
from pydantic import BaseModel

from research import SETTINGS, Sampler


class Body(BaseModel):
    steps: int
    seed: int | None = None


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.sampler = Sampler()
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/sample")
def sample(body: Body) -> Response:  # blocking work goes in a plain def, which runs on a thread
    [reply] = app.state.sampler([body.model_dump(exclude_none=True)])
    return Response(reply, media_type="application/json")


if __name__ == "__main__":
    uvicorn.run(
        "on_fastapi:app", host="127.0.0.1", port=SETTINGS.port, workers=SETTINGS.workers, log_level="warning"
    )
