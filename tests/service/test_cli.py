import json
import subprocess
import sys
import tomllib

import numpy as np
import pytest
from PIL import Image

from fewstep.cli import main
from fewstep_client import Client
from serving import ROOT


@pytest.fixture
def cli(server, monkeypatch, capsys, tmp_path):
    """Runs a command line, and returns what it printed."""
    monkeypatch.setenv("FEWSTEP_URL", server.url)
    monkeypatch.chdir(tmp_path)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["fewstep", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return run


def test_help_imports_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fewstep", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "serve" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "fastapi", "httpx", "pydantic"}


def test_version_is_that_of_the_project(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert cli("--version") == f"fewstep {project['version']}\n"


def test_sample_writes_each_kind_of_file(cli, server, tmp_path):
    expected = np.float32(server.sample("image", n=4, seed=0, steps=2, label="dog")["samples"])
    for name in ("a.png", "a.npy", "a.npz", "deep/A.JSON"):
        assert "4 samples of image: 2 steps" in cli(
            f"sample image -n 4 --seed 0 -d 1/2 --label dog -o {name}"
        )
    assert np.array_equal(np.load("a.npy"), expected)
    assert np.array_equal(np.load("a.npz")["samples"], expected)
    assert np.array_equal(np.float32(json.loads((tmp_path / "deep/A.JSON").read_text())["samples"]), expected)
    with Image.open("a.png") as picture:
        assert picture.size == (12, 8)


def test_sample_reads_states_and_conditions(cli, server):
    np.save("x.npy", x := np.ones((2, 4, 4, 4)))
    np.save("style.npy", [1, 2])
    reply = json.loads(
        cli("sample latent -x x.npy --times 0.5,1 --condition style=style.npy --label 0 --label 2 --json")
    )
    assert (
        reply["samples"]
        == server.sample("latent", x=x.tolist(), t=0.5, condition={"style": [1, 2]}, label=[0, 2])["samples"]
    )


@pytest.mark.parametrize(
    "command", ["import a.pt --labels a.npy", "sample fm -x a.npy", "sample policy --condition state=a.npy"]
)
def test_an_output_is_never_an_input(cli, tmp_path, command):
    np.save("a.npy", np.zeros((1, 2)))
    assert "is also an input" in cli(f"{command} -o {tmp_path}/a.npy --force")


@pytest.mark.parametrize(
    ("command", "method", "name"),
    [("sample fm", "sample", "a.npy"), ("compare fm --steps 1,2 -n 20", "compare", "a.html")],
)
def test_a_file_that_appears_during_a_request_is_kept(cli, tmp_path, monkeypatch, command, method, name):
    call = getattr(Client, method)

    def create_file_and_call(*arguments, **options):
        (tmp_path / name).write_text("the user's")
        return call(*arguments, **options)

    monkeypatch.setattr(Client, method, create_file_and_call)
    result_name = name.replace("a.", "a-1.")
    assert f"the result is in {result_name}" in cli(f"{command} -o {name}")
    assert (tmp_path / name).read_text() == "the user's"
    assert (tmp_path / result_name).stat().st_size > 100


def test_a_file_is_replaced_only_when_asked(cli, tmp_path):
    (tmp_path / "a.npy").write_text("precious")
    assert "--force" in cli("sample fm -o a.npy")
    assert "--force" in cli("train fm --data ring -o a.npy")
    assert "steps=2 or steps=4" in cli("sample shortcut --steps 3 -o a.npy --force")
    assert (tmp_path / "a.npy").read_text() == "precious"
    cli("sample fm -o a.npy --force")
    assert np.load("a.npy").shape == (1, 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sample fm -o a.gif", "must end in"),
        ("sample unguided -o a.png", "no picture"),
        ("sample fm -x absent.npy", "absent.npy: No such file"),
        ("sample fm --times a,b", "takes numbers"),
        ("sample meanflow -t 1 -r 0", "t=0, r=1"),
        ("inspect absent", "No such file"),
        ("train reflow --data ring -o a", "--teacher"),
        ("train reflow --data ring --teacher ring-meanflow -o a", "must give a velocity"),
        ("train ddpm --data ring -o a", "the choices are"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_file(cli, tmp_path, line, cause):
    [message] = cli(line).splitlines()
    assert message.startswith("error: ")
    assert cause in message
    assert not list(tmp_path.iterdir())


def test_models(cli):
    assert "ring-shortcut" in cli("models")
    assert {"fm", "ring-fm"} <= {entry["id"] for entry in json.loads(cli("models --json"))["data"]}


def test_train_then_inspect(cli):
    cli("train shortcut --data ring --iterations 3 --batch 8 -o mine.safetensors")
    assert "1,2,4,8,16,32,64,128" in cli("inspect mine.safetensors")
    assert json.loads(cli("inspect mine.safetensors --json"))["source"]["training"]["iterations"] == 3
