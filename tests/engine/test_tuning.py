"""What happens when tuning goes wrong. tests/cuda has what happens when it goes right."""

import os

import pytest
import torch

import tiny
from driving import job, run, tune
from fewstep.engine import cache as compile_cache
from fewstep.engine.executor import Executor
from fewstep.engine.loop import Engine
from fewstep.engine.messages import Setup
from fewstep_models.errors import FewstepError
from fewstep_models.step import Step

CPU = torch.device("cpu")


def start(checkpoints, folder):
    return Engine(Setup({"fm": checkpoints["fm"]}, folder, "cpu", threads=1, max_batch=4))


@pytest.mark.parametrize(("compiler", "cause"), [("no-such-compiler", "no C++ compiler"), ("false", "log")])
def test_a_fall_back_to_eager_is_logged_and_shown(
    checkpoints, tmp_path, monkeypatch, caplog, compiler, cause
):
    monkeypatch.setenv("CXX", compiler)
    engine = start(checkpoints, tmp_path)
    status = tune(engine)
    assert (status.runner, status.tuning) == ("eager", False)
    assert cause in status.fallback
    assert "fm runs eager" in caplog.text
    assert run(engine, [job("fm", tiny.SPECS["fm"])])[0].shape == (2,)


@pytest.mark.parametrize("fault", [lambda y: y * 1.001, lambda y: y * torch.nan, lambda y: y.flip(0)])
def test_a_compiled_step_that_differs_is_not_adopted(checkpoints, fault):
    executor = Executor(Step(checkpoints["latent"]), CPU, 4)
    with pytest.raises(FewstepError, match="differs from eager"):
        executor.adopt(lambda *inputs: fault(executor.program(*inputs)))
    assert executor.execution == "eager"


def test_a_cache_that_others_can_write_is_not_used(checkpoints, tmp_path):
    tmp_path.chmod(0o777)
    assert "only you can write" in tune(start(checkpoints, tmp_path)).fallback


def test_the_cache_tells_weights_and_precisions_apart(checkpoints, tmp_path):
    other = tiny.write(tmp_path / "other.safetensors", tiny.SPECS["fm"], seed=1)
    steps = [
        Step(checkpoints["fm"]),
        Step(checkpoints["fm"]),
        Step(checkpoints["fm"], "bfloat16"),
        Step(other),
    ]
    first, same, *others = (compile_cache.package_path(tmp_path, step, CPU) for step in steps)
    assert first == same
    assert len({first, *others}) == 3


def test_the_cache_drops_what_was_used_least_recently(tmp_path, monkeypatch):
    monkeypatch.setattr(compile_cache, "MAX_BYTES", 15)
    for age, name in enumerate("abcd"):
        (path := tmp_path / f"{name}.pt2").write_bytes(bytes(10))
        os.utime(path, (100 - age, 100 - age))
    compile_cache.prune(tmp_path)
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.mark.slow
def test_a_package_is_private_and_a_damaged_one_is_compiled_again(checkpoints, tmp_path):
    tune(start(checkpoints, tmp_path))
    [package] = tmp_path.iterdir()
    assert package.stat().st_mode & 0o077 == 0
    assert start(checkpoints, tmp_path).runners["fm"].executor.execution == "compiled"
    whole = package.read_bytes()
    code = whole.index(b"\x7fELF") + 5000
    for damaged in (whole[:code] + bytes([whole[code] ^ 1]) + whole[code + 1 :], whole[:-1000]):
        package.write_bytes(damaged)
        engine = start(checkpoints, tmp_path)
        assert engine.runners["fm"].executor.execution == "eager"
    assert tune(engine).runner == "compiled"
