"""What can be read off the Dockerfile. test_install.py runs its commands."""

import re
import subprocess
import sys
from pathlib import Path

from serving import ROOT


def test_hadolint_has_no_remark():
    subprocess.run([Path(sys.executable).with_name("hadolint"), ROOT / "Dockerfile"], check=True)


def test_the_toolkit_is_the_one_that_torch_was_built_with(stages):
    [image] = stages["cuda"].all("FROM")
    major, minor, patch = re.match(r"nvidia/cuda:(\d+)\.(\d+)\.(\d+)-devel-", image).groups()
    assert stages["cuda"].environment["TORCH_INDEX"].endswith(f"/cu{major}{minor}")
    assert f"\ncuda-toolkit=={major}.{minor}.{patch}\n" in (ROOT / "constraints.txt").read_text()


def test_both_images_have_the_version_in_python_version(stages):
    assert (
        stages["cpu"].all("FROM")[0].startswith(f"python:{(ROOT / '.python-version').read_text().strip()}-")
    )
    assert stages["cuda"].all("COPY") == ["--from=cpu /usr/local /usr/local"]


def test_the_user_is_not_root_and_owns_the_volume(stages):
    [user], [volume], [setup] = map(stages["image"].all, ["USER", "VOLUME", "RUN"])
    assert int(user) > 0  # a number, or Kubernetes cannot tell
    assert f"useradd --uid {user} --home-dir {volume} --create-home" in setup


def test_compiled_code_and_downloads_have_folders_in_the_volume(stages):
    image = stages["image"]
    for name in ("FEWSTEP_CACHE", "HF_HOME"):
        assert [str(Path(image.environment[name]).parent)] == image.all("VOLUME")
