"""API keys. Only their digests are kept, so that none can reach a log."""

import base64
import hashlib
import hmac
from contextlib import suppress

from starlette.types import Scope

from fewstep.api.asgi import header
from fewstep.api.origin import is_loopback
from fewstep.errors import ApiError
from fewstep.settings import Settings
from fewstep_models.errors import FewstepError
from fewstep_models.files import read_text

OPEN_PATHS = ("/healthz", "/readyz", "/")
OPEN_FOLDER = "/static/"


class Keys:
    def __init__(self, settings: Settings) -> None:
        """Raises if the server would be open to others, and nobody has asked for that."""
        keys = _read(settings)
        if keys and settings.no_auth:
            raise FewstepError("there is a key, and no_auth is set too; leave one of them out")
        if not (keys or settings.no_auth or is_loopback(settings.host)):
            raise FewstepError(
                f"others can reach {settings.host or 'every address'}, so it needs a key: "
                "set FEWSTEP_API_KEY or --api-key-file, or pass --no-auth"
            )
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def __bool__(self) -> bool:
        return bool(self._digests)

    def check(self, scope: Scope) -> ApiError | None:
        path = scope["path"]
        if not self._digests or path in OPEN_PATHS or path.startswith(OPEN_FOLDER):
            return None
        offered = _offered(header(scope, b"authorization") or "")
        digest = hashlib.sha256(offered).digest()
        if sum(hmac.compare_digest(digest, known) for known in self._digests):
            return None
        fault = "this is not a key of this server" if offered else "this server needs a key"
        message = f"{fault}; send `Authorization: Bearer KEY`, or set FEWSTEP_API_KEY for fewstep's clients"
        # A browser asks its user for a Basic password, which is how a person gets to see /docs.
        scheme = "Bearer" if path.startswith("/v1/") else "Basic"
        return ApiError(
            401, "invalid_api_key", message, headers={"www-authenticate": f'{scheme} realm="fewstep"'}
        )


def _offered(authorization: str) -> bytes:
    scheme, _, credentials = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.strip().encode() if scheme.lower() == "bearer" else b""


def _read(settings: Settings) -> list[str]:
    given = {"api_key": settings.api_key.get_secret_value()} if settings.api_key is not None else {}
    if file := settings.api_key_file:
        lines = enumerate(read_text(file.expanduser()).splitlines(), start=1)
        listed = {f"{file}, line {number}": line for number, line in lines if line.strip()[:1] not in "#"}
        if not listed:
            raise FewstepError(f"{file} holds no key; write one on each line")
        given |= listed
    for place, key in given.items():
        if not all("!" <= char <= "~" and char not in "\"'" for char in key.strip() or " "):
            raise FewstepError(f"{place}: a key must be one word of ASCII, without quotes")
    return [key.strip() for key in given.values()]
