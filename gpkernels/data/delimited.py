"""Splitting a table into cells, however it was delimited."""

import csv
from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import chain

from ..errors import InputError
from .outputs import PathLike
from .text import read_text
from .workbooks import is_workbook

_DELIMITERS = ("\t", ";", ",", " ")  # a space stands for any run of spaces and tabs
_SAMPLED_LINES = 200


@dataclass
class Rows:
    delimiter: str
    cells: list[list[str]]  # without blank rows, or empty cells at the end of a row
    widths: list[int]  # counting those empty cells
    lines: list[int]


def _cells(line: str, following: Iterator[str], delimiter: str) -> list[str]:
    """A quoted cell may go on into the `following` lines, as a spreadsheet's notes and wrapped headings do."""
    if '"' not in line:
        return line.split() if delimiter == " " else list(map(str.strip, line.split(delimiter)))
    record = chain([line], following)
    if delimiter == " ":
        record = chain(text.replace("\t", " ").strip() for text in record)
    # Unless it is strict, the reader lets a stray quote swallow the rows below.
    strict = line.count('"') % 2 == 1
    reader = csv.reader((f"{text}\n" for text in record), delimiter=delimiter, skipinitialspace=True, strict=strict)
    return [cell.replace("\n", " ").replace("\t", " ").strip() for cell in next(reader)]


def _split(path: PathLike, lines: list[tuple[int, str]], delimiter: str, limit: int | None = None) -> Rows:
    rows, unread = Rows(delimiter, [], [], []), iter(lines)
    following = (line for _, line in unread)
    for number, line in unread:
        try:
            cells = _cells(line, following, delimiter)
        except csv.Error:
            raise InputError(f"{path}, line {number}: a quote is not closed. Close it, or remove it.") from None
        width = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.cells.append(cells)
            rows.widths.append(width)
            rows.lines.append(number)
        if len(rows.cells) == limit:
            break
    return rows


def readings(path: PathLike, sample_ids: Set[str] = frozenset()) -> Iterator[Rows]:
    """The file split by each plausible delimiter, the one that gives the most regular table first.

    If a whole line is one of `sample_ids`, the file is a plain list, whose spaces separate nothing.
    """
    text, single_cells = read_text(path, sample_ids), {iid for iid in sample_ids if " " in iid}
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip(" \t,;")]
    if not lines:
        raise InputError(f"{path} is empty.")
    if is_workbook(path):
        yield _split(path, lines, "\t")
        return
    if single_cells and any(line.strip(" ") in single_cells for _, line in lines):
        yield _split(path, lines, "\t")

    def regularity(delimiter: str) -> float:
        try:
            widths = _split(path, lines, delimiter, _SAMPLED_LINES).widths or [0]
        except InputError:
            widths = [line.count(delimiter) + 1 for _, line in lines[:_SAMPLED_LINES]]
        width, count = Counter(widths).most_common(1)[0]
        # A title or a few short rows must not hand the table to spaces, which also occur within cells.
        return 0 if width < 2 else min(count / len(widths) + (0 if delimiter == " " else 0.4), 1)

    scores = {delimiter: regularity(delimiter) for delimiter in _DELIMITERS}
    best, *others = (d for d in sorted(scores, key=lambda d: -scores[d]) if scores[d] or d == " ")
    unclosed = None
    for delimiter in (best, *others):
        try:
            yield _split(path, lines, delimiter)
        except InputError as error:
            unclosed = error if delimiter == best else unclosed
    if unclosed:
        raise unclosed
