"""Numbers as spreadsheets write them."""

import re
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

TIDY = str.maketrans({"−": "-", "–": "-", "\xa0": " ", "\u202f": " ", "’": "'"})


def _style(point: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+"
    return re.compile(rf"[-+]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?")


STYLES = {".": _style(".", ","), ",": _style(",", ".")}  # by their decimal marks


class UnreadableError(ValueError):
    def __init__(self, index: int, fault: str) -> None:
        super().__init__(fault)
        self.index = index


def is_number(cell: str) -> bool:
    return any(style.fullmatch(cell.translate(TIDY)) for style in STYLES.values())


def parse(cells: list[str]) -> NDArray[np.float64]:
    """All of a file's numbers at once, as one of them can settle what a comma means in the others."""
    with suppress(ValueError):
        if np.isfinite(plain := np.array(cells, np.float64)).all():
            return plain
    cells = [cell.translate(TIDY) for cell in cells]
    misfits = {
        mark: [i for i, cell in enumerate(cells) if not style.fullmatch(cell)]
        for mark, style in STYLES.items()
    }
    mark = min(misfits, key=lambda mark: len(misfits[mark]))
    for index in misfits[mark][:1]:
        mixed = is_number(cells[index])
        raise UnreadableError(index, "has another decimal mark than the rest" if mixed else "is not a number")
    if not any(misfits.values()):
        for index in [index for index, cell in enumerate(cells) if "," in cell][:1]:
            raise UnreadableError(
                index, "may have a decimal comma or a thousands mark; save the numbers plainly"
            )
    plain_style = str.maketrans(mark, ".", " '" + ".,".replace(mark, ""))
    return np.array([cell.translate(plain_style) for cell in cells], np.float64)
