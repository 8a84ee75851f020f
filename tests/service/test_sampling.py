"""What a real server's samples are."""

import io
import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import reference
from fewstep.api.replies import SampleReply
from fewstep_models import noise
from fewstep_models.quality import ring
from reference import assert_close

RNG = np.random.default_rng(0)
STYLE = {"style": [0.5, -1]}


@pytest.mark.parametrize(
    ("model", "steps"), [("ring-reflow", 1), ("ring-shortcut", 1), ("ring-meanflow", 1), ("ring-fm", 128)]
)
def test_the_bundled_models_follow_the_true_flow(server, model, steps):
    samples = np.array(server.sample(model, steps=steps, n=20_000, seed=1)["samples"])
    score = ring.score(noise.normal(1, np.arange(20_000), 0, 2), samples)
    assert score.hits >= 0.95
    assert score.distance <= 0.05


def test_one_step_of_flow_matching_collapses_to_the_mean(server):
    samples = np.array(server.sample("ring-fm", steps=1, n=20_000, seed=1)["samples"])
    assert np.linalg.norm(samples, axis=1).mean() < 0.1


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("fm", {}),
        ("fm", {"steps": 3, "solver": "midpoint"}),
        ("fm", {"times": [0.01, 0.3, 1], "solver": "heun"}),
        ("shortcut", {"steps": 128}),
        ("shortcut", {"times": [0, 0.5, 0.75]}),
        ("meanflow", {"r": 0.3}),
        ("meanflow", {"steps": 3, "gamma": 0.5}),
        ("meanflow", {"times": [0, 0.2, 0.7], "gamma": 1}),
        ("consistency", {"steps": 3}),
        ("image", {"steps": 2, "guidance": 2.5, "gamma": 0.3}),
        ("image", {"guidance": 0}),
        ("latent", {"steps": 2, "guidance": 3, "solver": "heun", "condition": STYLE}),
        ("latent", {"guidance": 0, "condition": {"style": RNG.normal(size=(3, 2)).tolist()}}),
        ("policy", {"condition": {"goal": RNG.normal(size=(3, 2, 2)).tolist(), "state": [1, 2, 3, 4, 5]}}),
    ],
)
def test_every_state_equals_the_papers_sampler(server, checkpoints, model, fields):
    reply = server.sample(model, n=3, seed=11, offset=4, trajectory=True, decode=False, **fields)
    options = {name: value for name, value in fields.items() if name != "times"}
    expected = reference.sample(
        checkpoints[model], reply["times"], 3, 11, 4, labels=reply["labels"], **options
    )
    assert_close(reply["trajectory"], expected)
    assert reply["samples"] == reply["trajectory"][-1]


def test_labels_guidance_and_conditions_each_change_the_sample(server):
    base = {"seed": 0, "label": 0, "condition": STYLE}
    changes = [{}, {"label": 1}, {"guidance": 2}, {"guidance": 0}, {"condition": {"style": [3, 3]}}]
    first, *others = (np.array(server.sample("latent", **base | change)["samples"]) for change in changes)
    assert all(np.abs(other - first).max() > 1e-3 for other in others)


@pytest.mark.parametrize("model", ["ring-fm", "ring-shortcut", "ring-meanflow"])
def test_d_of_a_quarter_is_four_steps(server, model):
    ways = [{"steps": 4}, {"d": "1/4"}, {"d": 0.25}, {"times": [0, 0.25, 0.5, 0.75, 1]}]
    first, *others = (server.sample(model, n=5, seed=3, **way)["samples"] for way in ways)
    assert others == [first] * 3


@pytest.mark.parametrize("model", ["ring-fm", "ring-shortcut", "ring-meanflow", "image"])
def test_two_chained_jumps_are_two_steps(server, model):
    halfway = server.sample(model, n=4, seed=3, r=0.5)["samples"]
    chained = server.sample(model, seed=3, t=0.5, x=halfway)["samples"]
    assert chained == server.sample(model, n=4, seed=3, steps=2)["samples"]


def test_any_sample_can_be_replayed_alone_from_its_reply(server):
    reply = server.sample("image", n=6, steps=3, gamma=0.5, guidance=2)
    assert 0 <= reply["seed"] < 2**53
    same = {name: reply[name] for name in ("seed", "times", "solver", "gamma", "guidance")}
    for k, sample in enumerate(reply["samples"]):
        alone = server.sample(reply["model"], offset=reply["offset"] + k, **same)
        assert alone["labels"] == [reply["labels"][k]]
        assert_close(alone["samples"], [sample])


def test_noise_is_exact_across_models_sizes_and_the_largest_counters(server):
    for seed, offset in [(0, 0), (2**63 - 1, 2**63 - 1)]:
        expected = noise.normal(seed, np.arange(offset, offset + 9000, dtype=np.uint64), 0, 2)
        for model, n in [("fm", 9000), ("ring-meanflow", 2)]:
            start = server.sample(model, steps=1, n=n, seed=seed, offset=offset, trajectory=True)[
                "trajectory"
            ][0]
            assert np.array_equal(np.float32(start), expected[:n])


def mixed_request(rng):
    model = rng.choice(["fm", "shortcut", "meanflow", "consistency", "image", "latent"])
    request = {"model": model, "seed": rng.randrange(99), "steps": rng.choice([1, 2, 4, 16])}
    request["n"] = n = rng.choice([1, 1, 2, 7, 40])
    if model in ("fm", "latent"):
        request["solver"] = rng.choice(["euler", "midpoint", "heun"])
    if model in ("meanflow", "image"):
        request["gamma"] = rng.choice([0, 0.5])
    if model in ("image", "latent"):
        request |= {"guidance": rng.choice([0, 1, 2.5]), "label": rng.choice([None, 2, "cat"])}
    if model == "latent":
        request["condition"] = rng.choice([STYLE, {"style": [[rng.random(), 1] for _ in range(n)]}])
    return request


def test_mixed_concurrent_requests_equal_the_same_one_by_one(server):
    rng = random.Random(0)
    requests = [mixed_request(rng) for _ in range(400)]
    passes = [server.metric("batch_rows_count")]
    with ThreadPoolExecutor(48) as pool:
        together = list(pool.map(lambda request: server.sample(**request), requests))
    passes.append(server.metric("batch_rows_count"))
    for request, reply in zip(requests, together, strict=True):
        alone = server.sample(**request)
        assert reply["labels"] == alone["labels"]
        assert_close(reply["samples"], alone["samples"])
    assert passes[1] - passes[0] < 0.9 * (server.metric("batch_rows_count") - passes[1])


def test_the_reply_has_the_documented_fields(server, checkpoints):
    reply = server.sample(
        "latent", steps=3, solver="heun", guidance=2, condition=STYLE, trajectory=True, user="u"
    )
    assert reply.keys() == SampleReply.model_validate(reply).model_fields_set
    assert (reply["nfe"], reply["method"], reply["precision"]) == (12, "fm", "float32")
    assert reply["revision"] == checkpoints["latent"].revision
    assert list(reply["timing"]) == ["queue", "compute", "decode", "encode"]
    assert min(reply["timing"].values()) >= 0


def test_labels_by_name_index_and_list(server):
    assert server.sample("image", label=["cAT", 1, "STRASSE"])["labels"] == [0, 1, 2]
    assert server.sample("image", label=0, n=20)["labels"] == [0] * 20
    assert set(server.sample("image", n=60, seed=0)["labels"]) == {0, 1, 2}


def test_only_finished_images_are_clamped(server):
    def largest(model, **fields):
        return np.abs(server.sample(model, n=50, seed=0, **fields)["samples"]).max()

    assert largest("image") == largest("image", r=0.5, decode=True) == 1
    assert min(largest("image", r=0.5), largest("image", decode=False), largest("fm", decode=True)) > 1


def test_the_formats_agree(server):
    fields = {"n": 4, "seed": 2, "steps": 2}
    reply = server.sample("image", trajectory=True, **fields)
    npz = server.post("image", format="npz", trajectory=True, **fields)
    for name, array in np.load(io.BytesIO(npz.content)).items():
        assert np.array_equal(array, np.array(reply.pop(name), array.dtype))
    assert not {"samples", "trajectory", "labels", "times"} & reply.keys()

    samples = np.load(io.BytesIO(npz.content))["samples"]
    npy, png = (server.post("image", format=name, **fields) for name in ("npy", "png"))
    assert np.array_equal(np.load(io.BytesIO(npy.content)), samples)
    corner = np.asarray(Image.open(io.BytesIO(png.content)))[4:, 6:].transpose(2, 0, 1)
    assert np.abs(corner / 127.5 - 1 - samples[3]).max() <= 1.01 / 255
    for response in (npz, npy, png):
        assert all(
            response.headers[f"x-fewstep-{name}"] == str(reply[name]) for name in reply.keys() - {"timing"}
        )


def test_a_hundred_thousand_points_go_in_and_come_out(server, checkpoints):
    x = RNG.normal(size=(100_000, 2))
    reply = server.sample("meanflow", x=x.tolist(), trajectory=True)
    assert_close(reply["trajectory"], reference.sample(checkpoints["meanflow"], [0, 1], len(x), x=x))


def events(response):
    blocks = (block.split("\n") for block in response.text.strip().split("\n\n"))
    return [(name.removeprefix("event: "), json.loads(data.removeprefix("data: "))) for name, data in blocks]


def test_a_stream_sends_each_state_and_then_the_reply(server):
    fields = {"n": 5000, "seed": 1, "steps": 3, "solver": "heun"}
    response = server.post("fm", stream=True, **fields)
    *steps, (last, result) = events(response)
    plain = server.sample("fm", trajectory=True, **fields)
    assert response.headers["content-type"] == "text/event-stream"
    assert [(name, data["step"], data["t"]) for name, data in steps] == [("step", k, k / 3) for k in range(4)]
    assert [data["state"] for _, data in steps] == plain["trajectory"]
    assert (last, result["samples"]) == ("result", plain["samples"])


def test_a_stream_that_fails_ends_with_the_error(server):
    name, data = events(server.post("image", x=np.full((1, 3, 4, 6), 3e38).tolist(), stream=True))[-1]
    assert (name, data["error"]["code"]) == ("error", "not_finite")
