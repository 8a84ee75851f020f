"""Clocks, signs and sizes. `make parity` checks all eight formats against their upstreams' own outputs."""

import pickle
from argparse import Namespace

import pytest
import torch

import research
from fewstep_models.errors import FewstepError
from fewstep_models.spec import Decoder

T, LABEL = torch.tensor([0.0, 0.3, 0.6]), torch.tensor([0, 2, 3])


def noise(side=4):
    return torch.randn(3, 4, side, side, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("width", "depth", "heads", "patch", "side"), [(16, 1, 2, 2, 4), (24, 11, 3, 4, 12)])
def test_sit_gives_upstreams_velocity(imported, width, depth, heads, patch, side):
    state = research.sit(width=width, depth=depth, patch=patch, side=side)
    checkpoint = imported(state, heads=heads)
    expected = research.sit_output(state, heads, noise(side), T, LABEL)
    torch.testing.assert_close(checkpoint.load()(noise(side), T, T, LABEL, {}), expected, atol=1e-4, rtol=0)
    assert (checkpoint.spec.null_label, checkpoint.spec.guided_channels) == (3, 3)
    assert checkpoint.spec.decoder == Decoder("vae", "stabilityai/sd-vae-ft-ema", 0.18215)


def test_meanflow_sit_is_turned_to_our_clock(imported):
    state = research.sit(meanflow=True)
    checkpoint = imported(state, head_width=8)
    expected = -research.sit_output(state, 2, noise(), 1 - T, LABEL, gap=torch.full((3,), 0.4))
    torch.testing.assert_close(checkpoint.load()(noise(), T, T + 0.4, LABEL, {}), expected, atol=1e-4, rtol=0)
    assert (checkpoint.spec.method, checkpoint.spec.decoder.latent_scale) == ("meanflow", 0.18125)


def test_a_doubled_meanflow_head_comes_with_a_caution(imported):
    state = research.sit(meanflow=True) | research.layers({"final_layer.linear": (32, 16)})
    assert "unconfirmed" in imported(state, heads=2).spec.source["caution"]


def test_the_vp_path_stops_short_of_its_end(imported):
    state = research.sit()
    checkpoint = imported(
        {"ema": state, "args": Namespace(path_type="VP", sample_eps=0.1, vae="mse")}, heads=2
    )
    expected = 0.9 * research.sit_output(state, 2, noise(), 0.9 * T, LABEL)
    torch.testing.assert_close(checkpoint.load()(noise(), T, T, LABEL, {}), expected, atol=1e-4, rtol=0)
    assert checkpoint.spec.decoder.vae == "stabilityai/sd-vae-ft-mse"


def test_a_table_without_a_null_row_gives_no_guidance(imported):
    spec = imported({"ema": research.sit(), "args": Namespace(num_classes=4)}, heads=2).spec
    assert (len(spec.labels), spec.null_label) == (4, None)


def test_a_thousand_classes_are_imagenets(imported):
    labels = imported(research.sit(classes=1000), heads=2).spec.labels
    assert (labels[207], labels[88]) == ("golden retriever", "macaw")


@pytest.mark.parametrize(
    "content",
    [
        "cat\nété, dog\nbird".encode(),
        '\ufeffcat \r\n\r\n"été, dog"\r\nbird\r\n\r\n'.encode(),
        "2 bird\n0\tcat\n1: été, dog\n".encode(),
        '["cat", "été, dog", "bird"]'.encode(),
        '{"1": "été, dog", "0": "cat", "2": "bird"}'.encode(),
    ],
)
def test_a_list_of_labels_is_read_as_people_save_it(imported, tmp_path, content):
    (tmp_path / "names").write_bytes(content)
    assert imported(research.sit(), heads=2, labels=tmp_path / "names").spec.labels == (
        "cat",
        "été, dog",
        "bird",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"cat\ndog", "2 names, and the model 3"), (b"a\n\xe9\nc", "UTF-8"), (b"[1, 2, 3]", "JSON")],
)
def test_a_wrong_list_of_labels_is_refused(imported, tmp_path, content, cause):
    (tmp_path / "names").write_bytes(content)
    with pytest.raises(FewstepError, match=cause):
        imported(research.sit(), heads=2, labels=tmp_path / "names")


@pytest.fixture
def jax_pickle(tmp_path):
    def write(**options):
        tree = research.nested(research.shortcut_models(**options))
        (tmp_path / "run").write_bytes(pickle.dumps({"train_state": {"params": tree, "params_ema": tree}}, 4))
        return tmp_path / "run"

    return write


def test_all_that_a_file_cannot_tell_is_asked_at_once(imported, jax_pickle):
    with pytest.raises(FewstepError, match=r"--method.*--size.*--heads"):
        imported(jax_pickle())


def test_plain_flow_is_shortcuts_level_0(imported, jax_pickle):
    flags = {"heads": 2, "size": 4, "trained_steps": 16}
    shortcut, fm = (imported(jax_pickle(), method=method, **flags) for method in ("shortcut", "fm"))
    assert shortcut.spec.step_counts == (1, 2, 4, 8, 16)
    torch.testing.assert_close(
        fm.load()(noise(), T, T, LABEL, {}), shortcut.load()(noise(), T, T + 1, LABEL, {})
    )


def test_an_unconditional_model_always_has_the_null_label(imported, jax_pickle):
    flags = {"heads": 2, "size": 4, "method": "fm"}
    checkpoint = imported(jax_pickle(classes=1), **flags)
    weights = research.shortcut_models(classes=1)
    weights["LabelEmbedder_0/Embed_0/embedding"] = weights["LabelEmbedder_0/Embed_0/embedding"][[0, 0, 1]]
    jax_pickle().write_bytes(pickle.dumps({"params": research.nested(weights)}))
    with_classes = imported(checkpoint.path.with_name("run"), **flags)
    assert checkpoint.spec.labels == ()
    torch.testing.assert_close(
        checkpoint.load()(noise(), T, T, None, {}),
        with_classes.load()(noise(), T, T, torch.full((3,), 2), {}),
    )


@pytest.mark.parametrize(
    ("args", "flags", "cause"),
    [
        ({}, {}, "--heads"),
        ({}, {"heads": 3}, "must divide its width, 16"),
        ({}, {"heads": 2, "size": 8}, "for size 4"),
        ({}, {"heads": 2, "method": "shortcut"}, "fm or reflow"),
        ({}, {"heads": 2, "format": "torchcfm"}, "format sit, not torchcfm"),
        ({}, {"heads": 2, "format": "dit"}, "--from must be one of"),
        ({}, {"heads": 2, "vae": "./nowhere"}, "neither a folder"),
        ({}, {"heads": 2, "weights": "raw"}, "--weights takes ema"),
        ({"prediction": "noise"}, {"heads": 2}, "predicts noise"),
        ({"time_sampler": "uniform"}, {"heads": 2}, "early zhuyu-cs/MeanFlow"),
    ],
)
def test_what_cannot_be_right_is_refused(imported, args, flags, cause):
    with pytest.raises(FewstepError, match=cause):
        imported({"ema": research.sit(), "args": Namespace(**args)}, **flags)


def test_a_bare_adm_state_dict_is_in_the_format_that_the_user_states(imported):
    bare = research.fb_flow_matching()
    assert imported(bare, heads=1, size=4).spec.source["format"] == "fb-flow-matching"
    assert imported(bare, heads=1, size=4, format="torchcfm").spec.source["format"] == "torchcfm"
