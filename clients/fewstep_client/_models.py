"""The call that lists the models."""

import dataclasses

from fewstep_client._errors import error_from, foreign
from fewstep_client._exchange import Call, Request, send
from fewstep_client._types import Model


def models(retries: int | None) -> Call[list[Model]]:
    response = yield from send(Request("GET", "/v1/models"), retries)
    if not response.is_success:
        raise error_from(response)
    try:
        names = {field.name for field in dataclasses.fields(Model)}
        return [Model(**{name: one[name] for name in names & one.keys()}) for one in response.json()["data"]]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise foreign(response) from None
