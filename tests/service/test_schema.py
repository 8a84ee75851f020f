"""schemathesis, on the server's own OpenAPI document."""

import json
import re
import subprocess
import sys

from crowd import forms
from serving import KEY

CONFORMANCE = "status_code_conformance,content_type_conformance,response_schema_conformance"


def fuzz(folder, *args):
    command = [sys.executable, "-m", "schemathesis.cli", "run", *map(str, args), "--seed", "0", "--no-color"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    print(result.stdout.partition("Test cases:")[2].strip().partition("\n")[0])


@forms("phases, examples", ("fuzzing", 10), ("examples,coverage,fuzzing", 500))
def test_no_reply_is_a_5xx_or_outside_the_schema(guarded, tmp_path, phases, examples):
    """But for the 504 that is the right answer to a timeout of no time."""
    allowed = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "504"]\n'
    (tmp_path / "schemathesis.toml").write_text(allowed)
    options = ["--phases", phases, "--max-examples", examples, "-H", f"Authorization: Bearer {KEY}"]
    checks = f"not_a_server_error,ignored_auth,{CONFORMANCE}"
    fuzz(tmp_path, f"{guarded.url}/openapi.json", *options, "--checks", checks, "--request-timeout", 120)
    for line in map(json.loads, guarded.log.splitlines()):
        if line.get("status", 0) >= 500 and line["method"] == "POST":
            assert float(re.search(r"in (\S+) s;", line["message"])[1]) < 1e-9


@forms("examples", (30,), (1000,))
def test_nor_when_the_requests_name_real_models(server, tmp_path, examples):
    """Random names stop at a 404. Real ones can get the 504 and the 500 that they ask for, but no other."""
    document = server.http.get("/openapi.json").json()
    body = document["paths"]["/v1/sample"]["post"]["requestBody"]["content"]["application/json"]
    fields = body["schema"]["properties"]
    fields["model"]["enum"] = ["fm", "shortcut", "meanflow", "consistency", "image"]
    for name in ("steps", "n"):
        fields[name]["anyOf"][0] |= {"minimum": 1, "maximum": 64}
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    before, sampled = len(server.log), server.metric("requests_total", code="200")
    options = [
        "--include-path",
        "/v1/sample",
        "--phases",
        "fuzzing",
        "--mode",
        "positive",
        "--checks",
        CONFORMANCE,
    ]
    fuzz(tmp_path, "openapi.json", "--url", server.url, "--max-examples", examples, *options)
    assert server.metric("requests_total", code="200") > sampled
    for line in server.log[before:].splitlines():
        assert "were not ready in" in line or "overflowed" in line
