"""A served folder that changes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import reference
import tiny
from crowd import crowd, forms
from serving import Server, eventually

TIMES = [step / 50 for step in range(51)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    tiny.write(folder / "arm.safetensors", tiny.SPECS["fm"])
    return folder


@pytest.fixture(scope="module")
def server(folder):
    splits = json.dumps({"prod": [{"model": "arm", "share": 1, "steps": 3}]})
    with Server(
        folder, "--no-compile", "--wait-compiled", reload_interval=0.05, engines=2, splits=splits
    ) as running:
        yield running


def listing(server, key="data"):
    return {entry["id"]: entry for entry in server.http.get("/v1/models").json()[key]}


def await_revision(server, name, checkpoint):
    eventually(lambda: listing(server).get(name, {}).get("revision") == checkpoint.revision, 60)


@forms("count, spec", (5, tiny.SPECS["meanflow"]), (50, tiny.LARGER))
def test_replacements_fail_no_request_and_each_reply_is_of_the_revision_that_it_names(
    server, folder, tmp_path, count, spec
):
    versions = [tiny.write(tmp_path / f"{seed}.safetensors", spec, seed) for seed in range(count + 1)]
    fields = {"label": 0} if spec.labels else {}
    served, memory = folder / "live.safetensors", []
    shutil.copy(versions[0].path, served)
    await_revision(server, "live", versions[0])
    with crowd(
        lambda _: server.sample("live", times=TIMES, seed=0, n=2, decode=False, **fields), 4
    ) as replies:
        for number, version in enumerate(versions[1:]):
            if number % 2:
                shutil.copy(version.path, served)
            else:
                shutil.move(shutil.copy(version.path, folder / ".next"), served)
            await_revision(server, "live", version)
            replies.await_more(8)
            memory.append(server.memory)
    labels = {"labels": [0, 0]} if spec.labels else {}
    expected = {one.revision: reference.sample(one, TIMES, n=2, **labels)[-1] for one in versions}
    for reply in replies:
        reference.assert_close(reply["samples"], expected[reply["revision"]])
    assert {reply["revision"] for reply in replies} >= {one.revision for one in versions[1:]}
    assert memory[-1] < memory[count // 5] + 60e6  # of the full form's models, 40 would take 600 MB
    print(f"{len(replies)} replies; {memory[count // 5] / 1e6:.0f} MB, then {memory[-1] / 1e6:.0f} MB")

    served.unlink()
    eventually(lambda: server.post("live", **fields).status_code == 404)
    eventually(lambda: not any(series.labels.get("model") == "live" for series in server.series()))


def test_a_request_outlasts_its_file_and_its_engine(server, folder):
    old = tiny.write(folder / "brief.safetensors", tiny.SPECS["fm"], seed=1)
    await_revision(server, "brief", old)
    fields = {"steps": 4096, "n": 2, "seed": 0, "solver": "heun"}
    expected = server.sample("brief", **fields)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(server.sample, "brief", **fields)
        eventually(lambda: server.metric("queued_rows", model="brief"))
        for engine in server.engines:
            engine.kill()
        old.path.write_bytes(b"")
        old.path.unlink()
        assert (call.result()["revision"], call.result()["samples"]) == (old.revision, expected["samples"])


def test_a_bad_file_is_reported_and_the_old_model_goes_on(server, folder, tmp_path):
    served, before = folder / "arm.safetensors", server.sample("prod", seed=0)
    good = tiny.write(tmp_path / "good.safetensors", tiny.SPECS["fm"], seed=2)
    content = good.path.read_bytes()
    unfit = tiny.write(tmp_path / "unfit.safetensors", tiny.SPECS["shortcut"]).path.read_bytes()
    for damaged, cause in [
        (content[:-100], "not a whole safetensors file"),
        (content[:-4] + b"\xff" * 4, "holds NaN"),
        (unfit, "the split 'prod'"),
        (None, "the split 'prod': 'arm' is not served"),
    ]:
        served.write_bytes(damaged) if damaged else served.unlink()
        error = eventually(lambda: cause in (said := server.model("arm")["error"] or "") and said)  # noqa: B023
        assert str(folder) not in error
        assert error in server.log
        eventually(lambda: server.metric("model_file_failed", model="arm"))
        assert server.sample("prod", seed=0)["samples"] == before["samples"]

    served.write_bytes(content)
    await_revision(server, "arm", good)
    eventually(lambda: not server.metric("model_file_failed"))
    assert (server.model("arm")["error"], listing(server, "failed")) == (None, {})


@pytest.mark.parametrize(
    ("name", "shown", "cause"), [("a", "a", "web page"), ("\udce9", r"\udce9", "cannot name")]
)
def test_a_new_file_that_is_bad_is_reported_until_it_goes(server, folder, name, shown, cause):
    (file := folder / f"{name}.safetensors").write_text("<html>")
    assert cause in eventually(lambda: listing(server, "failed").get(shown))["error"]
    eventually(lambda: server.metric("model_file_failed", model=shown))
    assert server.post(shown).status_code == 404
    file.unlink()
    eventually(lambda: not listing(server, "failed"))


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("segfault", "Segmentation fault"), ("hang", "hung")])
def test_a_file_that_harms_an_engine_costs_only_one_and_fails_no_request(
    write_faulty, tmp_path, fault, cause
):
    path = write_faulty(tmp_path / "a.safetensors")
    with Server(
        path, "--no-compile", "--wait-compiled", engines=2, reload_interval=0.05, hang_timeout=2
    ) as server:
        with crowd(lambda _: server.sample("a", steps=100, condition={"fault": [0]}), 2):
            write_faulty(path, on_call=fault)
            assert cause in eventually(lambda: server.model("a")["error"], 120)
        assert (server.metric("engine_restarts_total"), server.ready) == (1, True)


@pytest.mark.slow
def test_a_compiled_model_s_weights_are_freed_too(tmp_path, cache):
    wide = replace(tiny.SPECS["fm"], settings={**tiny.MLP, "width": 2048})  # 50 MB
    content = tiny.write(path := tmp_path / "a.safetensors", wide).path.read_bytes()
    with Server(tmp_path, "--wait-compiled", reload_interval=0.05, cache=cache) as server:
        memory = []
        for _ in range(4):
            assert server.model("a")["runner"] == "compiled"
            memory.append(server.engine.memory_info().rss)
            path.unlink()
            eventually(lambda: server.engine.memory_info().rss < memory[-1] - 50e6)
            path.write_bytes(content)
            eventually(lambda: listing(server))
        assert memory[-1] < memory[1] + 40e6


@pytest.mark.slow
def test_all_engines_use_the_precision_that_the_first_selected(write_faulty, tmp_path):
    (directory := tmp_path / "models").mkdir()

    def add_model(name):
        (trigger := tmp_path / name).touch()
        write_faulty(directory / f"{name}.safetensors", "overflowing", trigger=str(trigger))

    def check_model(name):
        fields = {"x": [[1 / 3, 1 / 7]] * 64, "condition": {"fault": [0]}, "steps": 1}
        assert len(set(map(tuple, server.sample(name, **fields)["samples"]))) == 1  # both engines make some
        assert "in float16, activations reach" in server.model(name)["precision_reason"]

    add_model("initial")
    settings = {"precision": "float16", "engines": 2, "max_batch": 8, "reload_interval": 0.05}
    with Server(directory, "--no-compile", "--wait-compiled", **settings) as server:
        check_model("initial")
        add_model("added")
        server.until(lambda: server.http.get("/v1/models/added").is_success, 60)
        check_model("added")
        for engine in server.engines:
            engine.kill()
        check_model("initial")
