"""Fixtures for every test directory."""

import pytest
import torch

import tiny

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    """Every model of `tiny.SPECS`, with random weights, in one folder."""
    folder = tmp_path_factory.mktemp("models")
    return {name: tiny.write(folder / f"{name}.safetensors", spec) for name, spec in tiny.SPECS.items()}


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")
