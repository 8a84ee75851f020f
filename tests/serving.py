"""A real server, on a free loopback port."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[1]
KEY = "k3y-of-the-tests"
FEWSTEP = [sys.executable, "-m", "fewstep"]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def fewstep(*args, **options):
    return subprocess.run([*FEWSTEP, *map(str, args)], capture_output=True, text=True, timeout=120, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def blocks(page, language):
    """The examples of a page of the manual."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def head(length):
    return b"POST /v1/sample HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def register_network(folder, name, target):
    """Leaves in `folder` what `pip install` would of a package that registers a network."""
    (record := folder / f"{name}-0.1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {name}\nVersion: 0.1.0\n")
    (record / "entry_points.txt").write_text(f"[fewstep.networks]\n{name} = {target}\n")


class Server:
    def __init__(self, *args, wait=True, **settings):
        """`args` are for `fewstep serve`, and `settings` go in the environment."""
        settings = {"device": "cpu", "engines": 1} | settings  # each more engine costs seconds
        environment = {f"FEWSTEP_{name.upper()}": str(value) for name, value in settings.items()}
        command = [*FEWSTEP, "serve", *map(str, args), "--port", "0"]
        self._launch(command, os.environ | environment, settings.get("api_key"), wait)

    def _launch(self, command, environment, key=None, wait=True, folder=None):
        """The command must print its URL."""
        self._log = log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        self._wait = wait
        self._headers = {"authorization": f"Bearer {key}"} if key else {}

    def __enter__(self):
        try:
            self.url = self.until(lambda: re.search(r"http://127\.0\.0\.1:\d+", self.log))[0]
            self.http = httpx.Client(base_url=self.url, headers=self._headers, timeout=60, trust_env=False)
            if self._wait:
                self.until(lambda: self.ready)
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()
        self._log.close()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(60)

    def until(self, condition, seconds=900):
        def while_running():
            assert self.process.poll() is None, self.log
            return condition()

        return eventually(while_running, seconds)

    @property
    def log(self):
        return os.pread(self._log.fileno(), 2**26, 0).decode()

    @property
    def ready(self):
        return self.http.get("/readyz").status_code == 200

    @property
    def engines(self):
        return psutil.Process(self.process.pid).children()

    @property
    def engine(self):
        [child] = self.engines
        return child

    @property
    def memory(self):
        """Resident bytes, of the front and its engines."""
        return sum(one.memory_info().rss for one in [psutil.Process(self.process.pid), *self.engines])

    def connect(self, sent=b""):
        caller = socket.create_connection(("127.0.0.1", self.http.base_url.port), timeout=30)
        caller.sendall(sent)
        return caller

    def call_and_hold(self, **fields):
        """An open connection on which a request has been sent."""
        body = json.dumps(fields).encode()
        return self.connect(head(len(body)) + body)

    def post(self, model, **fields):
        return self.http.post("/v1/sample", json={"model": model, **fields})

    def sample(self, model, **fields):
        response = self.post(model, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def model(self, name):
        return next(entry for entry in self.http.get("/v1/models").json()["data"] if entry["id"] == name)

    def series(self):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        matching = (
            s for s in self.series() if s.name == f"fewstep_{name}" and labels.items() <= s.labels.items()
        )
        return sum(sample.value for sample in matching)
