"""Options that several commands share, and the client that `--url` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fewstep_models.errors import FewstepError

if TYPE_CHECKING:
    from fewstep_client import Client

DEFAULT_URL = "http://127.0.0.1:8000"

Url = Annotated[str, typer.Option(envvar="FEWSTEP_URL", help="The server's address.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for machines.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the output if it exists.")]
Conditions = Annotated[
    list[str] | None, typer.Option(metavar="NAME=FILE", help="A condition, from a .npy file.")
]
Report = Annotated[
    Path | None, typer.Option("--report", "--output", "-o", help="Also write this .html page.")
]


@contextmanager
def connect(url: str) -> Iterator["Client"]:
    import fewstep_client

    try:
        with fewstep_client.Client(url) as client:
            yield client
    except fewstep_client.FewstepError as error:
        raise FewstepError(str(error)) from None
