"""Pictures from latent models, on a real server."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import reference
import research
import tiny
from fewstep_client import Client
from fewstep_models.errors import FewstepError
from fewstep_models.importers import Flags, convert
from fewstep_models.spec import Decoder, Spec
from fewstep_models.vae import Decode
from serving import Server, eventually

NAMES = ("tabby, tabby cat", "crane", "crane", "lesser panda, panda, cat", "cat, kitty", "giant panda, panda")
LATENT = Spec("meanflow", "dit", (4, 4, 4), {**tiny.DIT, "jump": "length"}, NAMES, null_label=6)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("latent")
    tiny.write_vae(folder / "vae")
    for name, vae, scale in [("first", "vae", 0.2), ("second", "vae", 0.5), ("lost", "gone", 0.2)]:
        tiny.write(
            folder / f"{name}.safetensors", replace(LATENT, decoder=Decoder("vae", str(folder / vae), scale))
        )
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder, "--no-compile") as running:
        yield running


def test_the_images_call_has_the_decoded_size(server):
    reply = server.http.post("/v1/images/generations", json={"model": "first", "prompt": "Tabby Cat"}).json()
    assert Image.open(BytesIO(base64.b64decode(reply["data"][0]["b64_json"]))).size == (8, 8)
    assert reply["size"] == "8x8"


def check_decoding(server, folder):
    vae = folder / "vae"
    with Client(server.url) as client:
        for model, scale, n in [("first", 0.2, 1), ("second", 0.5, 37)]:
            result = client.sample(model, n=n, steps=2, guidance=2, trajectory=True)
            assert result.samples.shape == (n, 3, 8, 8)
            np.testing.assert_allclose(
                result.samples, reference.decode(vae, result.trajectory[-1] / scale), atol=1e-4
            )
            assert result.timing["decode"] > 0


def test_decoding_matches_diffusers_at_each_models_scale(server, folder):
    check_decoding(server, folder)


@pytest.mark.slow
def test_the_decoder_is_compiled_too(folder, cache):
    with Server(
        folder / "first.safetensors", folder / "second.safetensors", "--wait-compiled", cache=cache
    ) as server:
        assert server.model("first")["decoder"]["runner"] == "compiled"
        check_decoding(server, folder)


def test_models_share_one_decoder_and_its_batches(server):
    before = [
        server.metric(f"batch_rows_{part}", model=lane) for lane in lanes(server) for part in ("sum", "count")
    ]
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda i: server.sample(["first", "second"][i % 2], seed=i), range(64)))
    [lane] = lanes(server)
    rows, passes = (server.metric(f"batch_rows_{part}", model=lane) for part in ("sum", "count"))
    assert passes - sum(before[1:]) < rows - sum(before[:1]) == 64
    for reply in together[:4]:
        np.testing.assert_allclose(
            reply["samples"], server.sample(reply["model"], seed=reply["seed"])["samples"], atol=1e-4
        )


def lanes(server):
    return {one.labels["model"] for one in server.series() if "@" in one.labels.get("model", "")}


def test_pictures_latents_and_streams(server):
    assert Image.open(BytesIO(server.post("first", n=4, format="png").content)).size == (16, 16)
    assert np.shape(server.sample("first", decode=False)["samples"]) == (1, 4, 4, 4)
    assert np.shape(server.sample("first", r=0.5)["samples"]) == (1, 4, 4, 4)
    last = json.loads(server.post("first", stream=True).text.strip().rpartition("data: ")[2])
    assert np.shape(last["samples"]) == (1, 3, 8, 8)
    assert server.model("first")["decoder"] == {
        "kind": "vae",
        "shape": [3, 8, 8],
        "precision": "float32",
        "precision_reason": None,
        "runner": "eager",
        "error": None,
    }


def test_the_limit_on_a_reply_counts_its_pixels(server):
    largest = server.model("first")["max_n"]
    assert largest == 2**25 // (3 * 8 * 8)
    assert server.post("first", n=largest + 1).json()["error"]["code"] == "too_many_samples"


def test_decoding_stops_when_its_caller_goes(server):
    [lane] = lanes(server)
    before = server.metric("evaluations_total", model=lane)
    with server.http.stream(
        "POST", "/v1/sample", json={"model": "first", "n": 8000, "stream": True}
    ) as reply:
        lines = reply.iter_lines()
        next(line for line in lines if line.startswith('data: {"step":1'))
        eventually(lambda: server.metric("evaluations_total", model=lane) > before)
    eventually(lambda: server.metric("queued_rows") == 0)
    assert server.metric("evaluations_total", model=lane) - before < 8000


def test_without_its_vae_a_model_still_gives_latents(server, folder):
    reply = server.post("lost")
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "decoder_unavailable")
    assert "--vae" in reply.text
    assert (
        str(folder) not in reply.text + server.http.get("/v1/models").text + server.http.get("/metrics").text
    )
    assert np.shape(server.sample("lost", decode=False)["samples"]) == (1, 4, 4, 4)


def test_a_vae_with_a_missing_weight_is_not_used(folder, tmp_path):
    shutil.copytree(folder / "vae", tmp_path, dirs_exist_ok=True)
    [file] = tmp_path.glob("*.safetensors")
    weights = load_file(folder / "vae" / file.name)
    del weights["decoder.conv_out.weight"]
    save_file(weights, file)
    with pytest.raises(FewstepError, match=r"lacks decoder\.conv_out\.weight"):
        Decode(str(tmp_path), (4, 4, 4))


@pytest.mark.slow
def test_a_vae_that_cannot_be_downloaded_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    tiny.write(
        tmp_path / "model.safetensors",
        replace(LATENT, decoder=Decoder("vae", "stabilityai/sd-vae-ft-mse", 1)),
    )
    with Server(tmp_path, "--no-compile") as server:
        assert "hf download stabilityai/sd-vae-ft-mse" in server.post("model").text


def test_a_class_answers_to_each_of_its_names(server):
    names = ["Tabby", "tabby cat", "tabby, tabby cat", "giant panda", "cat", "kitty"]
    assert server.sample("first", label=names)["labels"] == [0, 0, 0, 5, 4, 4]
    for shared in ("crane", "panda"):
        assert "give the index" in server.post("first", label=shared).text


@pytest.mark.slow
def test_a_dit_b_gives_a_256_pixel_picture_through_the_real_vae(tmp_path):
    torch.save(research.sit(width=768, depth=12, side=32, classes=1000, meanflow=True), tmp_path / "b2.pt")
    model = convert(tmp_path / "b2.pt", tmp_path / "b2.safetensors", Flags())
    with Server(model.path, "--no-compile") as server:
        request = {"label": "golden retriever", "seed": 1}
        picture = Image.open(BytesIO(server.post("b2", format="png", **request).content))
        latents = np.float32(server.sample("b2", decode=False, **request)["samples"])
    expected = reference.decode("stabilityai/sd-vae-ft-ema", latents / 0.18125)
    assert picture.size == (256, 256)
    np.testing.assert_allclose(np.array(picture), 127.5 * (expected[0].transpose(1, 2, 0) + 1), atol=0.6)
