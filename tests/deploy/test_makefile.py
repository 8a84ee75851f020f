"""Which interpreter `make` creates .venv with. test_install.py runs `make serve` end to end."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from serving import ROOT

VERSION = "{}.{}".format(*sys.version_info)
INTERPRETER = str(Path(sys.executable).resolve())


@pytest.fixture
def checkout(tmp_path):
    """The Makefile and its script, beside a `bin` that is the whole PATH and has no Python."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / ".python-version").write_text(f"{VERSION}\n")
    (tmp_path / "bin").mkdir()
    for program in ("make", "bash", "cat", "dirname", "grep", "sort"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return tmp_path


def run_command(checkout, *command):
    environment = {"PATH": str(checkout / "bin")}
    return subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def test_the_required_version_is_preferred_to_the_default(checkout):
    (checkout / f"bin/python{VERSION}").symlink_to(INTERPRETER)
    write_script(checkout / "bin/python3", "echo /usr/bin/python3.99")
    assert run_command(checkout, "scripts/find-python").stdout == f"{INTERPRETER}\n"


@pytest.mark.parametrize("name", ["python3", f"python{VERSION}"])
def test_a_newer_version_is_used_without_the_required_one(checkout, name):
    (checkout / ".python-version").write_text("3.9\n")
    (checkout / "bin" / name).symlink_to(INTERPRETER)
    assert run_command(checkout, "scripts/find-python").stdout == f"{INTERPRETER}\n"


def test_a_shim_that_fails_inside_the_checkout_is_still_found(checkout):
    write_script(checkout / "bin/python3", f'[ -e .python-version ] && exit 1; exec "{INTERPRETER}" "$@"')
    assert run_command(checkout, "scripts/find-python").stdout == f"{INTERPRETER}\n"


def test_without_a_recent_python_make_stops_with_one_line_and_keeps_the_venv(checkout):
    (checkout / ".python-version").write_text("3.99\n")
    (checkout / "bin/python3").symlink_to(INTERPRETER)
    write_script(checkout / ".venv/bin/python", "")
    result = run_command(checkout, "make", ".venv/pyvenv.cfg")
    [line] = (result.stdout + result.stderr).splitlines()
    assert "needs Python 3.99 or newer" in line
    assert result.returncode != 0
    assert (checkout / ".venv/bin/python").exists()


@pytest.mark.slow
def test_a_venv_is_recreated_only_if_its_version_differs(checkout):
    (checkout / "bin/python3").symlink_to(INTERPRETER)
    write_script(checkout / ".venv/bin/python", "echo '(3, 11)'")
    for name in ("pyvenv.cfg", "installed"):
        (checkout / ".venv" / name).touch()
    assert run_command(checkout, "make", ".venv/pyvenv.cfg").returncode == 0
    assert not (checkout / ".venv/installed").exists()
    assert VERSION in run_command(checkout, ".venv/bin/python", "--version").stdout

    os.utime(checkout / ".venv/pyvenv.cfg", (0, 0))
    assert run_command(checkout, "make", ".venv/pyvenv.cfg").returncode == 0
    assert (checkout / ".venv/pyvenv.cfg").stat().st_mtime == 0


@pytest.mark.slow
def test_a_venv_without_pip_keeps_its_files_and_gets_pip(checkout):
    (checkout / "bin/python3").symlink_to(INTERPRETER)
    run_command(checkout, "python3", "-m", "venv", "--without-pip", ".venv")
    (checkout / ".venv/package").touch()
    assert run_command(checkout, "make", ".venv/pyvenv.cfg").returncode == 0
    assert (checkout / ".venv/package").exists()
    assert run_command(checkout, ".venv/bin/python", "-m", "pip", "--version").returncode == 0


@pytest.mark.parametrize("path", ["pyproject.toml", "clients/pyproject.toml"])
def test_the_packages_require_the_version_in_python_version(path):
    required = (ROOT / ".python-version").read_text().strip()
    assert tomllib.loads((ROOT / path).read_text())["project"]["requires-python"] == f">={required}"
