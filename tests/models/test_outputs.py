"""No command replaces or deletes a user's file without --force, whenever that file appears."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import research
from fewstep_models.checkpoint import Checkpoint
from fewstep_models.data import read
from fewstep_models.errors import FewstepError
from fewstep_models.importers import Flags, convert
from fewstep_models.training.options import Options
from fewstep_models.training.run import Run


@pytest.fixture
def options(tmp_path):
    return Options("fm", tmp_path / "model.safetensors", "ring", iterations=3, batch=8)


@pytest.fixture
def source(tmp_path):
    torch.save(research.sit(), tmp_path / "sit.pt")
    return tmp_path / "sit.pt"


@pytest.fixture
def image_options(options, tmp_path):
    """A run whose output is inside its directory of images."""
    for index in range(4):
        Image.new("L", (8, 8), 60 * index).save(tmp_path / f"{index}.png")
    return replace(options, data=str(tmp_path), width=8, depth=1)


def train(options, after_first_event=lambda: None):
    with closing(Run(options).events()) as events:
        next(events)
        after_first_event()
        return list(events)[-1]


@contextmanager
def limit_file_size(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_file_that_appears_during_training_is_kept_and_so_is_the_result(options, tmp_path):
    (tmp_path / "model-1.safetensors").write_text("also the user's")
    with pytest.raises(FewstepError, match=r"the result is in \S+model-2\.safetensors"):
        train(options, lambda: options.output.write_text("the user's"))
    with pytest.raises(FewstepError, match="exists"):
        train(options)
    assert options.output.read_text() == "the user's"
    assert (tmp_path / "model-1.safetensors").read_text() == "also the user's"
    assert Checkpoint.open(tmp_path / "model-2.safetensors").spec.source["training"]["iterations"] == 3


def test_a_file_that_replaces_the_preview_is_kept(options):
    train(options, lambda: Image.new("L", (3, 3)).save(options.picture))
    with Image.open(options.picture) as image:
        assert image.size == (3, 3)


def test_a_file_that_appears_during_an_import_is_kept_and_so_is_the_result(source, tmp_path):
    output = tmp_path / "sit.safetensors"
    with pytest.raises(FewstepError, match=r"the result is in \S+sit-1\.safetensors"):
        convert(source, output, Flags(heads=2), lambda *_: output.exists() or output.write_text("the user's"))
    assert output.read_text() == "the user's"
    assert Checkpoint.open(tmp_path / "sit-1.safetensors").load()


@pytest.mark.parametrize("is_discarded", [False, True])
def test_a_users_files_in_the_state_directory_are_kept(options, tmp_path, is_discarded):
    directory, names = tmp_path / "model.safetensors.training", ["best.pt", "notes", "notes/a.txt"]

    def add_files():
        (directory / "notes").mkdir()
        for name in ("best.pt", "notes/a.txt"):
            (directory / name).write_text("the user's")

    with closing(Run(options).events()) as events:
        next(events)
        add_files()
    train(replace(options, seed=1, force=True) if is_discarded else options)
    assert sorted(str(path.relative_to(directory)) for path in directory.rglob("*")) == names


@pytest.mark.parametrize("content", ["{}", '{"accuracy": 0.9}', "[1]", "not JSON"])
def test_a_users_own_run_json_is_not_taken_for_a_runs_record(options, tmp_path, content):
    (directory := tmp_path / "model.safetensors.training").mkdir()
    (directory / "run.json").write_text(content)
    with pytest.raises(FewstepError, match="choose another output"):
        train(replace(options, force=True))
    assert (directory / "run.json").read_text() == content


def test_a_training_output_is_never_an_input(options, image_options, tmp_path):
    np.save(data := tmp_path / "data.npy", np.zeros((4, 2)))
    (tmp_path / "link.npy").symlink_to(data)
    Image.new("L", (8, 8)).save(tmp_path / "other.samples.png")
    for run in [
        replace(options, data=str(data), output=data),
        replace(options, data=str(tmp_path / "link.npy"), output=data),
        replace(image_options, output=tmp_path / "0.png"),
        replace(image_options, output=tmp_path / "other.safetensors"),  # by its preview
    ]:
        with pytest.raises(FewstepError, match="is also an input"):
            Run(replace(run, force=True))


def test_a_run_inside_its_image_directory_resumes_and_no_run_reads_its_preview(image_options, tmp_path):
    with closing(Run(image_options).events()) as events:
        next(events)
    assert image_options.picture.exists()
    assert len(read(str(tmp_path)).samples) == 4
    assert train(image_options).path == image_options.output


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_force_keeps_the_mode_of_the_replaced_file(options, mode):
    options.output.touch()
    options.output.chmod(mode)
    train(replace(options, force=True))
    assert options.output.stat().st_mode & 0o777 == mode


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_write_leaves_no_temporary_file(tmp_path, signal_number):
    script = f"""
import os, pathlib, time
from fewstep_models.files import write_atomically
with write_atomically(pathlib.Path("a.bin"), overwrite=False) as temporary_path:
    temporary_path.write_text("half")
    os.kill(os.getpid(), {signal_number})
    time.sleep(30)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment).returncode
        == -signal_number
    )
    assert list(tmp_path.iterdir()) == []


def test_a_failed_write_names_the_output_and_the_cause(source, options, tmp_path):
    with (
        limit_file_size(2000),
        pytest.raises(FewstepError, match=r"^cannot write \S+out\.bin: .*File too large"),
    ):
        convert(source, tmp_path / "out.bin", Flags(heads=2))
    assert list(tmp_path.iterdir()) == [source]
    with (
        limit_file_size(2000),
        pytest.raises(FewstepError, match=r"^cannot write \S+1-state\.pt: File too large"),
    ):
        train(options)
