"""The refusals and failures that a caller can get."""

import difflib
import logging
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from fewstep_models.errors import InvalidRequestError

TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "overloaded_error",
    500: "server_error",
    503: "unavailable_error",
    504: "timeout_error",
}
SOON, NEVER = {"retry-after": "1"}, {"x-should-retry": "false"}  # OpenAI's clients would retry any 5xx
ADVICE = {429: SOON, 500: NEVER, 503: SOON, 504: NEVER}


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.headers = {**ADVICE.get(status, {}), **(headers or {})}

    def document(self) -> dict[str, Any]:
        kind = TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def shutting_down() -> ApiError:
    return ApiError(503, "shutting_down", "the server is stopping; try again, or try another")


def caller_gone() -> ApiError:
    """With the customary status, which is counted, and reaches nobody."""
    return ApiError(499, "caller_gone", "the caller closed the connection")


def no_such_model(name: str, names: Iterable[str], param: str) -> ApiError:
    return ApiError(404, "model_not_found", f"there is no model {choices(name, names)}", param)


def as_api_error(fault: Exception) -> ApiError:
    if isinstance(fault, ApiError):
        return fault.with_traceback(None)  # whose frames would keep the request's arrays, in a cycle
    if isinstance(fault, InvalidRequestError):
        return ApiError(422, "invalid_value", str(fault), fault.param)
    logging.getLogger("fewstep").error("a request failed", exc_info=fault)
    return ApiError(500, "internal_error", "the request failed; the server's log has the cause")


def choices(wrong: str, names: Iterable[str]) -> str:
    """`wrong`, quoted, and what the caller may have meant."""
    names = list(names)
    close = _nearest(wrong[:100].casefold(), {name.casefold(): name for name in names})
    guess = f" (did you mean {' or '.join(map(repr, close))}?)" if close else ""
    listed = ", ".join(names[:30]) + (", …" if len(names) > 30 else "")
    return f"{reprlib.repr(wrong)}{guess}; the choices are {listed}"


def _nearest(text: str, names: Mapping[str, str]) -> list[str]:
    """Up to three names that are like the text, or like one of its words, or that have it as a word."""
    close = difflib.get_close_matches(text, names, n=3)
    for word in re.findall(r"\w{3,}", text)[:12]:
        close += difflib.get_close_matches(word, names, n=1, cutoff=0.8)
    close += [name for name in names if text in name.split()]
    return [names[name] for name in dict.fromkeys(close)][:3]
