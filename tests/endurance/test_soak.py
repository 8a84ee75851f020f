"""Every kind of caller at once, for a long time."""

import random
import time
from collections import Counter

import psutil

from crowd import crowd, forms
from serving import Server, eventually, head

MODELS = ["fm", "shortcut", "meanflow", "image"]
BAD = [{"steps": 0}, {"model": "absent"}, {"colour": 1}, {"timeout": 0, "n": 5000, "steps": 128}]


def call(server, number):
    """The status that the caller saw, and its samples. One that hangs up counts as 499."""
    chance = random.Random(number)
    fields = {
        "model": chance.choice(MODELS),
        "steps": chance.choice([1, 2, 16]),
        "n": chance.choice([1, 8, 300]),
    }
    kind = chance.random()
    if kind < 0.05:
        with server.call_and_hold(
            **fields | {"model": "fm", "steps": 4096, "n": 2000, "stream": True}
        ) as caller:
            status = int(caller.recv(12)[-3:])
        return 499 if status == 200 else status, 0
    if kind < 0.08:
        with server.connect(head(100) + b"{"):
            return 499, 0
    if kind < 0.1:
        return server.http.post("/v1/sample", content=b"{" * number.bit_length()).status_code, 0
    way = chance.choice([{}, {"format": "npz", "trajectory": True}, {"format": "png"}, {"stream": True}])
    status = server.post(**fields | (chance.choice(BAD) if kind < 0.2 else way)).status_code
    return status, fields["n"] * (status == 200)


@forms("seconds", (3,), (1200,))
def test_nothing_grows_and_the_counters_are_what_the_callers_saw(checkpoints, seconds):
    with Server(
        *(checkpoints[name].path for name in MODELS), "--no-compile", engines=1 + (seconds > 60)
    ) as server:
        front, marks = psutil.Process(server.process.pid), []
        files = front.num_fds()
        with crowd(lambda number: call(server, number), 6) as seen:
            for _ in range(12):
                time.sleep(seconds / 12)
                marks.append((server.memory, front.num_fds(), len(server.series())))
        statuses = Counter(status for status, _ in seen)
        eventually(lambda: server.metric("requests_total") == len(seen))
        assert {code: server.metric("requests_total", code=str(code)) for code in statuses} == statuses
        assert server.metric("samples_total") == sum(samples for _, samples in seen)
        assert statuses.keys() <= {200, 400, 404, 422, 429, 499, 504}
        assert server.metric("queued_rows") == server.metric("engine_restarts_total") == 0

    memory, descriptors, series = zip(*marks, strict=True)
    print(
        dict(statuses),
        *(f"{held / 1e6:.0f} MB, {fds} files, {count} series" for held, fds, count in marks),
        sep="\n",
    )
    assert max(descriptors) < files + 30
    assert max(memory[8:]) < max(memory[:4]) + 60e6
    assert series[-1] <= series[3] * (1.01 if seconds > 60 else 1.5)  # rare labels take a while to appear
