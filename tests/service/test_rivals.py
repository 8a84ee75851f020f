"""The benchmark's rivals do the work that fewstep does."""

import httpx
import pytest

import reference
from launch import rival
from workloads import THROUGHPUT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "batch"), [("FastAPI", 1), ("LitServe", 4), ("mosec", 1), ("mosec", 4)])
def test_a_rival_returns_our_samples_and_bears_the_load(server, checkpoints, name, batch):
    settings = {"workers": 1, "threads": 1, "batch": batch, "compiled": None}
    with rival(name, checkpoint=str(checkpoints["image"].path), **settings) as peer:
        reply = httpx.post(f"{peer.url}/v1/sample", json={"steps": 3, "seed": 5}, trust_env=False).json()
        assert THROUGHPUT._replace(seconds=0.3).measure(peer.url, "image") > 0
    reference.assert_close(reply["samples"], server.sample("image", steps=3, seed=5)["samples"])
