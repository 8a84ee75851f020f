import itertools

import pytest
import torch

from fewstep_models.importers import Flags, convert


@pytest.fixture
def imported(tmp_path):
    """Imports a path, or else anything that `torch.save` takes."""
    numbers = itertools.count()

    def run(source, **flags):
        if isinstance(source, dict):
            torch.save(source, source := tmp_path / "research.pt")
        return convert(source, tmp_path / f"{next(numbers)}.safetensors", Flags(**flags))

    return run
