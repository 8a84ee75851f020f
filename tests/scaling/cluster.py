"""A local Ray cluster that serves deploy/ray.yaml, and contacts nothing beyond loopback."""

import json
import os
import signal
import sys

import httpx
import psutil
import yaml

from serving import ROOT, Server, free_port


class Cluster(Server):
    def __init__(self, home, autoscaling, route_prefix="", **settings):
        config = yaml.safe_load((ROOT / "deploy/ray.yaml").read_text())
        config["http_options"]["port"] = free_port()
        [application] = config["applications"]
        application |= {"args": settings, "route_prefix": route_prefix or "/"}
        [deployment] = application["deployments"]
        deployment["autoscaling_config"] |= autoscaling
        deployment["health_check_period_s"] = 1
        self._prefix = route_prefix

        # Ray would otherwise ask cloud metadata addresses, and look its own address up through a public one.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        command = [sys.executable, __file__, json.dumps(config)]
        self._launch(
            command, os.environ | quiet | {"PYTHONPATH": str(ROOT / "tests")}, settings.get("api_key")
        )

    @property
    def ready(self):
        self.http.base_url = self.url + self._prefix
        try:
            return super().ready
        except httpx.TransportError:
            return False

    @property
    def replicas(self):
        """Their processes, which are the parents of the engines."""
        found = set()
        for process in psutil.Process(self.process.pid).children(recursive=True):
            try:
                found |= {process.parent()} if "fewstep.engine" in process.cmdline() else set()
            except psutil.Error:
                continue
        return list(found)

    def answering(self):
        return {one.labels["replica"] for one in self.series()}


def run(config):
    import ray
    from ray import serve
    from ray.serve.schema import ServeDeploySchema

    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    print("http://{host}:{port}".format_map(config["http_options"]), flush=True)
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", num_cpus=3, object_store_memory=2**27)
    try:
        serve.start(http_options=config["http_options"])
        # What `serve deploy` has the dashboard do.
        serve.context._get_global_client().deploy_apps(ServeDeploySchema(**config))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        while True:
            signal.pause()
    finally:
        serve.shutdown()
        ray.shutdown()


if __name__ == "__main__":
    run(json.loads(sys.argv[1]))
