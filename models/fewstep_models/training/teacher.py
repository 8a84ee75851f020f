"""The teacher."""

import torch

from fewstep_models.checkpoint import Checkpoint
from fewstep_models.errors import FewstepError
from fewstep_models.spec import Spec
from fewstep_models.training.fields import Model, as_model, guided
from fewstep_models.training.options import Options, TrainingPrecision

GUIDE_WEIGHT = 2.0


def check_teachers(options: Options) -> None:
    """Refuses a teacher, guide or starting model that cannot do its job."""
    teacher, init = options.teacher, options.init
    for checkpoint in filter(None, [teacher, options.guide]):
        if checkpoint.spec.rule != "velocity":
            raise FewstepError(
                f"{checkpoint.path} is a {checkpoint.spec.method} model; a teacher must give a velocity, "
                "as fm and reflow models do"
            )
    if init and init.spec.rule != "velocity" and init.spec.method != options.method:
        raise FewstepError(
            f"{init.path} is a {init.spec.method} model; --init takes an fm, reflow or {options.method} model"
        )
    for other in filter(None, [options.guide, init]):
        if teacher and _interface(other.spec) != _interface(teacher.spec):
            raise FewstepError(
                f"{other.path} and {teacher.path} must have the same shape, classes, conditions and decoder"
            )


def load_teacher(
    checkpoint: Checkpoint, options: Options, device: torch.device, precision: TrainingPrecision
) -> Model:
    """The guide acts only on the user's own teacher: later rounds inherit its effect."""
    teacher = as_model(checkpoint.load().to(device), precision)
    if not options.guide or checkpoint is not options.teacher:
        return teacher
    weight = GUIDE_WEIGHT if options.guide_weight is None else options.guide_weight
    return guided(teacher, as_model(options.guide.load().to(device), precision), weight)


def _interface(spec: Spec) -> object:
    return spec.shape, spec.labels, spec.null_label, spec.conditions, spec.decoder
