"""One tree of errors, which tells a failed connection from a refusal."""

import httpx


class FewstepError(Exception):
    """Any failure of a call."""


class ConnectionFailedError(FewstepError):
    """No reply came."""


class APIError(FewstepError):
    """The server replied with an error. `str(error)` is its message."""

    def __init__(
        self, message: str, status: int = 0, param: str | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.param = param  # the field at fault
        self.code = code


class InvalidRequestError(APIError):
    """400, 413 or 422: the request cannot work as it is."""


class AuthenticationError(APIError):
    """401: the key is missing or wrong."""


class ModelNotFoundError(APIError):
    """404: there is no such model."""


class OverloadedError(APIError):
    """429: the queue was full on every attempt."""


class SamplingFailedError(APIError):
    """500: the same request would fail again."""


class UnavailableError(APIError):
    """503: the server was not ready on any attempt."""


class TimedOutError(APIError):
    """504: the request's `timeout` passed."""


_BY_STATUS = {
    400: InvalidRequestError,
    401: AuthenticationError,
    404: ModelNotFoundError,
    413: InvalidRequestError,
    422: InvalidRequestError,
    429: OverloadedError,
    500: SamplingFailedError,
    503: UnavailableError,
    504: TimedOutError,
}


def error_from(response: httpx.Response) -> APIError:
    status = response.status_code
    try:
        detail = response.json()["error"]
        message, param, code = detail["message"], detail.get("param"), detail.get("code")
    except (ValueError, LookupError, TypeError):  # a proxy's page, say
        message, param, code = f"HTTP {status} from {response.url.path}: {response.text[:200]}", None, None
    kind = (
        APIError if status == 404 and param not in ("model", "models") else _BY_STATUS.get(status, APIError)
    )
    return kind(message, status, param, code)


def foreign(response: httpx.Response) -> APIError:
    return APIError(f"the reply from {response.url.path} is not a fewstep server's", response.status_code)
