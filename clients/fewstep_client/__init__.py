"""The Python client of the fewstep server.

with Client("http://127.0.0.1:8000") as client:
    points = client.sample("ring-meanflow", steps=1, n=1000, seed=7).samples
"""

from fewstep_client._client import DEFAULT_URL, AsyncClient, Client
from fewstep_client._errors import (
    APIError,
    AuthenticationError,
    ConnectionFailedError,
    FewstepError,
    InvalidRequestError,
    ModelNotFoundError,
    OverloadedError,
    SamplingFailedError,
    TimedOutError,
    UnavailableError,
)
from fewstep_client._types import CompareOptions, Comparison, Model, SampleOptions, Samples, Step

__all__ = [
    "DEFAULT_URL",
    "APIError",
    "AsyncClient",
    "AuthenticationError",
    "Client",
    "CompareOptions",
    "Comparison",
    "ConnectionFailedError",
    "FewstepError",
    "InvalidRequestError",
    "Model",
    "ModelNotFoundError",
    "OverloadedError",
    "SampleOptions",
    "Samples",
    "SamplingFailedError",
    "Step",
    "TimedOutError",
    "UnavailableError",
]
