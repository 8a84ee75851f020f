"""Each way to install works in a new environment, with nothing from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewstep.web.playground import FILES
from fewstep_models.checkpoint import BUNDLED
from serving import KEY, ROOT, Server, blocks

pytestmark = pytest.mark.install

OUTSIDE = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "FEWSTEP_"))}
QUICK = {"FEWSTEP_PORT": "0", "FEWSTEP_DEVICE": "cpu", "FEWSTEP_ENGINES": "1", "FEWSTEP_COMPILE": "false"}


class Installed(Server):
    """A server that is started by `command`, outside the checkout."""

    def __init__(self, command, folder, environment):
        guarded = environment | {"FEWSTEP_HOST": "127.0.0.1", "FEWSTEP_API_KEY": KEY}
        self._launch(command, guarded, KEY, folder=folder)


class Container:
    """The Dockerfile's commands, run with its environment and /opt and /cache moved into `root`."""

    def __init__(self, stages, root):
        def moved(text):
            return text.replace("/opt/", f"{root}/opt/").replace("/cache", f"{root}/cache")

        self.image, self.volume = stages["image"], root / "cache"
        self.volume.mkdir()
        self.volume.chmod(0o777)  # as an emptyDir is
        tools = f"{Path(sys.base_prefix) / 'bin'}:{os.defpath}"
        path = {"PATH": moved(stages["base"].environment["PATH"]).replace("$PATH", tools)}

        context = root / "src"
        context.mkdir()
        kept = [
            line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")
        ]
        subprocess.run(["cp", "-r", *kept, context], cwd=ROOT, check=True)
        building = OUTSIDE | path | {"TORCH_INDEX": OUTSIDE.get("PIP_INDEX_URL", "")}  # pip's usual index
        for line in stages["build"].all("RUN"):
            subprocess.run(["sh", "-c", moved(line)], cwd=context, env=building, check=True)
        shutil.rmtree(context)

        self.environment = path | {name: moved(value) for name, value in self.image.environment.items()}
        self.command = self.image.command("ENTRYPOINT") + self.image.command("CMD")

    def serve(self, *args, **environment):
        return Installed([*self.command, *args], self.volume, self.environment | QUICK | environment)

    def healthy(self, server):
        environment = self.environment | {"FEWSTEP_PORT": str(server.http.base_url.port)}
        return subprocess.run(self.image.command("HEALTHCHECK"), env=environment).returncode == 0


@pytest.fixture(scope="module")
def container(stages):
    with tempfile.TemporaryDirectory() as root:
        yield Container(stages, Path(root))


@pytest.fixture
def install():
    """Installs into a new environment, with no dependency built from source, and returns its `bin`."""
    with tempfile.TemporaryDirectory() as folder:

        def run(requirement, python=sys.executable):
            subprocess.run([python, "-m", "venv", folder], cwd=folder, check=True)
            command = [f"{folder}/bin/pip", "install", "--only-binary", ":all:", requirement]
            command += ["--constraint", ROOT / "constraints.txt"]
            subprocess.run(command, cwd=folder, env=OUTSIDE, check=True)
            return Path(folder, "bin")

        yield run


def assert_serves_everything(server):
    models = server.http.get("/v1/models").json()["data"]
    assert {model["id"] for model in models} == {file.stem for file in BUNDLED.glob("*.safetensors")}
    assert len(models) == 8
    for model in models:
        assert server.post(model["id"], steps=1, n=4, format="png").content.startswith(b"\x89PNG")
    for name in FILES:
        assert server.http.get(f"/static/{name}").status_code == 200, name
    assert server.http.get("/").text == server.http.get("/static/index.html").text


def test_the_wheel_serves_as_the_image_runs_it(container):
    with container.serve() as server:
        assert_serves_everything(server)
        assert server.http.get("/v1/models", headers={"authorization": ""}).status_code == 401
        assert container.healthy(server)
        assert server.stop() == 0
        assert not container.healthy(server)


def test_the_image_does_not_start_without_a_key(container):
    result = subprocess.run(container.command, env=container.environment, capture_output=True, timeout=60)
    assert result.returncode != 0
    assert b"needs a key" in result.stderr


def test_the_image_compiles_into_its_volume(container):
    with container.serve("ring-meanflow", "--wait-compiled", FEWSTEP_COMPILE="true") as server:
        assert server.model("ring-meanflow")["runner"] == "compiled", server.log
    assert list(container.volume.rglob("*.pt2"))


def test_make_serve_in_a_fresh_clone_compiles_and_serves_the_readmes_image():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["git", "clone", "--quiet", ROOT, directory], check=True)
        environment = OUTSIDE | QUICK | {"FEWSTEP_COMPILE": "true", "FEWSTEP_CACHE": f"{directory}/cache"}
        with Installed(["make", "serve", "ARGS=fashion-meanflow"], directory, environment) as server:
            server.until(lambda: not server.model("fashion-meanflow")["tuning"])
            assert server.model("fashion-meanflow")["runner"] == "compiled", server.log
            assert set(re.findall(r"Building (?:wheel|editable) for (\S+)", server.log)) == {"fewstep"}
            client_environment = OUTSIDE | {"FEWSTEP_URL": server.url, "FEWSTEP_API_KEY": KEY}
            script = blocks("README.md", "sh")[1]
            subprocess.run(["bash", "-ec", script], cwd=directory, env=client_environment, check=True)
        actual, expected = (
            np.asarray(Image.open(Path(parent, "fashion.png")), int)
            for parent in (directory, ROOT / "docs/images")
        )
        assert abs(actual - expected).max() <= 1
        installed = {path.name for path in Path(directory).glob(".venv/lib/*/site-packages/*")}
        assert "torch" in installed
        assert not installed & {"pytest", "playwright", "diffusers", "transformers", "tensorstore"}


def test_a_git_url_serves_the_last_commit_on_python_3_15(install):
    search = subprocess.run([ROOT / "scripts/find-python", "python3.15"], capture_output=True, text=True)
    if not (interpreter := search.stdout.strip()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Python 3.15 is not installed")
    programs = install(f"git+{ROOT.as_uri()}", interpreter)
    with Installed([programs / "fewstep", "serve"], programs, OUTSIDE | QUICK) as server:
        assert_serves_everything(server)


def test_the_client_alone_samples_without_torch(install, container, tmp_path):
    script = """
import importlib.util, sys
from fewstep_client import Client

assert not any(map(importlib.util.find_spec, ["torch", "fewstep", "fewstep_models"]))
with Client(sys.argv[1], api_key=sys.argv[2]) as client:
    client.sample("fashion-meanflow", steps=1, n=4).save("x.png")
"""
    python = install(ROOT / "clients") / "python"
    with container.serve("fashion-meanflow") as server:
        subprocess.run([python, "-c", script, server.url, KEY], cwd=tmp_path, env=OUTSIDE, check=True)
    with Image.open(tmp_path / "x.png") as picture:
        assert picture.format == "PNG"
        assert min(picture.size) >= 2 * 28
