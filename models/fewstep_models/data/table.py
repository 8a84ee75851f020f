"""A table of points: a column for each coordinate, and perhaps one of classes."""

import csv
import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fewstep_models.data import numerals
from fewstep_models.data.base import Data, DataError
from fewstep_models.data.numerals import is_number
from fewstep_models.files import read_text

DELIMITERS = ",;\t| "
SAMPLE_ROWS = 200  # that decide the delimiter, and which columns hold numbers
LABEL_HEADERS = {"label", "labels", "class", "category", "cluster"}
MISSING = {"nan", "n/a", "#n/a", "null", "inf", "-inf"}
SYMBOLS = "$€£¥%°() "  # around a number, they must not turn its column into classes
INDEX_HEADERS = {"", "unnamed: 0", "id", "index", "#"}


class Row(NamedTuple):
    line: int
    cells: list[str]


def read(path: Path) -> Data:
    rows = _split(read_text(path))
    tail = [row.cells for row in rows[-SAMPLE_ROWS:]]
    width = Counter(len(cells) for cells in tail if any(map(is_number, cells))).most_common(1)[0][0]
    full = [cells for cells in tail if len(cells) == width and any(map(is_number, cells))]
    numeric = [i for i in range(width) if 2 * sum(is_number(cells[i]) for cells in full) >= len(full)]
    header, body = _behead(rows, width, numeric)
    for line, cells in body:
        if len(cells) != width:
            raise DataError(f"line {line} has {len(cells)} values, where the others have {width}")

    names = [header[i] if i < len(header) and header[i] else f"column {i + 1}" for i in range(width)]
    columns = {i: [row.cells[i] for row in body] for i in range(width)}
    unused = [i for i in columns if not any(columns[i]) or (header and _is_index(header[i], columns[i]))]
    named = [i for i in columns if names[i].casefold() in LABEL_HEADERS and i not in unused]
    texts = [i for i in columns if i not in numeric + unused]
    if named:  # other text is then only remarks, unless it is numbers in disguise
        unused += [
            i for i in texts if i not in named and not any(is_number(c.strip(SYMBOLS)) for c in columns[i])
        ]
        texts = [i for i in texts if i not in unused]
    labels = named or texts
    if len({*labels, *texts}) > 1:
        several = ", ".join(names[i] for i in sorted({*labels, *texts}))
        raise DataError(
            f"one column may hold classes, but these hold classes or text: {several}; remove the others"
        )
    coordinates = [i for i in numeric if i not in labels + unused]
    if not coordinates:
        raise DataError("it has no column of numbers")
    try:
        points = numerals.parse([row.cells[i] for row in body for i in coordinates])
    except numerals.UnreadableError as error:
        row, column = body[error.index // len(coordinates)], coordinates[error.index % len(coordinates)]
        raise DataError(f"line {row.line}, {names[column]}: {row.cells[column][:40]!r} {error}") from None

    data = Data(points.reshape(len(body), -1)).noting("columns left out", (names[i] for i in unused))
    for i in labels:
        if "" in columns[i]:
            raise DataError(f"line {body[columns[i].index('')].line} has no class in {names[i]}")
        if not named and (odd := next((cell for cell in columns[i] if is_number(cell.strip(SYMBOLS))), None)):
            raise DataError(
                f"{names[i]} holds values such as {odd[:40]!r}; make them plain numbers, or head it `label`"
            )
        if not named and len(body) > 20 and len(set(columns[i])) > len(body) / 2:
            raise DataError(
                f"{names[i]} holds text, too varied to be classes, such as {columns[i][0][:40]!r}; remove it"
            )
        data = data.labelled(columns[i])
    return data


def _split(text: str) -> list[Row]:
    """The rows that hold anything, by the delimiter that makes the most sense of them."""

    def sense(delimiter: str) -> tuple[float, int]:
        cells = [cell for row in _rows(sample, delimiter) for cell in row.cells if cell]
        numbers = sum(map(is_number, cells))
        return numbers**2 / max(1, len(cells)), numbers

    sample = "\n".join(text.splitlines()[-SAMPLE_ROWS:])
    delimiter = max(DELIMITERS, key=sense)
    if not sense(delimiter)[1]:
        raise DataError("it holds no rows of numbers")
    return _rows(text, delimiter)


def _rows(text: str, delimiter: str) -> list[Row]:
    lines = (line.strip() if delimiter == " " else line for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise DataError(f"line {reader.line_num} cannot be read: {error}") from None
    rows = [row for row in rows if any(row.cells)]
    if rows and rows[0].cells[0][:2].strip() == "#" and not any(map(is_number, rows[0].cells)):
        first, *others = rows[0].cells  # NumPy writes its header as a comment
        is_named = first != "#" or delimiter == " "
        rows[0] = Row(
            rows[0].line, [*filter(None, [first[1:].strip()]), *others] if is_named else rows[0].cells
        )
    return [row for row in rows if row.cells and not row.cells[0].startswith(("# ", "#\t"))]


def _behead(rows: list[Row], width: int, numeric: list[int]) -> tuple[list[str], list[Row]]:
    """The header, or none; and the rows of data, without the titles above them or the header's repeats."""

    def numbers(row: Row) -> list[bool]:
        return [is_number(cell) or cell.casefold() in MISSING for cell in _at(row.cells, numeric)]

    # Data begins with the first whole row. It takes in damaged rows just above, so that they are reported.
    start = next((i for i, row in enumerate(rows) if sum(numbers(row)) == len(numeric)), len(rows))
    while start and any(numbers(rows[start - 1])):
        start -= 1
    counted = [str(i) for i in range(width)]
    has_fractions = any(set(".,") & set(cell) for row in rows[-SAMPLE_ROWS:] for cell in row.cells)
    if width > 1 and has_fractions and rows[start].cells in (counted, ["", *counted[:-1]]):
        start += 1  # pandas numbers the columns that have no names
    header = next((row.cells for row in reversed(rows[:start]) if width - 1 <= len(row.cells) <= width), [])
    body = [row for row in rows[start:] if row.cells != header]
    if header and len(header) < width and _is_index("", [row.cells[0] for row in body]):
        header = ["", *header]  # R gives its row numbers no heading
    return (header + [""] * (width - len(header)) if header else []), body


def _is_index(header: str, cells: list[str]) -> bool:
    """Row numbers, as pandas, R and databases write them."""
    return (
        header.casefold() in INDEX_HEADERS
        and all(map(str.isdecimal, cells))
        and len(set(cells)) == len(cells)
    )


def _at(cells: list[str], columns: list[int]) -> list[str]:
    return [cells[i] for i in columns if i < len(cells)]
