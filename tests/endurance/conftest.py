import json
from dataclasses import asdict

import pytest
import torch
from safetensors.torch import save_file

from fewstep_models.spec import Spec
from serving import ROOT, register_network


@pytest.fixture
def write_faulty(tmp_path, monkeypatch):
    """Writes a checkpoint of a network in faulty.py, which servers started from now on can load."""
    register_network(tmp_path / "site", "faulty", "faulty:Faulty")
    register_network(tmp_path / "site", "overflowing", "faulty:OverflowingOnce")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}:{ROOT / 'tests'}")

    def write(path, network="faulty", **settings):
        spec = Spec("fm", network, (2,), settings, conditions={"fault": (1,)})
        document = json.dumps({"format_version": 1, **asdict(spec)})
        save_file({"module.scale": torch.ones(1)}, path, {"fewstep": document})
        return path

    return write
