"""Starting, and what stops a start."""

import os
import signal

import psutil
import pytest

import tiny
from fewstep.sampling.catalog import Catalog
from fewstep.settings import Settings
from fewstep_models.errors import FewstepError
from serving import Server, eventually, fewstep, gone


def test_without_a_compiler_it_serves_eager_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with Server("--wait-compiled", cache=tmp_path) as server:
        served = server.http.get("/v1/models").json()["data"]
        assert [entry["id"] for entry in served] == [
            f"{data}-{method}"
            for data in ("fashion", "ring")
            for method in ("fm", "meanflow", "reflow", "shortcut")
        ]
        assert all(entry["runner"] == "eager" and "no C++ compiler" in entry["fallback"] for entry in served)
        assert "ring-fm runs eager" in server.log
        assert server.sample("ring-meanflow")["nfe"] == 1
        assert not any("libtorch" in area.path for area in psutil.Process(server.process.pid).memory_maps())


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_wait_compiled_holds_readiness_back_and_no_child_outlives_the_server(tmp_path, how):
    with Server("ring-fm", "--wait-compiled", cache=tmp_path, wait=False) as server:
        server.until(lambda: server.model("ring-fm")["tuning"] and server.engine.children())
        assert server.http.get("/healthz").status_code == 200
        assert server.http.get("/readyz").status_code == server.post("ring-fm").status_code == 503
        children = psutil.Process(server.process.pid).children(recursive=True)
        assert server.stop(how) == (0 if how == signal.SIGINT else -how)
        eventually(lambda: all(map(gone, children)), 60)
        assert "Traceback" not in server.log


def test_a_start_that_cannot_work_stops_with_one_line(server):
    port = server.http.base_url.port
    for args, cause in [
        (["absent.safetensors"], "absent.safetensors: No such file"),
        (["--port", port], f"127.0.0.1:{port}: Address already in use"),
        (["--precision", "half"], "'float32', 'float16' or 'bfloat16'"),
        (["--port", 0, "--device", "cuda:63"], "there is no cuda:63"),
        (["--host", "0.0.0.0", "--port", port], "needs a key"),
    ]:
        result = fewstep("serve", *args)
        assert result.returncode == 1
        assert cause in result.stderr.splitlines()[-1]
        assert "Traceback" not in result.stderr


def test_models_are_named_by_their_files_or_by_hand(tmp_path):
    odd = tiny.write(tmp_path / "lr=0.1.safetensors", tiny.SPECS["fm"]).path
    (tmp_path / "._lr=0.1.safetensors").write_bytes(b"what macOS leaves beside a copied file")
    assert list(Catalog([str(tmp_path), f"mine={odd}", "ring-fm"], {}).models) == [
        "lr=0.1",
        "mine",
        "ring-fm",
    ]
    with pytest.raises(FewstepError, match="both named lr=0"):
        Catalog([str(tmp_path), str(odd)], {})


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "fewstep.toml"
    config.write_text("port = 1\r\nthreads = 1\r\nmax_n = 1\r\n", "utf-8-sig")
    monkeypatch.setattr(os, "environ", {"FEWSTEP_PORT": "2", "FEWSTEP_THREADS": "2"})
    settings = Settings.load(config, port=0, threads=None)
    assert (settings.port, settings.threads, settings.max_n) == (0, 2, 1)


@pytest.mark.parametrize(
    ("text", "environment", "cause"),
    [
        ("prot = 1", {}, "fewstep.toml: prot is not one of"),
        ("port = [", {}, "not TOML"),
        ("port = 'high'", {}, "fewstep.toml: port cannot be 'high'"),
        ("threads = true", {}, "threads takes a value"),
        ("api_key = 12345", {}, "api_key must be text, in quotes$"),
        ("port = 1", {"FEWSTEP_PORT": "high"}, "^FEWSTEP_PORT cannot be 'high'"),
        ("", {"FEWSTEP_APIKEY": "secret"}, "did you mean FEWSTEP_API_KEY"),
        ("", {"FEWSTEP_MODELS": "runs/"}, "take JSON"),
    ],
)
def test_a_bad_configuration_is_explained(tmp_path, monkeypatch, text, environment, cause):
    (config := tmp_path / "fewstep.toml").write_text(text)
    monkeypatch.setattr(os, "environ", environment | {"FEWSTEP_URL": "a", "FEWSTEP_SERVICE_HOST": "b"})
    with pytest.raises(FewstepError, match=cause):
        Settings.load(config)
