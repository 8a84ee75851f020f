"""`POST /v1/images/generations`: OpenAI's call, as a translation onto `POST /v1/sample`."""

import base64
import re
import time
from typing import Any, Literal

from pydantic import BaseModel, Field

from fewstep.api.encode import MEDIA_TYPES, Reply, facts_of, png
from fewstep.api.sample import SampleRoute
from fewstep.engine.messages import Floats
from fewstep.json_encoding import encode_json
from fewstep.sampling.catalog import Models, find
from fewstep.sampling.prepare import Order
from fewstep.sampling.request import Counter, Number, SampleRequest, optional, validate
from fewstep.sampling.splits import Split
from fewstep_models.errors import InvalidRequestError
from fewstep_pictures import can_draw

SAME = ("model", "n", "seed", "offset", "user")
THEIR_NAMES = {"label": "prompt", "steps": "num_inference_steps", "guidance": "guidance_scale"}
IGNORED = "text, which changes nothing"


def _like(field: str) -> Any:
    return SampleRequest.model_fields[field]


class ImagesRequest(BaseModel):
    model_config = SampleRequest.model_config

    model: str = _like("model")
    prompt: str = Field(description='the name of a class; or "", to leave it to the seed')
    n: int | None = _like("n")
    size: str | None = optional('the model\'s own, such as "28x28", or "auto"')
    num_inference_steps: int | None = _like("steps")
    guidance_scale: Number | None = _like("guidance")
    seed: Counter | None = _like("seed")
    offset: Counter | None = _like("offset")
    user: str | None = _like("user")
    # Tools send these unasked.
    response_format: Literal["b64_json"] | None = optional('"b64_json", as the server keeps no pictures')
    output_format: Literal["png"] | None = optional('"png"')
    background: Literal["auto", "opaque"] | None = optional('"auto" or "opaque"')
    stream: Literal[False] | None = optional("false; POST /v1/sample has streams")
    partial_images: Literal[0] | None = optional("0; POST /v1/sample has streams")
    output_compression: int | None = optional("a whole number, which changes nothing")
    quality: str | None = optional(IGNORED)
    style: str | None = optional(IGNORED)
    moderation: str | None = optional(IGNORED)


class ImagesRoute(SampleRoute):
    def _prepare(
        self, document: dict[str, Any], models: Models, split: Split | None, arm: str | None
    ) -> Order:
        if ours := min(THEIR_NAMES.keys() & document.keys(), default=None):
            raise InvalidRequestError(ours, f"this call has no field {ours}; send {THEIR_NAMES[ours]}")
        request = validate(document, ImagesRequest)
        model = find(
            models, split.arms[arm].model if split and arm else request.model, "model", self._catalog.splits
        )
        shape = self._engine.decoded_shape(model)
        if len(shape) != 3 or not can_draw(shape):
            message = f"{request.model} makes samples of shape {shape}, not images; use POST /v1/sample"
            raise InvalidRequestError("model", message)
        if request.size not in (None, "auto", size := f"{shape[2]}x{shape[1]}"):
            raise InvalidRequestError(
                "size", f'{request.model} makes only "{size}"; send that, or leave size out'
            )
        if request.prompt.strip() and not model.spec.labels:
            raise InvalidRequestError("prompt", f'{request.model} has no classes; send "" as the prompt')

        fields = {name: document.get(THEIR_NAMES.get(name, name)) for name in (*SAME, *THEIR_NAMES)}
        fields |= {"label": request.prompt.strip() or None, "format": "png"}
        try:
            return super()._prepare(fields, models, split, arm)
        except InvalidRequestError as error:
            raise _in_their_words(error) from None

    @staticmethod
    def _encode(
        order: Order, samples: Floats, states: Floats, precision: str, timing: dict[str, float]
    ) -> Reply:
        began = time.monotonic()
        data = [{"b64_json": base64.b64encode(png(image[None])).decode()} for image in samples]
        document = {
            "created": int(time.time()),
            "data": data,
            "output_format": "png",
            "size": f"{samples.shape[3]}x{samples.shape[2]}",
            "labels": order.labels,
            **facts_of(order, precision),
        }
        body = encode_json(document)
        timing["encode"] = time.monotonic() - began
        return Reply(body, {"content-type": MEDIA_TYPES["json"]})


def _in_their_words(error: InvalidRequestError) -> InvalidRequestError:
    """Renames the field at fault where the message begins with it, or advises on it."""
    if (ours := error.param) not in THEIR_NAMES:
        return error
    if ours == "label":  # its messages quote the caller's text
        return InvalidRequestError("prompt", str(error))
    theirs = THEIR_NAMES[ours]
    return InvalidRequestError(theirs, re.sub(rf"^{ours}\b|\b{ours}(?==| out\b)", theirs, str(error)))
