"""A result as pictures, as files, and in a notebook."""

import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fewstep_client import Client, FewstepError


@pytest.fixture
def client(server):
    with Client(server.url) as connected:
        yield connected


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


@pytest.mark.parametrize(("model", "mode"), [("image", "RGB"), ("fashion-meanflow", "L")])
def test_each_sample_is_an_image(client, model, mode):
    result = client.sample(model, n=3)
    for image, sample in zip(result.images(), result.samples, strict=True):
        assert image.mode == mode
        levels = np.atleast_3d(image).transpose(2, 0, 1)
        assert abs(levels / 127.5 - 1 - sample).max() <= 1 / 255 + 1e-6


@pytest.mark.parametrize("model", ["image", "ring-meanflow"])
def test_a_saved_picture_is_the_servers(server, client, tmp_path, model):
    client.sample(model, n=5, seed=1).save(str(path := tmp_path / "new" / "A.PNG"))
    assert np.array_equal(
        pixels(path.read_bytes()), pixels(server.post(model, n=5, seed=1, format="png").content)
    )


def test_arrays_are_saved_whole(client, tmp_path):
    result = client.sample("image", n=2, steps=2, trajectory=True)
    result.save(tmp_path / "a.npy")
    result.save(tmp_path / "a.npz")
    assert np.array_equal(np.load(tmp_path / "a.npy"), result.samples)
    with np.load(tmp_path / "a.npz") as saved:
        assert set(saved) == {"samples", "times", "labels", "trajectory"}
        assert all(np.array_equal(saved[name], getattr(result, name)) for name in saved)


@pytest.mark.parametrize(("name", "cause"), [("a.png", "no picture"), ("a.gif", "must end in")])
def test_a_save_that_fails_leaves_the_old_file(client, tmp_path, name, cause):
    (path := tmp_path / name).write_text("precious")
    with pytest.raises(FewstepError, match=cause):
        client.sample("unguided").save(path)
    assert path.read_text() == "precious"


def test_a_notebook_shows_a_picture_of_bounded_size_or_else_text(client):
    one = client.sample("fashion-meanflow")
    assert np.array_equal(pixels(one._repr_png_())[::8, ::8], one.images()[0].convert("RGB"))
    assert pixels(client.sample("image", n=2000)._repr_png_()).shape == (16 * 4 * 5, 16 * 6 * 5, 3)
    points = next(client.stream("ring-fm", n=1000))
    assert np.array_equal(pixels(points._repr_png_()), points.images()[0])
    large = replace(one, samples=np.zeros((16, 3, 256, 512), np.float32))
    assert pixels(large._repr_png_()).shape == (512, 1024, 3)
    assert client.sample("unguided")._repr_png_() is None
