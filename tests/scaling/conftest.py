import pytest

from serving import Server


@pytest.fixture(scope="session")
def single():
    """One plain server, whose samples the replicas' must equal."""
    with Server("ring-meanflow", "fashion-meanflow", "--no-compile") as running:
        yield running
