"""Programs on fake CUDA tensors: CUDA's autocast rules apply, and a tensor left on the CPU is an error."""

from dataclasses import replace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import tiny
from fewstep_models.step import Step
from fewstep_models.vae import Decode

CUDA = torch.device("cuda", 0)
UNITS = {"condition_mean": [1, 2], "condition_deviation": [3, 4]}
SPECS = {
    "dit": replace(tiny.SPECS["latent"], settings=tiny.DIT | UNITS),
    "unet": replace(tiny.UNET, settings=tiny.UNET.settings | {"fir": True}),
    "mlp": tiny.SPECS["consistency"],
}


@pytest.mark.parametrize("name", [*SPECS, "vae"])
def test_the_probe_stays_on_the_device_and_computes_in_float16(name, tmp_path, monkeypatch):
    if name == "vae":
        program = Decode(tiny.write_vae(tmp_path), (4, 4, 4), "float16")
    else:
        program = Step(tiny.write(tmp_path / "model.safetensors", SPECS[name]), "float16")
    dtypes = set()
    with torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True), monkeypatch.context() as patch:
        # Only once the mode is active, since it replaces the device guard if there is no GPU.
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(torch.cuda, "_lazy_init", lambda: None)
        for module in program.modules():
            for tensors in (module._parameters, module._buffers):
                tensors |= {
                    key: torch.empty(tensor.shape, dtype=tensor.dtype, device=CUDA)
                    for key, tensor in tensors.items()
                    if tensor is not None
                }
            if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
                module.register_forward_hook(lambda _module, _inputs, output: dtypes.add(output.dtype))
        samples = program.run_probe(CUDA)
    assert (samples.device, samples.dtype, samples.shape[1:]) == (CUDA, torch.float32, program.output_shape)
    assert torch.float16 in dtypes
