"""The example of a user's own network, from its training to its reply."""

import re
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import torch

from fewstep_models.checkpoint import Checkpoint
from fewstep_models.errors import FewstepError
from fewstep_models.export import save_module
from fewstep_models.step import Step
from serving import ROOT, Server, fewstep

EXAMPLE = ROOT / "examples/policy"
DESCRIPTION = {
    "method": "fm",
    "shape": (4, 2),
    "settings": {"horizon": 4},
    "conditions": {"observation": (2,)},
}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """What `pip install` leaves of the example: its module, and a record of its entry points."""
    record = tmp_path / "site/reach_policy-0.1.0.dist-info"
    record.mkdir(parents=True)
    [(group, entries)] = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"][
        "entry-points"
    ].items()
    (record / "METADATA").write_text("Name: reach-policy\nVersion: 0.1.0\n")
    (record / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    monkeypatch.setenv("PYTHONPATH", f"{record.parent}:{EXAMPLE}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.syspath_prepend(EXAMPLE)
    return __import__("reach_policy").Policy


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--no-compile", "--wait-compiled"])
def test_the_example_is_trained_saved_served_and_called(installed, tmp_path, cache, flag):
    subprocess.run([sys.executable, EXAMPLE / "train.py"], cwd=tmp_path, check=True)
    with Server(tmp_path / "reach.safetensors", flag, cache=cache) as server:
        said = subprocess.check_output([sys.executable, EXAMPLE / "call.py", server.url], text=True)
        assert server.model("reach")["runner"] == ("eager" if flag == "--no-compile" else "compiled")
    ends = np.float32(re.findall(r"ends at +(\S+) +(\S+)", said))
    np.testing.assert_allclose(ends, [[1.5, -0.5]] * 4, atol=0.15)


def test_a_saved_module_comes_back_the_same(installed, tmp_path):
    module, x, t = installed(4), torch.randn(3, 4, 2), torch.rand(3)
    save_module(tmp_path / "policy.safetensors", module, **DESCRIPTION)
    inputs = x, t, t, torch.zeros(3, dtype=torch.int64), {"observation": torch.randn(3, 2)}
    assert torch.equal(Checkpoint.open(tmp_path / "policy.safetensors").load()(*inputs), module(*inputs))
    with pytest.raises(FewstepError, match="exists"):
        save_module(tmp_path / "policy.safetensors", module, **DESCRIPTION)


def test_a_module_that_could_not_be_served_is_not_saved(installed, tmp_path):
    path, mixing = tmp_path / "policy.safetensors", installed(4)
    mixing.register_forward_hook(lambda module, inputs, u: u - u.mean(dim=0))
    altered = installed(4)
    altered.layers[1] = torch.nn.Tanh()
    for module, cause in [
        (altered, "another output"),
        (mixing, "that row alone"),
        (installed(4, width=8), "has shape"),  # its settings leave the width out
        (torch.nn.Linear(2, 2), 'entry-points."fewstep.networks"'),
    ]:
        with pytest.raises(FewstepError, match=cause):
            save_module(path, module, **DESCRIPTION)
    assert not path.exists()


def test_without_its_package_the_server_says_what_to_install(installed, tmp_path, monkeypatch):
    save_module(tmp_path / "policy.safetensors", installed(4), **DESCRIPTION)
    monkeypatch.delenv("PYTHONPATH")
    assert "install the package that registers it" in fewstep("serve", tmp_path, "--port", 0).stderr


def test_a_module_may_view_its_inputs(installed, tmp_path):
    save_module(tmp_path / "policy.safetensors", installed(4), **DESCRIPTION)
    step, seen = Step(Checkpoint.open(tmp_path / "policy.safetensors"), "float32"), []
    step.network.module.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:4]))
    step(*step.example(3))
    assert [tensor.is_contiguous() for tensor in seen] == [True] * 4
