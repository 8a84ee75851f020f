import json
import re
import signal
import subprocess
import threading

import numpy as np
import pytest

from fewstep_client import Client, FewstepError
from fewstep_loadtest import runs
from fewstep_loadtest.generator import RECORD, Batch
from fewstep_loadtest.results import Row, Run, summarise
from fewstep_loadtest.scenario import Scenario, parse
from serving import FEWSTEP, ROOT, eventually, fewstep


def run(server, watch=None, **settings):
    with Client(server.url) as client:
        return runs.run(
            client, Scenario.checked({"mix": [{"model": "meanflow"}], "warmup": 0, **settings}), watch
        )


@pytest.mark.parametrize("pace", [{"rate": 400}, {"callers": 4}])
def test_its_counts_and_times_are_the_servers(server, pace):
    def totals():
        stages = (server.metric("stage_duration_seconds_sum", stage=stage) for stage in ("queue", "compute"))
        return server.metric("requests_total", code="200"), *stages

    mix = [{"model": "meanflow", "share": 3}, {"model": "fm", "d": "1/2", "n": 3, "format": "npy"}]
    before, result, after = totals(), run(server, mix=mix, requests=200, **pace), totals()
    assert [(row.model, row.steps, row.n) for row in result.rows] == [("meanflow", 1, 1), ("fm", 2, 3)]
    assert result.total.ok == 200 == after[0] - before[0] - len(mix)  # each kind is first tried once
    assert 125 < result.rows[0].ok < 175
    assert all(row.queue > 0 and 0 < row.compute < row.queue + row.compute for row in result.rows)
    assert 200 * result.total.compute == pytest.approx(after[2] - before[2], rel=0.2)


def test_a_stall_shows_in_the_p99_of_a_rate(server):
    def stall(_):
        if not resume.is_alive() and not resume.finished.is_set():
            server.process.send_signal(signal.SIGSTOP)
            resume.start()

    resume = threading.Timer(0.6, server.process.send_signal, [signal.SIGCONT])
    total = run(server, stall, rate=100, arrivals="even", requests=150).total
    resume.join()
    assert total.ok == 150
    assert total.p99 > 0.5
    assert total.p95 > 0.4  # many requests, where a caller that waited would have had one


def test_refusals_and_timeouts_are_counted_apart(cramped):
    result = run(cramped, mix=[{"model": "fm", "steps": 256}], callers=8, requests=8, timeout=0.03)
    assert (result.total.ok, result.total.refused, result.total.errors) == (0, 4, 4)
    assert sorted(fault.partition(";")[0] for fault in result.faults) == [
        "429: the server holds all the requests that it may",
        "no reply within 0.03 s",
    ]
    assert result.breach(None, 1) == "no request got samples"


@pytest.mark.parametrize(
    ("settings", "closed", "replies", "throughput"),
    [
        # 100 a second, each after 1 s; the last of them come after the run
        ({"seconds": 2}, 2.0, [(200, k / 100 - 0.995, 1) for k in range(300)], 100),
        ({"seconds": 2}, 2.0, [*((200, k / 50, 0.001) for k in range(100)), (1, 1.9, 30)], 50),  # one is lost
        ({"seconds": 5}, 7.0, [(200, 0, 0.001)], 0.2),  # the next arrival would have been too late
        ({"requests": 8}, 0.4, [(200, 0, 0.5)] * 8, 16),
    ],
)
def test_throughput_counts_the_replies_within_the_run(settings, closed, replies, throughput):
    records = np.array([(0, status, sent, 0, latency, 0, 0) for status, sent, latency in replies], RECORD)
    batch = Batch(records, {}, max(sent + latency for _, sent, latency in replies), closed, 0, False)
    total = summarise(Scenario.checked({"mix": [{"model": "a"}], **settings}), [], [batch]).total
    assert total.throughput == pytest.approx(throughput)
    assert total.sent == sum(sent >= 0 for _, sent, _ in replies)


def test_an_interrupted_sweep_keeps_its_finished_runs(server):
    before = server.metric("requests_total", model="shortcut")
    flags = ["--rate", "1000,0.01", "--requests", "5", "--warmup", "0", "--json", "--url", server.url]
    command = ["env", "--default-signal=INT", *FEWSTEP, "load", "shortcut", *flags]  # a shell's & ignores it
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sweep:
        eventually(
            lambda: server.metric("requests_total", model="shortcut") > before + 7
        )  # in the second run
        sweep.send_signal(signal.SIGINT)
        document = json.load(sweep.stdout)
    assert (sweep.returncode, document["stopped"], document["runs"][0]["total"]["ok"]) == (
        1,
        "interrupted",
        5,
    )


def test_it_says_when_it_is_itself_the_limit(server):
    assert run(server, rate=1e6, requests=3000, timeout=0.2).generator_limit


@pytest.mark.parametrize("start", [0.9, 10, 5000])
def test_the_search_closes_in_on_the_highest_rate(monkeypatch, start):
    def modelled(_, scenario, watch):
        total = Row("all", None, None, 100, 100, 0, 0, scenario.rate, p99=scenario.rate / 10_000)
        return Run(scenario.rate, None, 1, [], total, [], None)

    monkeypatch.setattr(runs, "run", modelled)
    tried = runs.search(
        None, Scenario.checked({"mix": [{"model": "a"}], "rate": start}), p99=0.03, failures=0
    )
    assert (270 if start > 1 else 200) < max(one.rate for one in tried if not one.breach(0.03, 0)) <= 300


def test_the_command_sweeps_reports_and_sets_its_status(server, tmp_path):
    command = [
        "load",
        "fm",
        "--steps",
        "1,16",
        "--sweep",
        "--requests",
        10,
        "--warmup",
        0,
        "--url",
        server.url,
    ]
    done = fewstep(*command, "--callers", "1,2", "--p99", "20s", "--json", "-o", tmp_path / "a.html")
    document = json.loads(done.stdout)
    assert (done.returncode, document["passed"]) == (0, True)
    assert [(one["callers"], one["rows"][0]["steps"]) for one in document["runs"]] == [
        (1, 1),
        (1, 16),
        (2, 1),
        (2, 16),
    ]
    assert re.findall('alt="(.+?);', (tmp_path / "a.html").read_text()) == [
        "Latency against steps",
        "Latency against load",
    ]
    failed = fewstep(*command, "--p99", "1us")
    assert (failed.returncode, "above 0.001 ms" in failed.stdout) == (3, True)
    assert "steps=2 or steps=4" in fewstep("load", "shortcut", "--steps", 3, "--url", server.url).stderr


def test_the_manuals_scenario_is_valid():
    text = re.search("```toml\n(.*?)```", (ROOT / "docs/load-testing.md").read_text(), re.DOTALL)[1]
    assert Scenario.checked(parse(text, "the manual")).mix[1].request["guidance"] == 2


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rate": 1, "callers": 1}, "not both"),
        ({"second": 1}, "second is not one of"),
        ({"seconds": float("inf")}, "seconds cannot be inf"),
        ({"mix": [{"steps": 1}]}, "mix.0.model is missing"),
    ],
)
def test_a_faulty_scenario_is_refused(settings, cause):
    with pytest.raises(FewstepError, match=cause):
        Scenario.checked({"mix": [{"model": "a"}], **settings})


@pytest.mark.slow
def test_it_agrees_with_wrk(server, tmp_path):
    request = {"model": "fm", "steps": 32}
    (script := tmp_path / "post.lua").write_text(f"wrk.method = 'POST'\nwrk.body = '{json.dumps(request)}'")
    ratios = []
    for _ in range(5):  # in turns, so that the machine's noise falls on both
        said = subprocess.check_output(
            ["wrk", "-t1", "-c4", "-d1s", "-s", script, f"{server.url}/v1/sample"], text=True
        )
        ours = run(server, mix=[request], callers=4, seconds=1).total.throughput
        ratios.append(ours / float(re.search(r"Requests/sec: +(\S+)", said)[1]))
    assert sorted(ratios)[2] == pytest.approx(1, abs=0.3)
