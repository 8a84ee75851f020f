import pytest

from fewstep_models.checkpoint import BUNDLED
from serving import KEY, Server


@pytest.fixture(scope="session")
def server(checkpoints):
    """The tiny models and the bundled ones, eager."""
    with Server(checkpoints["fm"].path.parent, BUNDLED, "--no-compile", engines=2) as running:
        yield running


@pytest.fixture(scope="session")
def cramped(checkpoints):
    """The tiny models, with limits that a test can reach."""
    limits = {"max_n": 500, "max_values": 4000, "max_body_bytes": 6000, "max_queue": 4, "max_batch": 2}
    with Server(checkpoints["fm"].path.parent, "--no-compile", **limits) as running:
        yield running


@pytest.fixture(scope="session")
def guarded():
    """A server with a key, which logs every request as JSON."""
    with Server("ring-fm", "--no-compile", "--log-format", "json", "--log-requests", api_key=KEY) as running:
        yield running
