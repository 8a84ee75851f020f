"""Describes the routes to OpenAPI, with examples made for the models that are being served."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

from fewstep.api.encode import MEDIA_TYPES
from fewstep.api.images import ImagesRequest
from fewstep.api.keys import OPEN_PATHS
from fewstep.api.replies import ErrorReply, ImagesReply, SampleReply
from fewstep.compare.request import CompareRequest
from fewstep.compare.results import Comparison
from fewstep.sampling.catalog import Catalog
from fewstep.sampling.request import SampleRequest
from fewstep_models.spec import Spec
from fewstep_pictures import can_draw

Examples = Iterator[tuple[str, dict[str, Any]]]  # each with its title

SAMPLE_PATH, COMPARE_PATH, IMAGES_PATH = "/v1/sample", "/v1/compare", "/v1/images/generations"
ERRORS = {
    400: "The body is not JSON.",
    401: "The key is missing or wrong.",
    403: "The request came from a foreign web page.",
    404: "There is no such model.",
    408: "The request came too slowly.",
    413: "The body is too large.",
    422: "A field is invalid; the message says what would have worked.",
    429: "The queue is full; see Retry-After.",
    500: "Sampling failed; the same request would fail again.",
    503: "The server is starting or stopping; see Retry-After.",
    504: "The timeout passed.",
}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorReply, "description": ERRORS[status]} for status in statuses}


def _route(
    name: str, summary: str, request: type[BaseModel], reply: type[BaseModel], *types: str
) -> dict[str, Any]:
    """Arguments for `add_api_route`."""
    content: dict[str, Any] = {kind: {} for kind in types}
    body = {"required": True, "content": {"application/json": {"schema": request.model_json_schema()}}}
    return {
        "name": name,
        "summary": summary,
        "response_model": reply,
        "responses": {200: {"description": "The result.", "content": content}, **errors(*ERRORS)},
        "openapi_extra": {"requestBody": body},
    }


TEXT: dict[str, Any] = {"content": {"text/plain": {}, "application/openmetrics-text": {}}}
BINARY_TYPES = [kind for name, kind in MEDIA_TYPES.items() if name != "json"]
EVENTS = "text/event-stream"
POSTS = {
    SAMPLE_PATH: _route("sample", "Draw samples", SampleRequest, SampleReply, *BINARY_TYPES, EVENTS),
    COMPARE_PATH: _route("compare", "Compare models and step counts", CompareRequest, Comparison, EVENTS),
    IMAGES_PATH: _route("images", "Draw images, as OpenAI's clients ask", ImagesRequest, ImagesReply),
}


def describe_api(api: FastAPI, catalog: Catalog, needs_key: bool) -> None:
    """Has the document follow the models that are served when it is asked for."""
    fixed = api.openapi
    examples_by_path = {
        SAMPLE_PATH: _sampling_examples,
        COMPARE_PATH: _comparing_examples,
        IMAGES_PATH: _image_examples,
    }

    def document() -> dict[str, Any]:
        whole = fixed()
        for path, examples in examples_by_path.items():
            whole["paths"][path]["post"]["requestBody"]["content"]["application/json"]["examples"] = {
                f"{name}: {title}": {"value": {**fields, **_required(model.spec)}}
                for name, model in catalog.models.items()
                for title, fields in examples(name, model.spec)
            }
        if needs_key:
            whole["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
            for path in whole["paths"].keys() - set(OPEN_PATHS):
                for operation in whole["paths"][path].values():
                    operation["security"] = [{"key": []}]
        return whole

    api.openapi = document  # type: ignore[method-assign]


def _comparing_examples(name: str, _: Spec) -> Examples:
    yield "by steps", {"models": [name], "steps": [1, 4], "n": 100}


def _image_examples(name: str, spec: Spec) -> Examples:
    if len(spec.shape) == 3 and spec.decoder and not spec.conditions:
        yield "a class", {"model": name, "prompt": spec.labels[0] if spec.labels else ""}


def _sampling_examples(name: str, spec: Spec) -> Examples:
    return ((title, {"model": name, **fields}) for title, fields in _examples(spec))


def _examples(spec: Spec) -> Examples:
    yield "its default steps", {"n": 2, "seed": 7}
    if can_draw(spec.shape):
        yield "a picture", {"n": 2000 if len(spec.shape) == 1 else 4, "format": "png"}
    if spec.rule == "velocity":
        yield "Heun's solver", {"steps": 8, "solver": "heun"}
    elif spec.rule == "grid":
        yield "by step size", {"d": f"1/{sorted(spec.step_counts)[:3][-1]}"}
    elif spec.rule == "flow-map":
        yield "a jump half-way", {"t": 0, "r": 0.5}
    if spec.null_label is not None:
        yield "guided to a class", {"label": 0, "guidance": 2}


def _required(spec: Spec) -> dict[str, Any]:
    zeros = {name: np.zeros(shape).tolist() for name, shape in spec.conditions.items()}
    return {"condition": zeros} if zeros else {}
