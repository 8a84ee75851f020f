"""Keeps web pages from using the server through a visitor's browser."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import Scope

from fewstep.api.asgi import header
from fewstep.errors import ApiError


def check_origin(scope: Scope, local_only: bool) -> ApiError | None:
    host, origin = header(scope, b"host"), header(scope, b"origin")
    # Behind Ray's proxy, which has its own address, the settings alone do not keep the network out.
    if local_only and not is_loopback(scope["server"][0]):
        return ApiError(403, "foreign_host", "this server has no key, so it answers only on loopback")
    # A page can point its own name at 127.0.0.1, and then looks like its own origin: only Host gives it away.
    if local_only and host is not None and not _names_loopback(host):
        return ApiError(403, "foreign_host", "this server answers only to localhost and loopback addresses")
    if origin is not None and origin.partition("://")[2] != host:
        return ApiError(403, "foreign_origin", "pages from other origins may not call this server")
    return None


@lru_cache(maxsize=64)
def is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
