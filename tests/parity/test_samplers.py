"""Every recorded run of upstream's samplers, through import and a real server."""

import json
import os
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

import golden
from fewstep_client import Client, InvalidRequestError
from fewstep_models.importers import convert
from serving import Server

pytestmark = pytest.mark.parity
RUNS = list(golden.runs()) if "FEWSTEP_GOLDEN" in os.environ else []
PIXEL_FORMATS = ["rectified_flow", "rectified_flow_256", "py_meanflow", "torchcfm", "fb_flow_matching"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    sources = dict.fromkeys((run.file, run.flags) for run in RUNS)
    return {key: convert(key[0], folder / f"{i}.safetensors", key[1]).path for i, key in enumerate(sources)}


@pytest.fixture(scope="module")
def server(models):
    with Server(*models.values(), "--no-compile", max_batch=8) as running:
        yield running


def check(client, model, run):
    samples = client.sample(model, decode=False, **run.request).samples
    np.testing.assert_allclose(samples, run.expected, atol=run.tolerance, rtol=0, err_msg=run.name)


def test_the_golden_folder_has_every_format():
    formats = {run.name.partition("/")[0] for run in golden.runs()}
    assert formats >= {"sit", "meanflow_sit", "shortcut-models", "meanflow", *PIXEL_FORMATS}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_run_matches(run, models, server):
    with Client(server.url) as client:
        if run.name.endswith("shortcut.steps_3"):
            with pytest.raises(InvalidRequestError, match="steps=2 or steps=4"):
                check(client, models[run.file, run.flags].stem, run)
        else:
            check(client, models[run.file, run.flags].stem, run)


@pytest.mark.parametrize("name", [*PIXEL_FORMATS, "fb_flow_matching_imagenet"])
def test_a_picture_has_upstreams_pixels(name, models, server):
    recorded = json.loads((golden.folder() / name / "case.json").read_text())["pixels"]
    run = next(run for run in RUNS if run.name.startswith(f"{name}/") and run.name.endswith(recorded["of"]))
    first = {
        key: value[:1].tolist() if isinstance(value, np.ndarray) else value
        for key, value in run.request.items()
    }
    picture = Image.open(
        BytesIO(server.post(models[run.file, run.flags].stem, format="png", **first).content)
    )
    expected = load_file(golden.folder() / name / "expected.safetensors")["pixels"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(np.array(picture, int), expected, atol=1, rtol=0)


@pytest.mark.parametrize(
    "home", ["meanflow_sit", "rectified_flow_256", "py_meanflow", "torchcfm", "fb_flow_matching_imagenet"]
)
def test_each_network_matches_when_compiled(home, models, cache):
    """Between them, these have every kind of layer."""
    source = next((run.file, run.flags) for run in RUNS if run.name.startswith(f"{home}/"))
    with (
        Server(models[source], "--wait-compiled", cache=cache, max_batch=8) as server,
        Client(server.url) as client,
    ):
        assert client.models()[0].runner == "compiled", server.log
        for run in RUNS:
            if (run.file, run.flags) == source:
                check(client, models[source].stem, run)
