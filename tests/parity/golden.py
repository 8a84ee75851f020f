"""The golden folder: small checkpoints written by each upstream's own code, with its sampler's outputs."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file

from fewstep_models.importers import Flags

JAX_TOLERANCE = 5e-5


class Run(NamedTuple):
    name: str
    file: Path
    flags: Flags  # only what the file cannot tell
    request: dict
    expected: np.ndarray
    tolerance: float


def folder():
    assert "FEWSTEP_GOLDEN" in os.environ, "set FEWSTEP_GOLDEN to the folder of golden checkpoints"
    return Path(os.environ["FEWSTEP_GOLDEN"])


def runs():
    for path in sorted(folder().glob("*/case.json")):
        case, tensors = json.loads(path.read_text()), load_file(path.with_name("expected.safetensors"))
        yield from (_torch_runs if "runs" in case else _jax_runs)(path.parent, case, tensors)


def _torch_runs(home, case, tensors):
    told = case["not_in_file"]
    for checkpoint in case["checkpoints"]:
        for run in case["runs"]:
            is_default = run["weights"] == case["runs"][0]["weights"]
            if not is_default and checkpoint["default_weights"] == "the whole file":
                continue
            flags = Flags(
                method="fm" if case["method"] == "rectified_flow" else None,
                weights=None if is_default else run["weights"],
                heads=told.get("num_heads"),
                head_width=told.get("num_head_channels"),
                size=told.get("image_size"),
                vae="none",
            )
            request = {"x": tensors["noise"], "label": tensors.get("labels"), "steps": run["steps"]}
            if run["solver"] != "meanflow":
                request["solver"] = run["solver"]
            if "edm_grid" in run["tensor"]:
                request |= {"steps": None, "times": run["times"]}
            if run["guidance_scale"] is not None:  # Meta's example counts from 0
                request["guidance"] = run["guidance_scale"] + case["name"].startswith("fb_")
            name = f"{home.name}/{checkpoint['file']}/{run['tensor']}"
            tolerance = case["tolerance"]["max_abs_error"]
            yield Run(name, home / checkpoint["file"], flags, request, tensors[run["tensor"]], tolerance)


def _jax_runs(home, case, tensors):
    told = case["user_must_supply"]
    for variant, checkpoint in case["checkpoints"].items():
        for key, run in case["tensors"].items():
            if "steps" not in run or not variant.startswith(run.get("checkpoint", "")):
                continue
            if run.get("train_type") == "consistency":  # its fresh noise cannot be sent
                continue
            flags = Flags(
                method={"shortcut": "shortcut", "naive": "fm"}.get(checkpoint.get("train_type")),
                weights="raw" if run["weights"] == "params" else None,
                heads=told["num_heads"],
                size=told["latent_size"],
                vae="none",
            )
            request = {"x": tensors["noise"].transpose(0, 3, 1, 2), "label": tensors["labels"]}
            request |= (
                {"times": [1 - t for t in run["time_grid"]]}
                if "time_grid" in run
                else {"steps": run["steps"]}
            )
            request["guidance"] = 0 if "label" in run else run.get("cfg_scale")
            expected = tensors[key].transpose(0, 3, 1, 2)
            yield Run(
                f"{home.name}/{variant}/{key}",
                home / checkpoint["path"],
                flags,
                request,
                expected,
                JAX_TOLERANCE,
            )
