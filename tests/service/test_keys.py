"""Who is let in, and what the log says of them."""

import json

import httpx
import pytest

from fewstep.api.keys import Keys
from fewstep.api.origin import check_origin
from fewstep.settings import Settings
from fewstep_client import AuthenticationError, Client
from fewstep_models.errors import FewstepError
from serving import KEY, eventually, fewstep


def admits(keys, authorization):
    return keys.check({"path": "/v1/sample", "headers": [(b"authorization", authorization)]}) is None


@pytest.mark.parametrize(
    ("address", "is_refused"), [("127.0.0.1", False), ("::1", False), ("192.0.2.1", True)]
)
def test_without_a_key_a_proxys_outer_address_is_refused(address, is_refused):
    scope = {"server": (address, 8000), "headers": [(b"host", b"localhost:8000")]}
    assert bool(check_origin(scope, local_only=True)) == is_refused
    assert not check_origin(scope, local_only=False)


def test_only_the_health_routes_and_the_playground_are_open(guarded):
    opened = ["/healthz", "/readyz", "/", "/static/main.js"]
    closed = ["/metrics", "/docs", "/openapi.json", "/v1/models", "/v1/sample", "/v1/compare", "/nowhere"]
    with httpx.Client(base_url=guarded.url, trust_env=False) as stranger:
        assert {stranger.get(path).status_code for path in opened} == {200}
        assert {stranger.request(how, path).status_code for path in closed for how in ("GET", "POST")} == {
            401
        }
        assert stranger.get("/static/%2e%2e/metrics").status_code == 404
        assert stranger.get("/metrics", auth=("anyone", KEY)).status_code == 200
    assert guarded.metric("requests_total", code="401") >= 2


@pytest.mark.parametrize(
    "wrong", [b"", b"Bearer", b"Bearer k", b"Bearer key2", b"key", b"Basic \xff", b"Basic a2V5"]
)
def test_nothing_but_the_key_is_taken(wrong):
    keys = Keys(Settings(api_key="key"))
    assert admits(keys, b"bearer  key")
    assert not admits(keys, wrong)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_of_keys_works_as_people_save_it(tmp_path, encoding):
    (file := tmp_path / "keys.txt").write_text("# ours\r\nold \r\n\r\n\tnew", encoding)
    keys = Keys(Settings(api_key_file=file, host="0.0.0.0"))
    assert [admits(keys, b"Bearer " + key) for key in (b"old", b"new", b"# ours", b"")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "cause"), [("\n", "holds no key"), ('\n"secret"', "line 2"), ("a secret", "one word")]
)
def test_a_doubtful_file_of_keys_is_refused_and_not_quoted(tmp_path, text, cause):
    (file := tmp_path / "keys.txt").write_text(text)
    with pytest.raises(FewstepError, match=cause) as refusal:
        Keys(Settings(api_key_file=file))
    assert "secret" not in str(refusal.value).removeprefix(str(file))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "a.example"])
def test_any_other_address_needs_a_key_or_the_flag(host):
    with pytest.raises(FewstepError, match="needs a key"):
        Keys(Settings(host=host))
    assert admits(Keys(Settings(host=host, no_auth=True)), b"")


def test_no_auth_never_overrules_a_key():
    with pytest.raises(FewstepError, match="leave one of them out"):
        Keys(Settings(api_key="key", no_auth=True))


def test_the_clients_send_the_key(guarded, monkeypatch):
    for key in (None, "wrong", "sécret\n1"):
        with pytest.raises(AuthenticationError, match="key"):
            Client(guarded.url, api_key=key).models()
    assert Client(guarded.url, api_key=KEY).sample("ring-fm").samples.shape == (1, 2)
    monkeypatch.setenv("FEWSTEP_API_KEY", KEY)
    load = fewstep(
        "load", "ring-fm", "--requests", 5, "--warmup", 0, "--max-failures", 0, "--url", guarded.url
    )
    assert load.returncode == 0, load.stdout + load.stderr


def test_the_log_has_each_reply_s_id_and_no_key(guarded):
    replies = [
        guarded.post("ring-fm"),
        guarded.post("ring-fm", steps=0),
        guarded.http.get("/a%0Ab", headers={"x-request-id": "mine-1"}),
        guarded.http.get("/metrics", headers={"x-request-id": "<b>", "authorization": f"Bearer {KEY}x"}),
    ]
    ids = [reply.headers["x-request-id"] for reply in replies]
    assert (len(set(ids)), ids[2], "<b>" in ids) == (4, "mine-1", False)
    eventually(lambda: ids[-1] in guarded.log)
    lines = {line.get("request_id"): line for line in map(json.loads, guarded.log.splitlines())}
    assert [lines[name]["status"] for name in ids] == [200, 422, 404, 401]
    assert KEY not in guarded.log
