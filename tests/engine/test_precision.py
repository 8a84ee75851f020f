"""The probe that selects a precision at load."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import reference
import tiny
from driving import job, run, tune
from fewstep.engine import lanes, layout
from fewstep.engine.loop import Engine
from fewstep.engine.messages import Setup
from fewstep_models.checkpoint import Checkpoint, locate
from fewstep_models.precision import select_precision
from fewstep_models.spec import PrecisionSelection
from fewstep_models.step import Step
from fewstep_models.vae import Decode

CPU = torch.device("cpu")
CANDIDATES = ("float16", "bfloat16")
LABELS = np.arange(32) % 3


@pytest.fixture
def start_engine(monkeypatch, cache):
    """Starts an engine on the CPU that selects precisions as it would on a GPU."""
    monkeypatch.setattr(layout, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(
        lanes,
        "get_default_precision",
        lambda spec, _: layout.get_default_precision(spec, torch.device("cuda")),
    )
    return lambda checkpoint, **fields: Engine(
        Setup({"model": checkpoint}, cache, "cpu", threads=1, max_batch=16, compile=False, **fields)
    )


def sample_images(engine):
    return run(engine, [job("model", tiny.SPECS["image"], 4, len(LABELS), labels=LABELS)])[0]


def write_cancelling_dit(path):
    """Attention adds 1000 to its values and subtracts it again: within float16's range, but inexact."""

    def add_offset(weights):
        weights["blocks.0.qkv.bias"][64:] += 1000
        weights["blocks.0.mix.bias"] -= 1000 * weights["blocks.0.mix.weight"].sum(1)

    return tiny.write(path, tiny.SPECS["image"], edit_weights=add_offset)


@pytest.mark.parametrize(
    ("gain", "fields", "precision", "reason"),
    [
        (1, {}, "float16", None),
        (2**13, {}, "bfloat16", "above the limit of 8192"),  # it fits float16, but without headroom
        (2**16, {}, "bfloat16", "in float16, activations reach inf"),
        (2**16, {"has_bfloat16": False}, "float32", "in float16, activations reach inf"),
        (2**16, {"precision": "float16"}, "bfloat16", "in float16, activations reach inf"),
        (2**16, {"precision": "float32"}, "float32", None),
    ],
)
def test_the_selected_precision_has_headroom_and_correct_samples(
    start_engine, tmp_path, caplog, gain, fields, precision, reason
):
    checkpoint = tiny.write_amplified_dit(tmp_path / "model.safetensors", gain)
    engine = start_engine(checkpoint, **fields)
    status = tune(engine)
    assert status.precision == precision
    if reason:
        assert reason in status.precision_reason
        assert f"model runs in {precision}: {status.precision_reason}" in caplog.text
    else:
        assert status.precision_reason is None
    expected = reference.sample(checkpoint, np.linspace(0, 1, 5), len(LABELS), labels=LABELS)[-1]
    reference.assert_close(sample_images(engine), expected.ravel(), precision)


def test_another_engines_selection_is_kept_without_a_probe(start_engine, tmp_path):
    checkpoint = tiny.write_amplified_dit(tmp_path / "model.safetensors", 2**16)
    engine = start_engine(checkpoint, selections={"model": PrecisionSelection("float16")})
    assert sample_images(engine).code == "not_finite"


def test_a_network_that_does_not_make_images_stays_float32(start_engine, checkpoints):
    assert tune(start_engine(checkpoints["policy"])).precision == "float32"


def test_a_large_error_rejects_a_precision_unless_it_is_requested(start_engine, tmp_path):
    checkpoint = write_cancelling_dit(tmp_path / "model.safetensors")
    status = tune(start_engine(checkpoint))
    assert status.precision == "float32"
    assert all(f"in {precision}, the RMS error is" in status.precision_reason for precision in CANDIDATES)
    assert tune(start_engine(checkpoint, precision="float16")).precision == "float16"


def test_a_rejected_precision_leaves_the_float32_weights_and_buffers_exact(tmp_path):
    step = Step(write_cancelling_dit(tmp_path / "model.safetensors"))
    step.network.blocks[0].qkv.register_buffer("gain", torch.tensor([1e5, 1 / 3]))
    expected = copy.deepcopy(step.state_dict())
    assert select_precision(step, CPU, CANDIDATES).precision == "float32"
    torch.testing.assert_close(step.state_dict(), expected, rtol=0, atol=0)


def select_with_hook(checkpoint, function):
    """The selection for a DiT whose hidden activations pass through `function`."""
    step = Step(checkpoint)
    step.network.blocks[0].expand.register_forward_hook(lambda _module, _inputs, output: function(output))
    return select_precision(step, CPU, CANDIDATES)


def add_mask(hidden, value):
    return hidden + (hidden + torch.full_like(hidden, value)).exp()


HOOKS = {
    "mixed-dtypes": (lambda h: torch.zeros(h.shape).lerp(h, 1), "float32", "raises RuntimeError"),
    "elementwise-overflow": (lambda h: (h * 2**15).float() / 2**15, "bfloat16", "activations reach"),
    "negative-overflow": (
        lambda h: h + (h.abs() @ torch.full((128, 1), -5e3)).sigmoid(),
        "bfloat16",
        "reach inf",
    ),
    "large-operand": (lambda h: (h.float() * 2e4) @ (torch.eye(128) / 2e4), "bfloat16", "activations reach"),
    "infinite-mask": (lambda h: add_mask(h, -torch.inf), "float16", None),
    "finite-mask": (lambda h: add_mask(h, -6e4), "float16", None),
    "unused-memory": (lambda h: torch.full_like(h, 6e4)[:].copy_(h), "float16", None),
}


@pytest.mark.parametrize("hook", HOOKS)
def test_the_probe_checks_arithmetic_outside_modules(checkpoints, hook):
    function, precision, reason = HOOKS[hook]
    selection = select_with_hook(checkpoints["image"], function)
    assert selection.precision == precision
    assert reason in selection.reason if reason else selection.reason is None


def test_running_out_of_memory_is_not_a_rejection(checkpoints):
    def fail_in_float16(hidden):
        if hidden.dtype == torch.float16:
            raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        select_with_hook(checkpoints["image"], fail_in_float16)


def test_the_probe_covers_the_latest_time_the_null_label_and_the_conditions_units(tmp_path):
    spec = tiny.SPECS["latent"]
    units = {"condition_mean": [1013, -5, 0], "condition_deviation": [0.01, 2, 1e4]}
    spec = replace(spec, conditions={"style": (2,), "depth": ()}, settings=spec.settings | units)
    step, calls = Step(tiny.write(tmp_path / "model.safetensors", spec)), []
    step.network.register_forward_pre_hook(lambda _module, inputs: calls.append(inputs))
    assert select_precision(step, CPU, CANDIDATES) == ("float16", None)
    _, t, _, labels, condition = calls[-1]
    assert t.tolist() == [4095 / 4096] * len(t)
    assert set(labels.tolist()) == {0, 1, 2, spec.null_label}
    assert 1012.9 < condition["depth"].min() < condition["depth"].max() < 1013.1
    assert condition["style"][:, 1].std() > 5e3


@pytest.mark.parametrize("name", ["shortcut", "consistency", "policy", "latent"])
def test_the_probe_runs_every_kind_of_model(checkpoints, name):
    assert select_precision(Step(checkpoints[name]), CPU, CANDIDATES) == ("float16", None)


@pytest.mark.slow
def test_the_probe_rejects_bfloat16_for_a_model_that_exceeds_the_tolerance_in_it():
    step = Step(Checkpoint.open(locate("fashion-meanflow")))
    assert select_precision(step, CPU, ["bfloat16"]).precision == "float32"


@pytest.mark.slow
@pytest.mark.parametrize(("vae", "precision"), [("sd-vae-ft-ema", "float16"), ("sdxl-vae", "float32")])
def test_released_vaes_decode_within_tolerance_in_their_selected_precision(vae, precision):
    decoder = Decode(f"stabilityai/{vae}", (4, 8, 8))
    assert select_precision(decoder, CPU, CANDIDATES).precision == precision
    latents = 6 * torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(1))
    reference.assert_close(
        decoder(latents), reference.decode(f"stabilityai/{vae}", latents.numpy()), precision
    )
