from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fewstep.sampling.splits import Split
from fewstep.settings import Settings, SplitArm
from fewstep_client import Client
from fewstep_models.errors import FewstepError
from serving import Server

CONFIG = """
max_n = 50

[[splits.prod]]
model = "fm"
steps = 4
solver = "heun"
share = 90

[[splits.prod]]
name = "neu & schnell ✓"
model = "meanflow"
steps = 1
share = 10

[[splits.free]]
model = "fm"
share = 1

[[splits.free]]
model = "shortcut"
share = 1
"""
FAST = "neu & schnell ✓"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    (path := tmp_path_factory.mktemp("splits") / "fewstep.toml").write_text(CONFIG)
    return path


@pytest.fixture(scope="module")
def server(checkpoints, config):
    with Server(checkpoints["fm"].path.parent, "--config", config, "--no-compile") as running:
        yield running


def split_of(checkpoints, **shares):
    return Split("prod", [SplitArm(model=model, share=share) for model, share in shares.items()], checkpoints)


@pytest.mark.parametrize("calls", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_callers_are_shared_out_and_counted_by_arm(server, calls):
    def counted(arm):
        return server.metric("split_duration_seconds_count", split="prod", arm=arm, code="200")

    before = {arm: counted(arm) for arm in ("fm", FAST)}
    with ThreadPoolExecutor(8) as pool:
        arms = Counter(pool.map(lambda _: server.sample("prod", seed=1)["arm"], range(calls)))
    assert arms[FAST] == pytest.approx(0.1 * calls, abs=4.5 * np.sqrt(0.09 * calls))
    assert {arm: counted(arm) - count for arm, count in before.items()} == arms


def test_users_are_shared_out_and_move_only_to_an_arm_that_grows(checkpoints):
    users = [f"user {i}" for i in range(10_000)]
    before = list(map(split_of(checkpoints, fm=90, meanflow=10).choose, users))
    after = list(map(split_of(checkpoints, meanflow=30, shortcut=0, fm=70).choose, users))
    assert before.count("meanflow") == pytest.approx(1000, abs=90)
    assert after.count("meanflow") == pytest.approx(3000, abs=140)
    assert set(zip(before, after, strict=True)) == {
        ("fm", "fm"),
        ("fm", "meanflow"),
        ("meanflow", "meanflow"),
    }


def test_a_user_keeps_an_arm_in_any_process_and_gets_its_samples(server, config, checkpoints):
    here = Split("prod", Settings.load(config).splits["prod"], checkpoints)
    direct = {
        "fm": server.sample("fm", steps=4, solver="heun", seed=3),
        FAST: server.sample("meanflow", seed=3),
    }
    with Client(server.url) as client:
        results = {
            user: client.sample("prod", seed=3, user=user) for user in ["", "Zoë", *map(str, range(40))]
        }
    assert {result.arm for result in results.values()} == {"fm", FAST}
    for user, result in results.items():
        assert (result.arm, result.model) == (here.choose(user), direct[result.arm]["model"])
        np.testing.assert_allclose(result.samples, direct[result.arm]["samples"], atol=1e-5)


def test_the_pieces_of_a_large_request_come_from_one_arm(server):
    with Client(server.url) as client:
        whole = client.sample("free", steps=2, n=1000, seed=0)
        np.testing.assert_allclose(whole.samples, client.sample(whole.model, steps=2, n=1000, seed=0).samples)


@pytest.mark.parametrize(("split", "cause"), [("prod", "leave steps out"), ("free", "steps=2 or steps=4")])
def test_what_one_arm_refuses_is_refused_for_every_caller(server, split, cause):
    for user in range(10):
        assert cause in server.post(split, steps=3, user=str(user)).json()["error"]["message"]


def test_a_split_is_listed_with_its_arms(server):
    assert [(arm["name"], arm["share"]) for arm in server.model("prod")["arms"]] == [("fm", 0.9), (FAST, 0.1)]
    assert "'prod'" in server.post("pord").json()["error"]["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('a = [{model = "absent", share = 1}]', "'absent' is not served"),
        ('fm = [{model = "fm", share = 1}]', "a model has that name"),
        ('a = [{model = "shortcut", share = 1, steps = 3}]', "steps=2 or steps=4"),
        ('a = [{model = "fm", share = 1, guidance = 2}]', "no guidance"),
        ('a = [{model = "fm", share = 1}, {model = "image", share = 1}]', "same shape"),
        ('a = [{model = "fm", share = 1}, {model = "fm", share = 1}]', "give each a `name`"),
        ('a = [{model = "fm", share = 0}]', "share above 0"),
        ('a = [{model = "fm", share = "90%"}]', r"splits.a\[0\].share cannot be '90%'"),
        ('a = [{model = "fm", weight = 1}]', "weight is not one of model, share"),
        ('a = [{model = "fm"}]', "share is missing"),
        ('a = {model = "fm", share = 1}', r"\[\[splits.prod\]\]"),
    ],
)
def test_a_faulty_split_is_refused_with_its_cause(checkpoints, tmp_path, text, cause):
    (path := tmp_path / "fewstep.toml").write_text(f"[splits]\n{text}")
    with pytest.raises(FewstepError, match=cause):
        [(name, arms)] = Settings.load(path).splits.items()
        Split(name, arms, checkpoints)
