"""Checkpoints with the names and shapes of the released models."""

import json
import math
import os
import pickle
import subprocess

import msgpack
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import golden
from fewstep_models.checkpoint import Checkpoint
from research import FIR_KERNEL, flax_array, nested
from serving import FEWSTEP

pytestmark = pytest.mark.parity
SHEETS = sorted(golden.folder().glob("*/full_size_keys.json")) if "FEWSTEP_GOLDEN" in os.environ else []
MODELS = [(sheet.parent.name, name) for sheet in SHEETS for name in json.loads(sheet.read_text())["models"]]
SIDES = {"rectified_flow_256": 256}  # the others are 32
HEAD_WIDTHS = {"torchcfm": 64, "fb_flow_matching_imagenet": 64}
METHODS = {"rectified_flow": "reflow", "rectified_flow_256": "fm", "shortcut-models": "shortcut"}


def probe_weight(index, name, shape):
    """The recipe that full_size_keys.json gives."""
    n = np.random.RandomState(index).standard_normal(shape)
    values = n / math.sqrt(n.size / shape[0]) if len(shape) > 1 else name.endswith("weight") + 0.1 * n
    return torch.from_numpy(values.astype(np.float32))


def write(path, home, model, probed):
    """One set of weights, in upstream's layout. Where a file has several sets, they are all this one."""
    prefix = {"py_meanflow": "net.", "fb_flow_matching": "model."}.get(home, "")
    shapes = {
        n.removeprefix(prefix): s
        for n, s in model.get("tensors", model.get("shapes")).items()
        if n.startswith(prefix)
    }
    fixed = {name: FIR_KERNEL for name in shapes if name.endswith("resample_filter")}
    fixed |= {name: torch.ones(shapes[name]) for name in model.get("not_in_ema", [])}
    trained = {
        name: probe_weight(index, name, shapes[name]) if probed else torch.full(shapes[name], 0.01)
        for index, name in enumerate(name for name in shapes if name not in fixed)
    }
    weights = {name: (trained | fixed)[name] for name in shapes}
    if home == "shortcut-models":
        tree = nested({name: tensor.numpy() for name, tensor in weights.items()})
        with path.open("wb") as file:
            pickle.dump({"train_state": {"params": tree, "params_ema": tree}}, file, protocol=4)
    elif home == "meanflow":
        tree = nested({name: flax_array(tensor) for name, tensor in weights.items()})
        path.write_bytes(msgpack.packb({"params": tree, "ema_params": tree}))
    elif home.startswith("rectified_flow"):
        torch.save({"model": weights, "ema": {"shadow_params": list(trained.values())}}, path)
    elif home == "py_meanflow":
        sets = ("net", "net_ema", "net_ema1", "net_ema2")
        torch.save({"model": {f"{one}.{name}": weights[name] for one in sets for name in weights}}, path)
    elif home == "fb_flow_matching":
        raw = {f"model.{name}": tensor for name, tensor in weights.items()}
        torch.save(
            {"model": raw | {f"shadow_params.{i}": one for i, one in enumerate(weights.values())}}, path
        )
    else:
        layouts = {
            "torchcfm": {"net_model": weights, "ema_model": weights},
            "fb_flow_matching_imagenet": {"model": weights},
        }
        torch.save(layouts.get(home, weights), path)


def run_measured(*args):
    """The command's output, and its peak memory in bytes."""
    # A forked child starts with its parent's peak, so a small process stands in between.
    meter = (
        "import resource, subprocess, sys; status = subprocess.call(sys.argv[1:]); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
    )
    done = subprocess.run(
        [FEWSTEP[0], "-c", meter, *FEWSTEP, *map(str, args)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr + done.stdout, 1024 * int(done.stdout.split()[-1])


@pytest.mark.parametrize(("home", "name"), MODELS)
def test_a_released_model_imports_with_no_size_flag(home, name, tmp_path):
    sheet = json.loads((golden.folder() / home / "full_size_keys.json").read_text())
    model, probe = sheet["models"][name], sheet.get("probe")
    source, output = tmp_path / "released", tmp_path / "model.safetensors"
    try:
        write(source, home, model, probed=bool(probe))
        said, peak = run_measured(
            "import", source, "-o", output, *(["--method", METHODS[home]] if home in METHODS else [])
        )
        checkpoint = Checkpoint.open(output)
        spec = checkpoint.spec
        assert spec.shape[1:] == (SIDES.get(home, 32),) * 2
        assert spec.settings.get("heads", 1) == model.get("config", model).get("num_heads", 1)
        assert spec.settings.get("head_width") == HEAD_WIDTHS.get(home)
        assert "converting  50%" in said
        if "XL" in name:
            print(f"peak memory: {peak / source.stat().st_size:.2f} times the file's size")
            assert peak < 1.5 * source.stat().st_size
        if probe:
            given = load_file(golden.folder() / home / probe["file"])
            t, r, sign = (1 - given["t"], 1 - given["r"], -1) if "r" in given else (given["t"], given["t"], 1)
            if home == "rectified_flow":  # its sampler's clock runs from 0.001 to 1
                t = r = (t - 0.001) / 0.999
            u = checkpoint.load()(given["x"], t, r, None, {})
            torch.testing.assert_close(sign * u, given["out"], atol=probe["max_abs_error"], rtol=0)
    finally:  # gigabytes
        source.unlink(missing_ok=True)
        output.unlink(missing_ok=True)
