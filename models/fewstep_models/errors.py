"""Faults in what a user gave us. Their messages are written to be shown as they are."""


class FewstepError(Exception):
    """A fault that one line explains."""


class CheckpointError(FewstepError):
    """A file, or a description of a model, that cannot be used."""


class InvalidRequestError(FewstepError):
    """A sampling parameter that the model does not take."""

    def __init__(self, param: str | None, message: str) -> None:
        super().__init__(message)
        self.param = param


def missing_extra(purpose: str, extra: str) -> FewstepError:
    remedy = f"`pip install '.[{extra}]'`"
    if extra != "ray":
        remedy = f"`make setup`, or in an environment of your own {remedy}"
    return FewstepError(f"{purpose} needs the {extra} extra; in fewstep's directory, run {remedy}")


def first_line(error: BaseException) -> str:
    """The gist of another library's message."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
