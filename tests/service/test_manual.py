"""The manual's examples run, and its links lead somewhere."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

from fewstep.cli import app
from reference import assert_close
from serving import ROOT, blocks

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md"))]
# A command with this needs a user's data, so it is only parsed.
USERS_OWN = "photos/"
BRIEF = {"load": "--seconds 0.3 --warmup 0", "compare": "-n 20 --subset 4"}


def commands(page, start):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True) for line in lines if re.match(start, line)]


@pytest.fixture
def run(server, tmp_path):
    """Runs a command of the manual in an empty folder, against the server, and returns what it printed."""
    environment = {"FEWSTEP_URL": server.url, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def run(words):
        words = [word.replace("localhost:8000", server.url) for word in words]
        words += ["--fail"] if words[0] == "curl" else BRIEF.get(words[1], "").split()
        done = subprocess.run(
            words, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert done.returncode in ((0, 3) if "--p99" in words else (0,)), done.stderr  # 3 is a slow machine
        return done.stdout

    return run


def test_the_readmes_first_command_makes_its_picture(run, tmp_path):
    run(commands("README.md", "fewstep")[0])
    made, shown = (np.asarray(Image.open(f / "fashion.png"), int) for f in (tmp_path, ROOT / "docs/images"))
    assert abs(made - shown).max() <= 1


def test_the_api_page_shows_the_true_reply(run):
    shown, reply = (
        json.loads(blocks("docs/api.md", "json")[0]),
        json.loads(run(*commands("docs/api.md", "curl"))),
    )
    assert_close(shown.pop("samples"), reply.pop("samples"))
    assert shown.pop("timing").keys() == reply.pop("timing").keys()
    assert shown == reply


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "Client(" in str(blocks(page, "python")) or "api." in page]
)
def test_the_python_examples_run(server, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = blocks(page, "python")
    assert examples
    for code in examples:
        exec(code.replace("http://127.0.0.1:8000", server.url), {})


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    ["README.md", *(f"docs/{name}.md" for name in ("clients", "comparing", "load-testing", "scaling"))],
)
def test_the_commands_that_call_a_server_run(run, page, tmp_path):
    (tmp_path / "traffic.toml").write_text(*blocks("docs/load-testing.md", "toml"))
    calls = commands(page, "curl|fewstep (sample|compare|load|models)")
    assert calls
    for words in calls:
        assert USERS_OWN in words or run(words)


def test_every_command_has_the_flags_that_it_is_given():
    known = typer.main.get_command(app).commands
    lines = [words for page in PAGES for words in commands(page, "fewstep ")]
    assert len(lines) > 20
    for _, name, *arguments in lines:
        known[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    for file, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((.+?)\)", (ROOT / page).read_text())
    ):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert "://" in file or target.exists(), file
        if anchor and "://" not in file:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
