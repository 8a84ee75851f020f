"""Files as they reach people: wrapped, halved, cut short, or hostile."""

import os
import pickle
import zipfile
from argparse import Namespace
from collections import Counter
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import research
from fewstep_models.errors import FewstepError
from serving import fewstep

EMA, RAW = research.sit(seed=1), research.sit(seed=2)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def assert_same(first, second, atol=0):
    torch.testing.assert_close(first.load().state_dict(), second.load().state_dict(), atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("layout", "said"),
    [
        (
            {"model": RAW, "ema": EMA, "opt": {"state": {0: RAW}}, "args": Namespace(out=Path("runs"))},
            "ema (EMA)",
        ),
        ({"model": EMA, "lr": np.float64(1e-4)}, "model (raw)"),
        ({"ema": EMA}, "ema (EMA)"),
        ({"state_dict": prefixed("model.", RAW) | prefixed("ema_model.", EMA)}, "ema_model (EMA)"),
        (prefixed("module.", EMA), "only set"),
        ({"model": prefixed("module._orig_mod.", RAW), "ema": prefixed("_orig_mod.", EMA)}, "ema (EMA)"),
    ],
)
def test_every_layout_gives_the_same_model_and_says_which_weights(imported, layout, said):
    checkpoint = imported(layout, heads=2)
    assert_same(checkpoint, imported(EMA, heads=2))
    assert said in checkpoint.spec.source["weights"]


@pytest.mark.parametrize("weights", ["raw", "model"])
def test_the_raw_weights_can_be_chosen(imported, weights):
    assert_same(imported({"model": RAW, "ema": EMA}, heads=2, weights=weights), imported(RAW, heads=2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_keep_their_values(imported, dtype):
    other = {name: tensor.to(dtype) for name, tensor in EMA.items()}
    assert_same(
        imported(other, heads=2), imported({name: one.float() for name, one in other.items()}, heads=2)
    )


def test_old_torch_files_and_safetensors_open(imported, tmp_path):
    torch.save(EMA, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    save_file(EMA, tmp_path / "bare.safetensors")
    for name in ("old.pt", "bare.safetensors"):
        assert_same(imported(tmp_path / name, heads=2), imported(EMA, heads=2))


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_legacy_training_checkpoint_keeps_its_views_and_parameters(imported, tmp_path, dtype, protocol):
    expected = {name: tensor.to(dtype) for name, tensor in EMA.items()}
    # Every tensor is a view into one storage, at its own offset, and matrices are column-major.
    storage = torch.cat(
        [tensor.t().flatten() if tensor.ndim == 2 else tensor.flatten() for tensor in expected.values()]
    )
    views = storage.split([tensor.numel() for tensor in expected.values()])
    state = {
        name: torch.nn.Parameter(
            view.view(tensor.shape[::-1]).t() if tensor.ndim == 2 else view.view(tensor.shape)
        )
        for (name, tensor), view in zip(expected.items(), views, strict=True)
    }
    state["pos_embed"] = state["pos_embed"].detach()
    state["pos_embed"].is_frozen = True  # a Python attribute changes how a tensor is pickled
    metadata = {
        "extras": [torch.ones(2, dtype=torch.complex64), bytearray(b"ab")],
        "args": Namespace(
            out=Path("runs"), device=torch.device("cpu"), dtype=dtype, shape=storage.shape, tags={1}
        ),
        "scheduler": {"milestones": Counter([10, 20]), "lr": np.float64(1e-4)},
        "step": torch.tensor(7),
        "empty": torch.zeros(0),
    }
    torch.save(
        {"ema": state, **metadata},
        tmp_path / "legacy.pt",
        pickle_protocol=protocol,
        _use_new_zipfile_serialization=False,
    )
    assert_same(imported(tmp_path / "legacy.pt", heads=2), imported(expected, heads=2))


def test_nameless_averages_find_their_names_even_in_a_file_without_order(imported, tmp_path):
    average, flags = research.fb_flow_matching(seed=1), {"heads": 1, "size": 4}
    shadows = {f"shadow_params.{i}": tensor for i, tensor in enumerate(average.values())}
    state = {"num_updates": torch.tensor(9), **prefixed("model.", research.fb_flow_matching()), **shadows}
    save_file(state, tmp_path / "sorted.safetensors")
    for source in ({"model": state}, tmp_path / "sorted.safetensors"):
        assert_same(imported(source, **flags), imported(average, **flags))


def test_jax_pickles_open_in_each_form(imported, tmp_path):
    weights, flags = research.shortcut_models(), {"heads": 2, "size": 4, "method": "shortcut"}
    forms = {
        "plain": (weights, 4),
        "newer": (weights, 5),
        "host-axis": ({name: array[None] for name, array in weights.items()}, 4),
        "fortran": ({name: np.asfortranarray(array) for name, array in weights.items()}, 4),
    }
    for name, (arrays, protocol) in forms.items():
        (tmp_path / name).mkdir()
        state = {"params_ema": research.nested(arrays), "step": np.int32(7)}
        (tmp_path / name / f"{name}.tmp").write_bytes(pickle.dumps({"train_state": state}, protocol))
        assert_same(imported(tmp_path / name, **flags), imported(tmp_path / "plain/plain.tmp", **flags))


class Trap:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("container", ["torch", "old-torch", "pickle"])
@pytest.mark.parametrize("function", [os.mkdir, eval])
def test_a_pickle_that_would_call_a_function_is_refused_and_nothing_runs(
    imported, tmp_path, container, function
):
    mark, file = tmp_path / "ran", tmp_path / "trap"
    trap = (
        Trap(os.mkdir, str(mark)) if function is os.mkdir else Trap(eval, f"open({str(mark)!r}, 'w').close()")
    )
    if container == "pickle":
        file.write_bytes(pickle.dumps({"train_state": trap}))
    else:
        torch.save({"ema": EMA, "args": trap}, file, _use_new_zipfile_serialization=container == "torch")
    with pytest.raises(FewstepError, match=f"would call '.*{function.__name__}'"):
        imported(file, heads=2)
    assert not mark.exists()
    pickle.loads(pickle.dumps(trap))  # an ordinary load does spring it
    assert mark.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html><title>Virus scan warning</title>", "web page"),
        (b"hello", "not a PyTorch"),
        (pickle.dumps({"a": [1, 2]}), "holds no tensors"),
        (pickle.dumps({"a": np.ones(999)})[:4000], "truncated"),
        (msgpack.packb({"params": research.flax_array(torch.ones(999))})[:2000], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_checkpoint_gets_its_cause(imported, tmp_path, content, cause):
    (tmp_path / "download").write_bytes(content)
    with pytest.raises(FewstepError, match=cause) as raised:
        imported(tmp_path / "download")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "save", [torch.save, partial(torch.save, _use_new_zipfile_serialization=False), save_file]
)
def test_a_truncated_file_is_named_so(imported, tmp_path, save):
    save(EMA, file := tmp_path / "cut")
    os.truncate(file, file.stat().st_size - 500)
    with pytest.raises(FewstepError, match="truncated"):
        imported(file, heads=2)


def test_an_archive_must_be_unpacked(imported, tmp_path):
    with zipfile.ZipFile(tmp_path / "run.zip", "w") as archive:
        archive.writestr("checkpoint_1/checkpoint", "")
    with pytest.raises(FewstepError, match="unpack"):
        imported(tmp_path / "run.zip")


@pytest.mark.parametrize(
    ("state", "flags"), [(EMA, {"heads": 2}), (research.fb_flow_matching(), {"heads": 1, "size": 4})]
)
def test_whichever_tensor_is_missing_is_named(imported, state, flags):
    for name in state:
        with pytest.raises(FewstepError, match=rf"missing tensor.*{name.rpartition('.')[0]}"):
            imported({"model": state, "ema": {key: state[key] for key in state if key != name}}, **flags)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"blocks.0.attn.q_norm.weight": torch.ones(8)}, "extra tensor blocks.0.attn.q_norm.weight"),
        ({"projector.weight": torch.ones(8)}, "extra tensor projector.weight"),
        ({"blocks.0.mlp.fc2.bias": torch.full((16,), torch.nan)}, "blocks.0.mlp.fc2.bias is not finite"),
        ({"blocks.0.attn.proj.weight": torch.ones(16, 15)}, r"shape \(16, 15\)"),
    ],
)
def test_tensors_that_do_not_fit_leave_no_output(imported, tmp_path, change, cause):
    with pytest.raises(FewstepError, match=cause):
        imported(EMA | change, heads=2)
    assert [file.name for file in tmp_path.iterdir()] == ["research.pt"]


def test_from_a_research_file_to_a_checkpoint_on_the_command_line(tmp_path):
    torch.save({"model": RAW, "ema": EMA}, tmp_path / "my run.pt")
    served = fewstep("serve", "my run.pt", cwd=tmp_path)
    assert "fewstep import 'my run.pt' -o 'my run.safetensors'" in served.stderr

    output = tmp_path / "my run.safetensors"
    output.write_text("precious")
    command = ["import", "my run.pt", "-o", output, "--heads", 2]
    assert "--force" in fewstep(*command, cwd=tmp_path).stderr
    assert output.read_text() == "precious"

    said = fewstep(*command, "--force", cwd=tmp_path).stdout
    assert all(fact in said for fact in ["sit", "ema (EMA)", "sd-vae-ft-ema", "Linear, velocity"])
    assert torch.equal(load_file(output)["position"], EMA["pos_embed"][0])
    assert "is also an input" in fewstep("import", output, "-o", output, "--force").stderr
