"""Each kind of network through HTTP, against full precision on the CPU: eager, and then tuned.

On a GPU the server has its default settings. On the CPU it selects precisions as on a GPU, and stays eager.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import reference
import tiny
from fewstep_client import Client
from fewstep_models.checkpoint import Checkpoint, locate
from fewstep_models.spec import Decoder
from markers import ON_GPU
from serving import Server


def write_unet(directory, **settings):
    spec = replace(tiny.UNET, settings=tiny.UNET.settings | settings)
    return tiny.write(directory / "unet.safetensors", spec)


def write_latent_model(directory, vae_gain):
    vae = tiny.write_vae(directory / "vae", channels=(32, 64), group_count=32, gain=vae_gain)
    spec = replace(tiny.SPECS["image"], shape=(4, 4, 4), decoder=Decoder("vae", vae, 0.18215))
    return tiny.write(directory / "latent.safetensors", spec)


# How to write each checkpoint, and the precisions that CUDA may select for its network and for its VAE.
CASES = {
    "dit": (lambda _: Checkpoint.open(locate("fashion-meanflow")), {"float16"}, {None}),
    "mlp": (lambda _: Checkpoint.open(locate("ring-meanflow")), {"float32"}, {None}),
    "adm-unet": (lambda path: write_unet(path, family="adm", scale_shift=True), {"float16"}, {None}),
    "song-unet": (lambda path: write_unet(path, family="song", fir=True), {"float16"}, {None}),
    "latent": (lambda path: write_latent_model(path, vae_gain=1), {"float16"}, {"float16"}),
    "overflowing-vae": (lambda path: write_latent_model(path, 2**15), {"float16"}, {"bfloat16", "float32"}),
    "overflowing-dit": (
        lambda path: tiny.write_amplified_dit(path / "dit.safetensors", 2**16),
        {"bfloat16", "float32"},
        {None},
    ),
}


def check_concurrent_requests(client, checkpoint, precision):
    """Requests of several sizes and step counts share batches, so that several buckets run."""
    spec = checkpoint.spec
    requests = [{"n": 1, "steps": 1}, {"n": 2, "steps": 4}, {"n": 13, "steps": 1}, {"n": 5, "steps": 2}]
    requests += [{"n": 3, "steps": 2, "guidance": 1.5}] if spec.labels else []
    with ThreadPoolExecutor(len(requests)) as pool:
        results = list(pool.map(lambda fields: client.sample("model", seed=fields["n"], **fields), requests))
    for request, result in zip(requests, results, strict=True):
        expected = reference.sample(
            checkpoint,
            result.times,
            request["n"],
            result.seed,
            labels=result.labels,
            guidance=result.guidance,
        )[-1]
        if spec.decoder and spec.decoder.vae:
            expected = reference.decode(spec.decoder.vae, expected / spec.decoder.latent_scale)
        reference.assert_close(
            result.samples, np.clip(expected, -1, 1) if spec.decoder else expected, precision
        )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=ON_GPU)]
)
def test_samples_are_within_tolerance_before_and_after_tuning(device, case, tmp_path):
    write_checkpoint, precisions, vae_precisions = CASES[case]
    checkpoint = write_checkpoint(tmp_path)
    settings = {"device": device, "cache": tmp_path / "cache"}
    if device == "cpu":
        settings |= {"compile": False} | ({} if case == "mlp" else {"precision": "float16"})
    with Server(f"model={checkpoint.path}", **settings) as server, Client(server.url) as client:
        model = server.model("model")
        assert (model["runner"], model["device"].partition(":")[0]) == ("eager", device)
        assert model["precision"] in precisions, model["precision_reason"]
        assert (model["decoder"] or {}).get("precision") in vae_precisions, model["decoder"]
        check_concurrent_requests(client, checkpoint, model["precision"])
        if device == "cuda":
            server.until(lambda: not server.model("model")["tuning"])  # a VAE is tuned before its model
            model = server.model("model")
            assert (model["runner"], model["fallback"]) == ("cuda-graph", None), server.log
            assert (model["decoder"] or {}).get("runner") in ("cuda-graph", None), server.log
            assert "as it was not" not in server.log  # a VAE's fallback is only logged
            check_concurrent_requests(client, checkpoint, model["precision"])
