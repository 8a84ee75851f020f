"""The methods: what each needs, what it teaches, and which steps its result takes."""

from functools import partial
from typing import Literal, NamedTuple

from fewstep_models.errors import FewstepError
from fewstep_models.training import targets
from fewstep_models.training.loss import Curriculum
from fewstep_models.training.options import Options
from fewstep_models.training.targets import Teaching


class Method(NamedTuple):
    teacher: Literal["needed", "optional", "none"]
    jumps: tuple[Teaching, ...] = ()  # these take `jump_share` of a batch,
    velocity: Teaching = targets.pair_velocity  # and this the rest
    options: tuple[str, ...] = ("jump_share",)  # those that not every method takes
    reads_r: bool = True
    rounds: int = 1


EMD, LMD = targets.eulerian_distillation, targets.lagrangian_distillation
METHODS = {
    "fm": Method("none", options=("coupling",), reads_r=False),
    "reflow": Method(
        "needed", (targets.first_velocity,), options=("jump_share", "rounds", "pairs"), reads_r=False
    ),
    "shortcut": Method("none", (targets.shortcut,)),
    "meanflow": Method("none", (targets.meanflow,)),
    "progressive": Method("needed", options=("rounds",), reads_r=False, rounds=5),
    "ctm": Method("needed", (targets.trajectory,), targets.teacher_velocity),
    "ayf": Method("needed", (targets.even_eulerian_distillation, LMD), targets.teacher_velocity),
    "ayf-emd": Method("needed", (EMD,), targets.teacher_velocity),
    "ayf-lmd": Method("needed", (LMD,), targets.teacher_velocity),
    "consistency": Method("optional", options=("discrete",), reads_r=False),
}
MAX_HALVINGS = 10


def method_of(options: Options) -> Method:
    """The method that `options` name, if they suit it."""
    name = options.method
    if name not in METHODS:
        raise FewstepError(f"there is no method {name!r}; the choices are {', '.join(METHODS)}")
    method = METHODS[name]
    if method.teacher == "needed" and not options.teacher:
        raise FewstepError(f"{name} learns from another model; name one with --teacher FILE")
    if method.teacher == "none" and options.teacher:
        raise FewstepError(f"{name} takes no teacher; to start from that model's weights, use --init FILE")
    if not options.data and not options.teacher:
        raise FewstepError(f"{name} learns from data; name some with --data")
    if options.guide and not options.teacher:
        raise FewstepError("--guide guides a teacher; name one with --teacher FILE")
    if options.guide_weight is not None and not options.guide:
        raise FewstepError("--guide-weight needs a weaker model; name one with --guide FILE")
    for option in ("coupling", "discrete", "rounds", "jump_share"):
        if getattr(options, option) is not None and option not in method.options:
            takers = ", ".join(other for other, entry in METHODS.items() if option in entry.options)
            raise FewstepError(f"--{option.replace('_', '-')} is for {takers}, not {name}")
    if name == "progressive" and (options.rounds or 0) > MAX_HALVINGS:
        raise FewstepError(f"each round halves the steps, so --rounds can be at most {MAX_HALVINGS}")
    return method


def curriculum(options: Options, finished_rounds: int, rounds_left: int) -> Curriculum:
    if options.method == "progressive":
        return [(1, partial(targets.progressive, 2**rounds_left, finished_rounds > 0))]
    if options.method == "consistency":
        distilled = options.teacher is not None
        discrete = distilled if options.discrete is None else options.discrete
        teach = targets.discrete_consistency if discrete else targets.continuous_consistency
        return [(1, partial(teach, distilled))]
    method = METHODS[options.method]
    # Without a teacher the jumps are built on the student's own velocity, which then needs most of the rows.
    share = (options.jump_share or (0.75 if options.teacher else 0.25)) if method.jumps else 0
    return [*((share / len(method.jumps), teach) for teach in method.jumps), (1 - share, method.velocity)]


def sound_loss(options: Options) -> float:
    """Without a teacher, sCM's target has noise that grows as the map gets sharper, and so does its loss."""
    return 50 if options.method == "consistency" and not (options.teacher or options.discrete) else 1
