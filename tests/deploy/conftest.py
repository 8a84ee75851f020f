import json
import re
import shlex
from typing import NamedTuple

import pytest

from serving import ROOT


class Stage(NamedTuple):
    """What follows one FROM of the Dockerfile."""

    text: str

    def all(self, instruction):
        return re.findall(rf"^{instruction} +(.*)", self.text, re.MULTILINE)

    def command(self, instruction):
        [line] = self.all(instruction)
        return json.loads(line[line.index("[") :])

    @property
    def environment(self):
        return dict(pair.split("=", 1) for line in self.all("ENV") for pair in shlex.split(line))


@pytest.fixture(scope="session")
def stages():
    """The Dockerfile's stages by name, and its last as `image`."""
    parts = re.split(r"^(?=FROM )", (ROOT / "Dockerfile").read_text().replace("\\\n", ""), flags=re.MULTILINE)
    found = [Stage(part) for part in parts[1:]]
    return {stage.all("FROM")[0].partition(" AS ")[2] or "image": stage for stage in found}
