"""The OpenAPI page and its examples; and that the manual has every field."""

import re

import pytest

from fewstep.api.images import ImagesRequest
from fewstep.sampling.request import SampleRequest
from fewstep.settings import Settings
from serving import ROOT


@pytest.mark.parametrize(("path", "least"), [("/v1/sample", 13), ("/v1/images/generations", 5)])
def test_every_openapi_example_runs(server, path, least):
    operation = server.http.get("/openapi.json").json()["paths"][path]["post"]
    examples = operation["requestBody"]["content"]["application/json"]["examples"]
    assert len(examples) >= least
    for example in examples.values():
        assert server.http.post(path, json=example["value"]).status_code == 200


def test_the_docs_page_needs_no_outside_host(server):
    page = server.http.get("/docs").text
    links = re.findall(r'(?:src|href)="(.+?)"', page)
    assert links
    assert all(link.startswith("/") and server.http.get(link).status_code == 200 for link in links)


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_a_reply_with_no_body_arrives(server, connection):
    assert (
        server.http.head("/openapi.json", headers={"connection": connection}, timeout=10).status_code == 200
    )
    assert server.ready


@pytest.mark.parametrize(
    ("page", "fields"),
    [
        ("api", SampleRequest.model_fields),
        ("api", ImagesRequest.model_fields),
        ("serving", Settings.model_fields),
    ],
)
def test_every_field_is_documented(page, fields):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in fields if f"`{name}`" not in text] == []
