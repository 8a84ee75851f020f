import signal
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import reference
import research
import tiny
from fewstep_models.checkpoint import Checkpoint, locate
from fewstep_models.errors import FewstepError
from fewstep_models.importers import Flags, convert
from fewstep_models.quality import ring
from fewstep_models.training import student
from fewstep_models.training.methods import METHODS
from fewstep_models.training.options import Options
from fewstep_models.training.run import Run
from serving import FEWSTEP, eventually, fewstep

RING_FM = Checkpoint.open(locate("ring-fm"))
BRIEF = {"iterations": 3, "batch": 8, "pairs": 8, "teacher_steps": 1}


@pytest.fixture
def options(tmp_path):
    def make(method, name="model", data="ring", **given):
        teacher = RING_FM if METHODS[method].teacher == "needed" else None
        return Options(
            method, tmp_path / f"{name}.safetensors", data and str(data), **{"teacher": teacher, **given}
        )

    return make


def train(options):
    """Each round's checkpoint."""
    return [event for event in Run(options).events() if isinstance(event, Checkpoint)]


def interrupt(options, events):
    with closing(Run(options).events()) as running:
        for _ in range(events):
            next(running)


def assert_same_weights(first, second):
    torch.testing.assert_close(load_file(first), load_file(second), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("method", "given"),
    [
        ("reflow", {"pairs": 4000, "teacher_steps": 8}),
        ("shortcut", {"init": RING_FM}),
        ("meanflow", {"init": RING_FM}),
        ("progressive", {"rounds": 3, "iterations": 100}),
        ("ctm", {}),
        ("ayf", {}),
        ("consistency", {"teacher": RING_FM, "discrete": True}),
    ],
)
def test_a_short_run_learns_to_jump(options, method, given):
    checkpoint = train(options(method, **{"iterations": 300, "batch": 128, **given}))[-1]
    noise, samples = reference.sample(checkpoint, [0, 1], n=1000)
    assert ring.score(noise, samples).distance < 0.38  # standing still scores 0.48, and one step of FM 1.41


def test_the_rising_loss_of_continuous_consistency_is_not_divergence(options):
    [checkpoint] = train(options("consistency", init=RING_FM, iterations=600, batch=256))
    assert ring.score(*reference.sample(checkpoint, [0, 1], n=1000)).distance < 0.38


def test_each_round_keeps_a_checkpoint_that_records_its_steps(options, tmp_path):
    rounds = train(options("progressive", rounds=3, **BRIEF))
    assert [one.spec.step_counts for one in rounds] == [(4,), (2,), (1,)]
    assert [one.spec.source["training"]["teacher"] for one in rounds] == [
        one.revision for one in [RING_FM, *rounds[:2]]
    ]
    kept = [
        "model-round-1.safetensors",
        "model-round-2.safetensors",
        "model.safetensors",
        "model.samples.png",
    ]
    assert sorted(file.name for file in tmp_path.iterdir()) == kept


def test_reflow_pairs_noise_with_the_teachers_samples(options):
    run = options("reflow", pairs=2000, **{"iterations": 3, "batch": 8})
    interrupt(run, events=2)
    noise, data, *_ = torch.load(run.output.with_name("model.safetensors.training") / "1-pairs-0.pt")
    assert ring.score(noise.numpy(), data.numpy()).distance < 0.02
    source = train(run)[0].spec.source
    assert source["teacher_figures"]["transport_cost"] == pytest.approx(4, abs=0.05)
    assert source["figures"]["transport_cost"] == pytest.approx(0.32, abs=0.03)


@pytest.fixture(scope="module")
def teachers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teachers")
    torch.save(research.sit(), folder / "sit.pt")
    torch.save(research.fb_flow_matching(), folder / "adm.pt")
    return {
        "sit": convert(folder / "sit.pt", folder / "sit.safetensors", Flags(heads=2)),
        "adm": convert(folder / "adm.pt", folder / "adm.safetensors", Flags(heads=1, size=4)),
    }


@pytest.mark.parametrize("network", ["sit", "adm"])
@pytest.mark.parametrize("method", ["progressive", "ctm", "ayf", "consistency"])
def test_an_imported_model_teaches_without_data(options, teachers, method, network):
    teacher = teachers[network]
    given = {"rounds": 2} if method == "progressive" else {}
    spec = train(options(method, data=None, teacher=teacher, guide=teacher, **BRIEF, **given))[-1].spec
    assert (spec.method, spec.labels, spec.decoder) == (method, teacher.spec.labels, teacher.spec.decoder)


def test_a_student_starts_as_its_parent_whatever_the_jump(options, teachers):
    parent = teachers["sit"]
    network = student.begin(student.describe(options("meanflow", init=parent), None), parent)
    x, t, label = torch.randn(2, 4, 4, 4), torch.zeros(2), torch.arange(2)
    torch.testing.assert_close(network(x, t, t + 0.7, label, {}), parent.load()(x, t, t, label, {}))


def test_a_teacher_with_conditions_takes_them_from_the_data(options, checkpoints, tmp_path):
    teacher = checkpoints["latent"]
    with pytest.raises(FewstepError, match="takes conditions"):
        train(options("ctm", data=None, teacher=teacher))
    random = np.random.default_rng(0)
    arrays = {
        "x": random.normal(size=(6, 4, 4, 4)),
        "y": ["dog", "cat"] * 3,
        "condition.style": np.ones((6, 2)),
    }
    np.savez(tmp_path / "data.npz", **arrays)
    run = Run(options("ctm", data=tmp_path / "data.npz", teacher=teacher, **BRIEF))
    assert run.setting.material.label.tolist() == [1, 0] * 3  # the teacher's numbers for them
    assert list(run.events())[-1].spec.conditions == {"style": (2,)}


def test_a_seed_fixes_the_weights(options):
    first, same, other = (
        train(options("fm", str(i), seed=seed, **BRIEF))[0] for i, seed in enumerate([1, 1, 2])
    )
    assert first.revision == same.revision
    assert not torch.equal(first.load().output.weight, other.load().output.weight)


def test_a_time_budget_ends_a_run(options):
    [checkpoint] = train(options("reflow", minutes=0.01, batch=8))
    assert 0 < checkpoint.spec.source["training"]["iterations"] < 10_000


@pytest.mark.parametrize(
    "events", [pytest.param(1, marks=pytest.mark.slow), pytest.param(4, marks=pytest.mark.slow), 9]
)
def test_a_run_stopped_anywhere_ends_with_the_same_weights(options, events):
    given = {"rounds": 2, "pairs": 40_000, "teacher_steps": 1, "iterations": 4, "batch": 8}
    unbroken, broken = options("reflow", "unbroken", **given), options("reflow", "broken", **given)
    train(unbroken)
    interrupt(broken, events)
    assert not broken.output.exists()
    train(broken)
    assert_same_weights(broken.output, unbroken.output)


@pytest.mark.slow
def test_ctrl_c_and_a_kill_lose_nothing(options, tmp_path):
    [unbroken] = train(options("fm", "unbroken", iterations=600, batch=8))
    output, log = tmp_path / "broken.safetensors", tmp_path / "log"
    command = ["train", "fm", "--data", "ring", "--iterations", "600", "--batch", "8", "-o", str(output)]
    for stop, at, status in [(signal.SIGINT, "30%", 130), (signal.SIGKILL, "60%", -9)]:
        with (
            log.open("w") as file,
            subprocess.Popen([*FEWSTEP, *command], stdout=file, stderr=file) as process,
        ):
            eventually(lambda at=at: at in log.read_text(), 60)
            process.send_signal(stop)
        assert process.returncode == status
        assert "Traceback" not in log.read_text()
    assert "resuming" in fewstep(*command).stdout
    assert_same_weights(output, unbroken.path)


def test_nothing_is_overwritten_unasked(options, tmp_path):
    run = options("progressive", rounds=2, **BRIEF)
    for name in ("model.safetensors", "model-round-1.safetensors", "model.samples.png"):
        (tmp_path / name).write_text("precious")
        with pytest.raises(FewstepError, match=f"{name} exists"):
            train(run)
        assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]
        (tmp_path / name).unlink()

    interrupt(run, events=2)
    with pytest.raises(FewstepError, match="unfinished run with another --seed"):
        train(replace(run, seed=5))
    run.output.write_text("precious")  # written while the run was stopped
    with pytest.raises(FewstepError, match="exists"):
        train(run)
    assert train(replace(run, seed=5, force=True))[-1].spec.source["training"]["seed"] == 5


def test_two_processes_cannot_share_a_run(options):
    with closing(Run(options("fm", **BRIEF)).events()) as running:
        next(running)
        with pytest.raises(FewstepError, match="another process"):
            Run(options("fm", **BRIEF))


@pytest.mark.parametrize("learning_rate", [1, 30, 1e20])
def test_a_diverging_run_stops_and_keeps_its_last_good_state(options, tmp_path, learning_rate):
    run = options("fm", iterations=60, batch=16, learning_rate=learning_rate)
    with pytest.raises(FewstepError, match=r"diverged.*latest\.safetensors.*--learning-rate"):
        train(run)
    assert not run.output.exists()
    kept = Checkpoint.open(tmp_path / "model.safetensors.training/latest.safetensors")
    assert np.abs(reference.sample(kept, [0, 1], n=50)).max() < 20
    assert train(replace(run, learning_rate=1e-3))[0].path == run.output


@pytest.mark.parametrize(
    ("method", "given", "cause"),
    [
        ("ctm", {"teacher": None}, "--teacher FILE"),
        ("meanflow", {"teacher": RING_FM}, "--init FILE"),
        ("fm", {"data": None}, "--data"),
        ("shortcut", {"coupling": "ot"}, "--coupling is for fm"),
        ("ayf", {"teacher": Checkpoint.open(locate("ring-meanflow"))}, "must give a velocity"),
        ("ayf", {"width": 32}, "leave out --width"),
        ("fm", {"minutes": float("nan")}, "--minutes"),
    ],
)
def test_options_that_do_not_suit_a_method_are_refused(options, tmp_path, method, given, cause):
    with pytest.raises(FewstepError, match=cause):
        Run(options(method, **given))
    assert not list(tmp_path.iterdir())


def test_data_must_have_the_teachers_shape(options, tmp_path):
    teacher = tiny.write(tmp_path / "teacher.safetensors", replace(tiny.SPECS["fm"], shape=(3,)))
    with pytest.raises(FewstepError, match=r"shape \(2,\), and the model's \(3,\)"):
        Run(options("ctm", teacher=teacher))


def test_the_units_of_a_condition_do_not_matter(options, tmp_path):
    points, outputs = np.random.default_rng(0).normal(size=(50, 2)), []
    for scale, shift in [(1, 0), (1000, 5000)]:
        np.savez(tmp_path / "data.npz", **{"x": points, "condition.seen": scale * points + shift})
        network = train(options("fm", str(scale), tmp_path / "data.npz", iterations=20, batch=16))[0].load()
        x, t = torch.ones(1, 2), torch.zeros(1)
        outputs.append(network(x, t, t, None, {"seen": scale * x + shift}))
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)


def test_a_refused_option_does_not_block_the_corrected_command(options, tmp_path):
    np.save(data := tmp_path / "pictures.npy", np.zeros((4, 8, 8), np.uint8))
    with pytest.raises(FewstepError, match="multiple of 4"):
        train(options("fm", data=data, width=6, **BRIEF))
    assert train(options("fm", data=data, width=8, depth=1, **BRIEF))
