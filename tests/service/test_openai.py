"""The official `openai` package, pointed at our server."""

import base64
import io
from dataclasses import replace

import numpy as np
import openai
import pytest
from PIL import Image

import tiny
from fewstep_client import Client
from serving import KEY, Server

SPLIT = '{"prod": [{"model": "image", "steps": 3, "share": 1}]}'


def connect(server, key=KEY):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=key)


def pixels(reply):
    return [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(one.b64_json)), formats=["PNG"]))
        for one in reply.data
    ]


@pytest.fixture(scope="module")
def others(checkpoints, tmp_path_factory):
    """A model without classes, and a split."""
    plain = replace(tiny.SPECS["image"], labels=(), null_label=None)
    path = tiny.write(tmp_path_factory.mktemp("openai") / "plain.safetensors", plain).path
    with Server(f"lab/plain={path}", checkpoints["image"].path, "--no-compile", splits=SPLIT) as running:
        yield running


def test_model_and_prompt_are_enough(server):
    reply = connect(server).images.generate(model="fashion-meanflow", prompt=" ankle BOOT\n")
    same = Client(server.url).sample("fashion-meanflow", label="Ankle boot", seed=reply.seed)
    assert np.array_equal(pixels(reply), same.images())
    assert (reply.size, reply.output_format) == ("28x28", "png")
    assert reply.labels == [9]


def test_the_extras_give_the_pictures_of_the_sample_call(server):
    before = server.metric("samples_total", model="image")
    reply = connect(server).images.generate(
        model="image",
        prompt="dog",
        n=3,
        size="6x4",
        response_format="b64_json",
        quality="standard",
        output_compression=100,
        partial_images=0,
        extra_body={"num_inference_steps": 5, "guidance_scale": 0, "seed": 0, "offset": 2},
    )
    assert server.metric("samples_total", model="image") == before + 3
    same = Client(server.url).sample("image", label="dog", n=3, steps=5, guidance=0, seed=0, offset=2)
    assert np.array_equal(pixels(reply), same.images())
    assert (reply.nfe, reply.size) == (5, "6x4")


def test_it_lists_and_retrieves_models(others):
    models = connect(others).models
    listed = {model.id: model for model in models.list()}
    assert set(listed) == {"lab/plain", "image", "prod"}
    assert models.retrieve("lab/plain") == listed["lab/plain"]
    assert (listed["image"].owned_by, listed["image"].created > 1e9) == ("fewstep", True)
    with pytest.raises(openai.NotFoundError, match="did you mean 'image'"):
        models.retrieve("imgae")


def test_a_split_chooses_its_arm(others):
    images = connect(others).images
    reply = images.generate(model="prod", prompt="cat", user="someone")
    assert (reply.arm, reply.nfe) == ("image", 3)
    with pytest.raises(openai.UnprocessableEntityError, match="leave num_inference_steps out"):
        images.generate(model="prod", prompt="cat", extra_body={"num_inference_steps": 1})


def test_a_model_without_classes_takes_only_an_empty_prompt(others):
    images = connect(others).images
    assert pixels(images.generate(model="lab/plain", prompt=""))[0].shape == (4, 6, 3)
    with pytest.raises(openai.UnprocessableEntityError, match="has no classes"):
        images.generate(model="lab/plain", prompt="a cat")


@pytest.mark.parametrize(
    ("fields", "param", "advice"),
    [
        ({"prompt": "SNEEKER"}, "prompt", "did you mean 'Sneaker'"),
        ({"prompt": "a studio photo of two sandals"}, "prompt", "did you mean 'Sandal'"),
        ({"prompt": "boot"}, "prompt", "'Ankle boot'?"),
        ({"prompt": None}, "prompt", "the name of a class"),
        ({"size": "1024x1024"}, "size", '"28x28"'),
        ({"response_format": "url"}, "response_format", "b64_json"),
        ({"stream": True}, "stream", "/v1/sample"),
        ({"n": 0}, "n", "at least 1"),
        ({"n": 10**6}, "n", "at most"),
        ({"num_inference_steps": 3}, "num_inference_steps", "num_inference_steps=2 or num_inference_steps=4"),
        ({"guidance_scale": "high"}, "guidance_scale", "a finite number"),
        ({"steps": 4}, "steps", "send num_inference_steps"),
        ({"num_inference_steps": 0}, "num_inference_steps", "num_inference_steps must"),
        ({"prompt": "label=3, steps=3"}, "prompt", "'label=3, steps=3'"),
        ({"sise": "auto"}, "sise", "did you mean 'size'"),
        ({"model": "ring-fm"}, "model", "not images"),
    ],
)
def test_a_refusal_names_the_callers_own_field(server, fields, param, advice):
    with pytest.raises(openai.UnprocessableEntityError) as caught:
        connect(server).images.generate(model="fashion-shortcut", prompt="bag", extra_body=fields)
    assert caught.value.param == param
    assert advice in caught.value.body["message"]


def test_the_other_errors_are_its_usual_ones(server, guarded):
    with pytest.raises(openai.NotFoundError):
        connect(server).images.generate(model="dall-e-3", prompt="bag")
    with pytest.raises(openai.AuthenticationError):
        connect(guarded, "wrong").models.list()
    assert [model.id for model in connect(guarded).models.list()] == ["ring-fm"]

    failed = server.metric("requests_total", code="500")
    overflowing = {"guidance_scale": 3e38, "num_inference_steps": 4}
    with pytest.raises(openai.InternalServerError):
        connect(server).images.generate(model="image", prompt="cat", extra_body=overflowing)
    assert server.metric("requests_total", code="500") == failed + 1  # it was not tried again
