"""From a user's files to a served one-step model, by the commands in the docs."""

import numpy as np
import pytest
from PIL import Image

from fewstep_client import Client
from serving import Server, fewstep


def to_one_step(folder, data, *options, network=()):
    for command in (
        ["fm", "-o", "fm.safetensors", *network],
        ["ctm", "--teacher", "fm.safetensors", "-o", "fast.safetensors"],
    ):
        done = fewstep("train", *command, "--data", data, *options, cwd=folder)
        assert done.returncode == 0, done.stderr
    return Server(folder / "fast.safetensors", "--no-compile")


@pytest.mark.slow
def test_points_come_back_in_their_own_units(tmp_path):
    random = np.random.default_rng(0)
    places = {"north": (5000, 0.03), "south": (3000, 0.01)}
    rows = [
        f"{x:.1f};{y:.5f};7;{name}"
        for name, centre in places.items()
        for x, y in random.normal(centre, (100, 0.001), (300, 2))
    ]
    (tmp_path / "points.csv").write_text(
        "\n".join(["east;depth;fixed;site", *rows]).replace(".", ","), "utf-8-sig"
    )
    with (
        to_one_step(tmp_path, "points.csv", "--iterations", 300, "--batch", 128) as server,
        Client(server.url) as client,
    ):
        for name, centre in places.items():
            samples = client.sample("fast", n=500, label=name, seed=0).samples
            np.testing.assert_allclose(samples.mean(axis=0), [*centre, 7], rtol=0.05)
            np.testing.assert_allclose(samples.std(axis=0), [100, 0.001, 0], rtol=0.5)


@pytest.mark.slow
def test_a_folder_of_mixed_pictures_becomes_a_one_step_model(tmp_path):
    colours = {"red": (1, -1, -1), "blue": (-1, -1, 1)}
    for name in colours:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for i, suffix in enumerate(["png", "jpg", "JPEG"]):
            Image.new("RGB", (40 + 90 * i, 70), name).save(tmp_path / "photos" / name / f"{i}.{suffix}")
    options = ["--size", 4, "--iterations", 150, "--batch", 8]
    with to_one_step(tmp_path, "photos", *options, network=["--depth", 1]) as server:
        for name, colour in colours.items():
            samples = np.array(server.sample("fast", n=8, label=name, seed=0)["samples"])
            np.testing.assert_allclose(samples.mean(axis=(0, 2, 3)), colour, atol=0.2)
