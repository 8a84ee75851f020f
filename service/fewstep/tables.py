"""A table of text, which the terminal and a report both show."""

from collections.abc import Mapping
from typing import Any, NamedTuple

Document = Mapping[str, Any]  # a result, as its JSON has it


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
