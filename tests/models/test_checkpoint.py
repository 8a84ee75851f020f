import json
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import reference
import tiny
from fewstep_models.checkpoint import Checkpoint, save
from fewstep_models.errors import CheckpointError
from fewstep_models.step import Step
from properties import seeded

DATA = Path(__file__).parent / "data"


@pytest.fixture
def rewrite(checkpoints, tmp_path):
    """Writes the model `image` again, with changes that `save` would refuse."""

    def write(tensors=None, **changes):
        good, path = checkpoints["image"], tmp_path / "changed.safetensors"
        document = {"format_version": 1, **asdict(good.spec), **changes}
        weights = {name: t for name, t in (load_file(good.path) | (tensors or {})).items() if t is not None}
        save_file(weights, path, {"fewstep": json.dumps(document)})
        return path

    return write


def test_a_description_survives_the_file(checkpoints):
    for name, spec in tiny.SPECS.items():
        assert asdict(checkpoints[name].spec) == asdict(spec)


def test_a_file_of_format_1_samples_as_it_always_did():
    checkpoint = Checkpoint.open(DATA / "format-1.safetensors")
    states = reference.sample(
        checkpoint, [0, 0.5, 1], n=2, labels=[0, 2], condition={"style": [1, -1]}, guidance=2
    )
    reference.assert_close(states[-1], np.load(DATA / "format-1.npy"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "format version is 2"),
        ({"method": "ddpm"}, "'ddpm' is not one of fm, reflow"),
        ({"method": "fm"}, "length of a jump, which a fm model does not take"),
        ({"method": "shortcut"}, "needs positive step_counts"),
        ({"settings": tiny.DIT}, "no input for the length"),
        ({"default_solver": "heun"}, "cannot use the heun solver"),
        ({"network": "os.system"}, "'os.system' is not one of"),
        ({"shape": [3, "4", 6]}, "shape[1] must be of type int"),
        ({"shape": [3, 5, 6]}, "do not tile"),
        ({"shape": [3, 0, 6]}, "must be positive"),
        ({"null_label": 7}, "null label must follow the 3 classes"),
        ({"guided_channels": 4}, "guided_channels must lie in 1 … 3"),
        ({"colour": "red"}, "no field 'colour'"),
        ({"settings": {"width": 32}}, "settings.depth is missing"),
        ({"settings": {**tiny.DIT, "jump": "length", "heads": 5}}, "5 heads do not divide"),
        ({"tensors": {"output.bias": None}}, "missing tensor output.bias"),
        ({"tensors": {"spare": torch.zeros(1)}}, "extra tensor spare"),
        ({"tensors": {"output.bias": torch.zeros(5)}}, "output.bias has shape (5,)"),
        ({"tensors": {"output.bias": torch.zeros(12, dtype=torch.int8)}}, "output.bias is torch.int8"),
        ({"tensors": {"output.bias": torch.full((12,), torch.nan)}}, "output.bias holds NaN"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_with_the_reason(rewrite, changes, cause):
    with pytest.raises(CheckpointError, match=f"changed.safetensors: .*{re.escape(cause)}"):
        Checkpoint.open(rewrite(**changes)).load()


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_file_is_refused(checkpoints, tmp_path, kept):
    (path := tmp_path / "cut.safetensors").write_bytes(checkpoints["fm"].path.read_bytes()[:kept])
    with pytest.raises(CheckpointError, match="not a whole safetensors file" if kept else "it is empty"):
        Checkpoint.open(path)


def assert_runs_or_is_refused(path):
    try:
        step = Step(Checkpoint.open(path))
    except CheckpointError as error:
        assert re.fullmatch(f"{re.escape(str(path))}: .{{5,1000}}", str(error))
    else:
        assert step(*step.example(2)).shape == (2, 2, *step.spec.shape)


@seeded
@given(st.sampled_from(sorted(tiny.SPECS)), st.floats(0, 1), st.binary(max_size=4), st.integers(0, 4))
def test_damage_to_any_bytes_gives_a_clear_refusal(checkpoints, tmp_path_factory, name, where, put, cut):
    content = checkpoints[name].path.read_bytes()
    at = int(where * (200 + int.from_bytes(content[:8], "little")))  # the header, and the first weights
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(content[:at] + put + content[at + cut :])
    assert_runs_or_is_refused(path)


numbers = st.integers(-1, 9) | st.sampled_from([10**9, 10**30]) | st.floats()
documents = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "a"]), inner),
    max_leaves=3,
)


@settings(seeded, max_examples=300)
@given(st.sampled_from(sorted(tiny.SPECS)), st.data(), numbers | documents)
def test_any_value_in_the_description_gives_a_clear_refusal(checkpoints, tmp_path_factory, name, data, value):
    document = {"format_version": 1, **asdict(checkpoints[name].spec)}
    part = data.draw(st.sampled_from([document, document["settings"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = value
    path = tmp_path_factory.getbasetemp() / "damaged"
    save_file(load_file(checkpoints[name].path), path, {"fewstep": json.dumps(document)})
    assert_runs_or_is_refused(path)


def test_half_precision_weights_load_as_float32(checkpoints, tmp_path):
    good = checkpoints["fm"]
    save(tmp_path / "half.safetensors", good.spec, good.load().half().state_dict(), overwrite=False)
    assert {p.dtype for p in Checkpoint.open(tmp_path / "half.safetensors").load().parameters()} == {
        torch.float32
    }


def test_writing_over_a_file_changes_neither_loaded_weights_nor_what_its_revision_means(tmp_path):
    checkpoint = tiny.write(tmp_path / "a.safetensors", tiny.SPECS["fm"])
    network = checkpoint.load()
    before = network.output.weight.clone()
    with checkpoint.path.open("r+b") as file:
        file.write(tiny.write(tmp_path / "b.safetensors", tiny.SPECS["fm"], seed=1).path.read_bytes())
    assert torch.equal(network.output.weight, before)
    with pytest.raises(CheckpointError, match="changed after it was opened"):
        checkpoint.load()


def test_a_failed_save_keeps_the_old_file(tmp_path):
    old = tiny.write(tmp_path / "a.safetensors", tiny.SPECS["fm"])
    with pytest.raises(CheckpointError):
        save(old.path, replace(old.spec, shape=(3,)), old.load().state_dict(), overwrite=True)
    assert list(tmp_path.iterdir()) == [old.path]
    assert Checkpoint.open(old.path).revision == old.revision
