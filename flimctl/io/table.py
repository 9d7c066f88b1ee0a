"""Finding the table of numbers in a text file, whatever its separators."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, filterfalse

import numpy as np
from numpy.typing import NDArray

from flimctl.errors import InputError
from flimctl.model.delay import MAX_DELAYS

_MAX_LINES = 2 * MAX_DELAYS
_MAX_LINE_CHARACTERS = 1 << 17
_SEPARATORS = "\t;,| "
_NUMBER = re.compile(
    r"[+\-−]?(?:\d{1,3}(?:[.,'\u2019 \xa0\u202f]\d{3})+|\d+|(?=[.,]\d))(?:[.,]\d+|\.)?(?:[eE][+-]?\d+)?"
)
_MAYBE_GROUPED = re.compile(r"[+\-−]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = re.compile(r"|[-?]|[+-]?(?:nan|inf(?:inity)?)|n/?a|null|#N/A|#[A-Z/0]+[!?]", re.I)
_COMMENTS = ("#", "%", "//")


@dataclass(frozen=True)
class Table:
    """The text above a table, the name of each column or "", and the numbers by row and column."""

    header: str
    names: list[str]
    values: NDArray[np.float64]


def find_table(text: str, decimal: str | None = None) -> Table:
    """Return the table in `text`. Titles, comments, empty rows, a footer and columns of words are skipped."""
    lines = text.splitlines()
    if len(lines) > _MAX_LINES:
        raise InputError(f"It has {len(lines):,} lines, over the limit of {_MAX_LINES:,}. Sum adjacent bins.")
    if (longest := max(map(len, lines), default=0)) > _MAX_LINE_CHARACTERS:
        raise InputError(
            f"It has a line of {longest:,} characters, over the limit of {_MAX_LINE_CHARACTERS:,}. "
            "Keep each decay in a column, and fewer in one file."
        )
    numbered = [line for line in lines if re.match(r"""[\s"',;|]*[+\-−]?[.,]?\d""", line)] or lines
    sample = numbered[len(numbered) // 2 :][:50]
    separator = max(_SEPARATORS, key=lambda separator: sum(_fit(_cells(line, separator)) for line in sample))
    rows = [_cells(line, separator) for line in lines]
    patterns = [_number_columns(row) for row in rows]
    columns, found = next(iter(Counter(filter(None, patterns)).most_common(1)), ((), 0))
    if found < 3:
        raise InputError(
            "It holds no table of numbers. If it is not UTF-8, give encoding=, such as 'utf-16'."
        )
    filled = [at for at, row in enumerate(rows) if any(row)]
    # A header may hold a lone number, but not three rows of them.
    first = next(
        (
            at
            for index, at in enumerate(filled)
            if [patterns[row] for row in filled[index : index + 3]] == [columns] * 3
        ),
        patterns.index(columns),
    )
    body = [at for at in filled if at >= first and patterns[at] == columns]
    above = [at for at in filled if at < first]
    for at in filled:
        inside = first < at < body[-1] and not lines[at].lstrip().startswith(_COMMENTS)
        near = at > first or at in above[-1:]
        if patterns[at] != columns and (inside or (near and _is_damaged(rows[at], columns))):
            raise InputError(
                f"Line {at + 1}, {lines[at].strip()!r:.60}, is not a row of {len(columns)} numbers like the "
                "others. Correct it, and keep one table in each file."
            )
    cells = [[rows[at][column] for column in columns] for at in body]
    names = _names([lines[at] for at in above[-2:]], separator, len(rows[first]))
    return Table("\n".join(lines[:first]), [names[at] for at in columns], _numbers(cells, body, decimal))


def _number_columns(row: list[str]) -> tuple[int, ...]:
    return tuple([at for at, cell in enumerate(row) if cell.isdecimal() or _NUMBER.fullmatch(cell)])


def _is_damaged(row: list[str], columns: tuple[int, ...]) -> bool:
    """Tell a row with a bad cell from a title, a comment or a footer, which have words in its place."""
    cells = [row[at] if at < len(row) else "" for at in columns]
    first, *rest = cells
    missing = _MISSING.fullmatch(first)
    if not rest:
        return bool(first and missing)
    return bool(
        _NUMBER.fullmatch(first) or (_NUMBER.fullmatch(rest[-1]) and (missing or re.search(r"\d", first)))
    )


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip().replace("\t", " ")
    return list(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])))


def _fit(cells: list[str]) -> int:
    return sum(1 if _NUMBER.fullmatch(cell) else -1 for cell in cells if cell)


def _names(lines: list[str], separator: str, width: int) -> list[str]:
    """Return the names above the columns. A row of units under the names is joined to them."""
    names = [""] * width
    for line in reversed(lines):
        line = line.lstrip("#%/ ")
        # Between spaces, the unit in "Time (ns)" is no column of its own.
        cells = _cells(re.sub(r"(?<!\s)\s+(?=[(\[])", "", line) if separator == " " else line, separator)
        if any(cells[width:]) or len(cells) < min(width, 2) or any(map(_NUMBER.fullmatch, cells)):
            break
        units = any(names)
        names = [f"{cell} {name}".strip() for cell, name in zip(cells + [""] * width, names, strict=False)]
        if units or not any(re.fullmatch(r"[(\[]?[pnuµμm]?s[)\]]?", name) for name in names):
            break
    return names


def _numbers(cells: list[list[str]], body: list[int], decimal: str | None) -> NDArray[np.float64]:
    decimal = decimal or _decimal_mark(cells)
    other = "," if decimal == "." else "."
    plain = str.maketrans({decimal: ".", "−": "-"} | dict.fromkeys(f"{other}'\u2019 \xa0\u202f"))
    grouped = re.compile(rf"[+\-−]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+(?:[{decimal}]\d+)?")
    text = "\n".join(map("\t".join, cells))
    # Only cells with two marks, or with the other one, can be wrong.
    for found in re.finditer(
        rf"(?<![^\t\n])[^\t\n.,]*+(?:[{other}]|[{decimal}][^\t\n.,]*+[.,])[^\t\n]*", text
    ):
        if not grouped.fullmatch(found[0]):
            raise InputError(
                f"Line {body[text.count('\n', 0, found.start())] + 1} has {found[0]!r}, but the decimal mark "
                f"is {decimal!r}. Use only one mark."
            )
    values = np.array(text.translate(plain).split(), np.float64).reshape(len(cells), -1)
    if not np.isfinite(values).all():
        raise InputError(
            f"Line {body[np.isinf(values).any(1).argmax()] + 1} holds an endless number. Correct it."
        )
    return values


def _decimal_mark(cells: list[list[str]]) -> str:
    """Tell a decimal mark from one that groups thousands, by the numbers that have only one reading."""
    votes: Counter[str] = Counter()
    doubtful = []
    for cell in filterfalse(str.isdecimal, chain.from_iterable(cells)):
        if _MAYBE_GROUPED.fullmatch(cell):
            doubtful.append(cell)
        elif marks := re.findall("[.,]", cell):
            votes[marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")] += 1
    if votes or not doubtful:
        return max(".,", key=votes.__getitem__)
    # Counts below a thousand have no mark, while numbers with three fixed decimals always have one.
    if any(
        0 < sum(cell.isdigit() for cell in column) < len(column) - 4 for column in zip(*cells, strict=True)
    ):
        return ".,".replace(doubtful[0][-4], "")
    raise InputError(
        f"{doubtful[0]!r} may be a fraction or over a thousand. Give decimal='.' or decimal=','."
    )
