"""Plain replicas behind nginx, configured as the manual has it."""

import signal
import subprocess
from contextlib import ExitStack, suppress

import httpx
import pytest

from serving import KEY, Server, blocks, eventually, free_port
from traffic import MODEL, checked_traffic


@pytest.mark.slow
def test_no_request_is_lost_with_a_replica(single, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSTEP_API_KEY", KEY)
    address, [site] = f"127.0.0.1:{free_port()}", blocks("docs/scaling.md", "nginx")
    with ExitStack() as stack:
        replicas = [stack.enter_context(Server(MODEL, "--no-compile", api_key=KEY)) for _ in range(2)]
        for shown, replica in zip(["10.0.0.1:8000", "10.0.0.2:8000"], replicas, strict=True):
            assert shown in site
            site = site.replace(shown, replica.url.removeprefix("http://"))
        assert "listen 8000" in site
        site = site.replace("listen 8000", f"listen {address}")
        scratch = " ".join(
            f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        top = "daemon off; master_process off; pid pid; events {}"
        (tmp_path / "nginx.conf").write_text(f"{top} http {{ access_log off; {scratch} {site} }}")
        command = ["/usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)

        def is_ready():
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{address}/readyz", trust_env=False).is_success

        eventually(is_ready)
        with checked_traffic(address, single) as ended:
            ended.await_more(100)
            assert all(replica.metric("samples_total") for replica in replicas)
            replicas[0].stop(signal.SIGKILL)
            ended.await_more(100)
