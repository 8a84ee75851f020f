import asyncio
import base64
import io
import json
import re
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from fewstep.cli.compare import _read
from fewstep.compare.charts import frontier
from fewstep.compare.request import CompareRequest
from fewstep.compare.results import ArmResult, Figure
from fewstep.compare.verdict import judge
from fewstep_client import AsyncClient, Client, InvalidRequestError, ModelNotFoundError, TimedOutError
from fewstep_models.data import builtin
from fewstep_models.quality.bootstrap import Estimate
from fewstep_models.quality.distances import sliced_w2, sliced_w2_to
from serving import ROOT, Server, eventually, fewstep

RING = ["ring-fm", "ring-reflow", "ring-shortcut"]
ENDLESS = {"models": ["fm"], "steps": [64], "n": 50_000, "stream": True}


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.fixture(scope="module")
def ring(client):
    return client.compare(RING, steps=[1, 3, 4], report=True)


def by_name(comparison):
    return {arm["name"]: arm for arm in comparison.arms} | {one["model"]: one for one in comparison.models}


def test_the_ring_has_its_exact_figures(ring):
    found = by_name(ring)
    assert found["ring-fm"]["transport_cost"]["value"] == pytest.approx(0.32, rel=0.1)
    assert found["ring-fm"]["straightness"]["value"] == pytest.approx(0.98, rel=0.1)
    assert found["ring-fm@1"]["few_step_error"]["value"] == pytest.approx(1.41, rel=0.1)
    assert found["ring-fm@1"]["distance"]["value"] == pytest.approx(0.98, rel=0.1)
    assert found["ring-fm"]["jump_error"]["1"]["value"] == pytest.approx(1.41, rel=0.1)
    assert found["ring-reflow"]["straightness"]["value"] < 0.01
    jumps = [figure["value"] for figure in found["ring-shortcut"]["jump_error"].values()]
    assert len(jumps) == 7
    assert jumps == sorted(jumps, reverse=True)
    assert ring.data["floor"]["value"] < 0.07


def test_steps_that_a_model_does_not_take_are_a_gap(ring):
    gap = by_name(ring)["ring-shortcut@3"]
    assert "steps=2 or steps=4" in gap["gap"]
    assert gap["distance"] is gap["latency_p50"] is None
    assert [arm["name"] for arm in ring.arms if arm["gap"]] == ["ring-shortcut@3"]


def test_each_pair_has_a_verdict_that_follows_from_its_interval(ring):
    found = by_name(ring)
    assert sum(one["figure"] == "distance" for one in ring.differences) == 8 * 7 / 2
    for one in ring.differences:
        assert one["verdict"] == (
            "higher" if one["low"] > 0 else "lower" if one["high"] < 0 else "no clear difference"
        )
        if " " not in (figure := one["figure"]):
            first, second = (found[one[side]][figure]["value"] for side in ("first", "second"))
            assert one["value"] == pytest.approx(first - second, abs=1e-9)
    assert not any(name.startswith("ring-fm") for name in [ring.verdict["best"], *ring.verdict["tied"]])


def test_figures_equal_those_of_the_reference_sampler(client, checkpoints):
    """With labels, guidance, a condition and a solver, which every arm and rung must be given."""
    fields = {"n": 12, "seed": 5, "guidance": 2.0, "condition": {"style": [0.5, -1]}}
    data = np.random.default_rng(0).normal(size=(30, 4, 4, 4)).astype(np.float32)
    found = by_name(client.compare(["latent"], steps=[2], solver="heun", data=data, **fields))

    def run(**grid):
        return client.sample("latent", trajectory=True, **fields, **grid).trajectory.reshape(-1, 12, 64)

    def length(vectors):
        return np.linalg.norm(vectors, axis=-1)

    path, few = run(steps=128), run(steps=2, solver="heun")[-1]
    chord, half = path[-1] - path[0], data[np.random.default_rng(0).permutation(30)[:15]]
    assert (found["latent@2"]["nfe"], found["latent@2"]["solver"]) == (8, "heun")
    for figure, expected in [
        (found["latent@2"]["few_step_error"], length(few - path[-1]).mean()),
        (found["latent@2"]["distance"], sliced_w2(few, half.reshape(15, -1))),
        (found["latent"]["transport_cost"], (length(chord) ** 2).mean()),
        (found["latent"]["straightness"], (length(chord - 128 * np.diff(path, axis=0)) ** 2).mean()),
        (found["latent"]["ladder_error"]["1"], length(run(steps=1)[-1] - run(steps=2)[-1]).mean()),
    ]:
        assert figure["value"] == pytest.approx(expected, rel=1e-3)
        assert figure["low"] < figure["value"] < figure["high"]


def test_a_model_without_a_path_has_no_path_figures(client):
    comparison = client.compare(["consistency", "meanflow"], steps=[1, 2], n=20)
    found = by_name(comparison)
    assert found["consistency"]["straightness"] is found["consistency@2"]["few_step_error"] is None
    assert found["consistency"]["transport_cost"]["value"] > 0
    assert (comparison.data, comparison.verdict["figure"]) == (None, "few_step_error")


@pytest.mark.parametrize(
    ("budget", "best"), [(None, "slow"), (0.02, "middle"), (0.002, "quick"), (0.0005, None)]
)
def test_a_budget_names_the_best_arm_that_fits_or_says_that_none_does(budget, best):
    def exactly(value):
        return Figure(value=value, low=value, high=value)

    arms = [
        ArmResult(name=name, model=name, steps=1, latency_p95=exactly(latency), distance=exactly(distance))
        for name, latency, distance in [
            ("quick", 0.001, 3),
            ("middle", 0.01, 2),
            ("poor", 0.015, 4),
            ("slow", 1, 1),
        ]
    ]
    verdict = judge(arms, [], budget)
    assert verdict.best == best
    assert (best or "No arm fits 0.5 ms. The quickest is quick") in verdict.text


def test_the_report_stands_alone(ring):
    assert ring.verdict["text"] in ring.report
    assert "<script" not in ring.report
    links = re.findall(r'(?:src|href)="(.+?)"', ring.report)
    assert len(links) == 1 + 2 + 8 + 1  # the icon, the charts, the arms and the real data
    assert all(link.startswith("data:") for link in links)


def test_the_frontier_holds_the_arms_that_none_beats_in_both():
    assert frontier([(4, 1), (1, 5), (2, 6), (1, 7), (3, 2), (5, 1)]) == [(1, 5), (3, 2), (4, 1)]


def npy(array):
    np.save(file := io.BytesIO(), array)
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"models": ["fm", "image"]}, "models", "fm has shape (2,) and image has shape (3, 4, 6)"),
        ({"models": []}, "models", "1 to 16"),
        ({"steps": [0]}, "steps", "from 1 to 4096"),
        ({"models": ["fm", "meanflow", *RING], "steps": list(range(1, 17))}, "steps", "the most is 64"),
        ({"n": 10**6}, "n", "to 50000"),
        ({"models": ["fashion-fm"], "subset": 1000}, "subset", "at most"),
        ({"guidance": 2}, "guidance", "fm: this model has no null label"),
        ({"models": ["policy"]}, "condition", "needs the condition"),
        ({"data": [[0, 0, 0]] * 20}, "data", "of shape (2,)"),
        ({"data": [[0, 0]]}, "data", "8 to"),
        ({"data": "points.npy"}, "data", "base64"),
        ({"data": npy(np.zeros((20, 2)))[:-8]}, "data", "whole .npy"),
        ({"data": npy(np.full((20, 2), None))}, "data", "whole .npy"),
        ({"data": npy(np.full((20, 2), np.inf, np.float16))}, "data", "finite"),
        ({"models": ["image"], "data": npy(np.full((9, 3, 4, 6), 255, np.uint8))}, "data", "−1 … 1"),
        ({"budget": 0}, "budget", "positive"),
        ({"model": "fm"}, "model", "did you mean 'models'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_refusals(server, fields, param, cause):
    response = server.http.post("/v1/compare", json={"models": ["fm"], **fields})
    assert (response.status_code, response.json()["error"]["param"]) == (422, param)
    assert cause in response.json()["error"]["message"]


def test_the_clients_raise_typed_errors_and_report_progress(server, client):
    with pytest.raises(ModelNotFoundError):
        client.compare(["absent"])
    with pytest.raises(InvalidRequestError, match="array of numbers"):
        client.compare(["fm"], data="points.csv")
    with pytest.raises(TimedOutError):
        client.compare(["fm"], steps=[4096], timeout=0.2)

    async def run():
        async with AsyncClient(server.url) as other:
            return await other.compare(["fm"], steps=[1], n=8, progress=lambda *event: events.append(event))

    events = []
    assert asyncio.run(run()).verdict["best"] == "fm@1"
    assert [stage for stage, done in events if done == 1] == ["latency", "samples", "paths", "statistics"]


def test_a_comparison_yields_runs_alone_and_stops_when_its_caller_goes(server):
    with server.http.stream("POST", "/v1/compare", json=ENDLESS) as running:
        lines = running.iter_lines()
        next(line for line in lines if '"latency","done":1' in line)
        eventually(lambda: server.metric("queued_rows", model="fm") > 100_000)
        assert server.http.post("/v1/compare", json=ENDLESS).json()["error"]["code"] == "comparison_running"
        assert server.post("fm", steps=64, n=10).status_code == 200
    eventually(lambda: len(psutil.Process(server.process.pid).children()) == 2)  # its engines alone
    evaluations = server.metric("evaluations_total")
    time.sleep(0.1)
    assert server.metric("queued_rows") == 0
    assert server.metric("evaluations_total") == evaluations


def test_the_command_prints_one_document_or_tables_and_writes_a_report(server, tmp_path):
    points = builtin.ring(300).samples
    (tmp_path / "data.csv").write_text("x;y\n" + "".join(f"{x};{y}\n".replace(".", ",") for x, y in points))
    command = ["compare", "ring-fm", "ring-shortcut", "--steps", "1,3", "-n", 100, "--url", server.url]
    document = json.loads(fewstep(*command, "--data", "data.csv", "--json", cwd=tmp_path).stdout)
    assert document["data"]["samples"] == 150
    assert {"straightness", "transport_cost", "ladder_error"} <= document["models"][0].keys()
    printed = fewstep(*command, "--budget", "2s", "-o", "a.html", cwd=tmp_path).stdout
    assert "gap: steps not taken" in printed
    assert "Within 2 s, ring-shortcut@1" in printed
    assert "ring-shortcut@1" in (tmp_path / "a.html").read_text()
    assert "--force" in fewstep(*command, "-o", "a.html", cwd=tmp_path).stderr
    assert "with its unit" in fewstep(*command, "--budget", "20").stderr


def test_arms_get_labels_in_the_shares_of_the_data(client, tmp_path):
    labels = np.repeat([2, 0], [950, 50])
    x = client.sample("latent", label=labels, condition={"style": [0, 0]}, seed=1).samples
    np.savez(tmp_path / "data.npz", x=x, y=np.array(["cat", "dog", "strasse"])[labels])
    served = next(model for model in client.models() if model.id == "latent")
    assert np.bincount(_read(str(tmp_path / "data.npz"), served, None)["label"]).tolist() == [50, 0, 950]
    assert np.array_equal(_read(str(tmp_path / "data.npz"), served, "0")["data"], x[950:])

    fields = {"n": 6, "seed": 0, "condition": {"style": [0, 0]}}
    found = client.compare(["latent"], steps=[1], label=["dog", 2], **fields).arms[0]["few_step_error"]
    one, many = (
        client.sample("latent", steps=steps, label=[1, 2] * 3, **fields).samples for steps in (1, 128)
    )
    assert found["value"] == pytest.approx(
        np.linalg.norm((one - many).reshape(6, -1), axis=1).mean(), rel=1e-3
    )


@pytest.mark.slow
def test_pictures_are_compared_in_the_features_that_the_settings_name(checkpoints, tmp_path):
    from transformers import ViTConfig, ViTModel

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    ViTModel(ViTConfig(**sizes, initializer_range=0.5)).save_pretrained(network := tmp_path / "my-network")
    (network / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    (tmp_path / "photos").mkdir()
    for i in range(12):
        Image.new("RGB", (30, 20 + i), (20 * i, 0, 0)).save(tmp_path / "photos" / f"{i}.png")

    with Server(checkpoints["image"].path, "--no-compile", features=network) as server:
        done = fewstep(
            "compare", "image", "-n", 10, "--data", tmp_path / "photos", "--json", "--url", server.url
        )
    document = json.loads(done.stdout)
    assert (document["data"]["features"], document["data"]["feature_side"]) == ("my-network", 56)
    assert all(arm["distance"]["value"] > document["data"]["floor"]["value"] for arm in document["arms"])
    assert str(tmp_path) not in done.stdout


@pytest.mark.slow
def test_without_the_feature_network_the_other_figures_still_come(tmp_path):
    with (
        Server("fashion-meanflow", "--no-compile", features=tmp_path) as server,
        Client(server.url) as client,
    ):
        comparison = client.compare(["fashion-meanflow"], steps=[1], n=4)
    assert comparison.data is None
    assert "hf download" in comparison.notes[0]
    assert comparison.arms[0]["few_step_error"]["value"] > 0


@pytest.mark.slow
def test_real_features_tell_one_step_of_fm_from_one_of_meanflow(client):
    comparison = client.compare(["fashion-fm", "fashion-meanflow"], steps=[1], n=100, subset=4)
    fm, meanflow = (arm["distance"] for arm in comparison.arms)
    assert comparison.data["features"] == "facebook/dinov2-small"
    assert comparison.data["floor"]["value"] < meanflow["high"] < fm["low"]
    assert (comparison.verdict["best"], comparison.verdict["tied"]) == ("fashion-meanflow@1", [])


@pytest.mark.slow
def test_a_model_is_seldom_called_different_from_itself_on_another_seed(client):
    distance = sliced_w2_to(builtin.ring(20_000).samples)
    for model, steps in [("ring-meanflow", 1), ("ring-fm", 4)]:
        runs = (client.sample(model, steps=steps, n=500, seed=seed).samples for seed in range(400))
        estimates = [Estimate.of(distance(samples), 500) for samples in runs]
        pairs = zip(estimates[::2], estimates[1::2], strict=True)
        assert np.mean([(first - second).is_clear for first, second in pairs]) <= 0.08


def test_every_field_is_documented():
    text = (ROOT / "docs/comparing.md").read_text()
    assert [name for name in CompareRequest.model_fields if f"`{name}`" not in text] == []
