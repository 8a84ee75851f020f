"""`fewstep train`, from its options to its checkpoints."""

import hashlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from fewstep_models.checkpoint import Checkpoint
from fewstep_models.data import list_files, read
from fewstep_models.device import choose_device, has_bfloat16
from fewstep_models.errors import FewstepError
from fewstep_models.training import student
from fewstep_models.training.material import material
from fewstep_models.training.methods import method_of
from fewstep_models.training.options import Options
from fewstep_models.training.rounds import Progress, Round, Setting
from fewstep_models.training.teacher import check_teachers
from fewstep_models.training.workspace import Workspace

NARROW = 128  # up to this width threads gain nothing, and on a busy machine they wait on each other
MAY_CHANGE = {"output", "force", "learning_rate", "device", "compile"}  # between the parts of one run


class Run:
    """Checks the options, and reads the data. Iterate over `events` to train."""

    def __init__(self, options: Options) -> None:
        method = method_of(options)
        check_teachers(options)
        if options.output.is_dir():
            raise FewstepError(f"{options.output} is a folder; give the name of a file")
        device, parent = choose_device(options.device), options.parent
        self.data = (
            read(options.data, options.size, parent.spec.shape if parent else None) if options.data else None
        )
        self.spec = spec = student.describe(options, self.data)
        if not self.data and spec.conditions:
            raise FewstepError("the teacher takes conditions; give examples of them with --data FILE.npz")
        if options.coupling == "ot" and spec.conditions:
            raise FewstepError("--coupling ot would tie each condition to a part of the noise; leave it out")
        self._material = material(self.data, spec) if self.data else None

        rounds, output = options.rounds or method.rounds, options.output
        self.outputs = [
            *(output.with_stem(f"{output.stem}-round-{number}") for number in range(1, rounds)),
            output,
        ]
        outputs = {f"{number}-done": path for number, path in enumerate(self.outputs, start=1)}
        outputs["1-state"] = options.picture
        workspace = Workspace(output, self._identity(options), outputs, _list_inputs(options), options.force)
        if spec.network == "mlp" and spec.settings["width"] <= NARROW:
            torch.set_num_threads(1)
        is_mixed = len(spec.shape) == 3 and has_bfloat16(device)
        precision = options.precision or ("bfloat16" if is_mixed else "float32")
        self.setting = Setting(options, self._material, rounds, workspace, device, precision)

    def events(self) -> Generator[Progress | Checkpoint]:
        """Progress, and each round's checkpoint. Closing it early keeps the state, for the same command."""
        with closing(self.setting.workspace) as workspace:
            last = None
            for number, path in enumerate(self.outputs, start=1):
                if not (workspace.load(f"{number}-done") and path.exists()):
                    spec = replace(self.spec, **student.steps(self.spec.method, len(self.outputs) - number))
                    yield from Round(self.setting, number, spec, last).run(path)
                    workspace.save(f"{number}-done", True)
                last = Checkpoint.open(path)
                yield last
            workspace.remove()

    def _identity(self, options: Options) -> dict[str, Any]:
        given = {name: value for name, value in vars(options).items() if name not in MAY_CHANGE}
        identity = {
            name: value.revision if isinstance(value, Checkpoint) else value for name, value in given.items()
        }
        if self._material:
            digest = hashlib.sha256(repr((self.spec.labels, self.spec.decoder)).encode())
            for tensor in (self._material.data, self._material.label, *self._material.condition.values()):
                digest.update(tensor.contiguous().numpy().data)
            identity["data"] = f"contents {digest.hexdigest()[:16]}"
        return identity


def _list_inputs(options: Options) -> list[Path]:
    models = [model.path for model in (options.teacher, options.guide, options.init) if model]
    return models + (list_files(options.data) if options.data else [])
