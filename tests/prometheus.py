"""A real Prometheus, on a free loopback port."""

import math
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import yaml

from serving import KEY, ROOT, eventually, free_port

CONFIG = ROOT / "deploy/prometheus/prometheus.yml"


class Prometheus:
    def __init__(self, url, targets=({},), config=CONFIG):
        """Runs `config`, but scrapes `url` each second: once for each set of labels in `targets`."""
        self._config = settings = yaml.safe_load(config.read_text())
        self._targets = len(targets)
        settings["rule_files"] = [str(config.parent / file) for file in settings.get("rule_files", [])]
        [job] = settings["scrape_configs"]
        job.pop("kubernetes_sd_configs", None)
        job["static_configs"] = [{"targets": [url.removeprefix("http://")], "labels": one} for one in targets]
        job["scrape_interval"] = "1s"
        job["authorization"]["credentials_file"] = "key"

    def __enter__(self):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "key").write_text(KEY)
            (folder / "config").write_text(yaml.safe_dump(self._config))
            address = f"127.0.0.1:{free_port()}"
            flags = ["--config.file=config", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
            self._process = stack.enter_context(subprocess.Popen(["prometheus", *flags], cwd=folder))
            stack.callback(self._process.terminate)
            self._http = stack.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False))
            eventually(self._scraping, 60)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _scraping(self):
        assert self._process.poll() is None, "Prometheus has exited"
        with suppress(httpx.TransportError):
            return self._http.get("/-/ready").is_success and self.query(f"sum(up) == {self._targets}")

    def get(self, path, **parameters):
        response = self._http.get(f"/api/v1/{path}", params=parameters)
        assert response.is_success, response.text
        return response.json()["data"]

    def query(self, expression):
        """The labels and the value of each series that has a finite one."""
        rows = self.get("query", query=expression)["result"]
        return [(row["metric"], value) for row in rows if math.isfinite(value := float(row["value"][1]))]
