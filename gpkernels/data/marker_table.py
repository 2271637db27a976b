"""A plain table with a row per sample and a column per marker."""

import csv
import fileinput
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, require_choice
from ..runtime import log
from .call_coding import CODINGS, CallCoding, as_counts, refuse_relationships
from .genotypes import SAMPLE_DEFAULTS, VARIANT_DEFAULTS, Genotypes, complete
from .orientation import refuse_transposed
from .outputs import PathLike
from .plink import require_unique_samples
from .scratch import block_rows, spill, store
from .tables import MISSING_WORDS
from .text import read_text, reading
from .workbooks import is_workbook

_SAMPLE_COLUMNS = dict(zip(["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"], SAMPLE_DEFAULTS))
_QUOTED = r'"(?:[^"]|"")*"'
_SAMPLED_ROWS = 5
_SPREADSHEET_BYTES = 2**25
_LEAST_STRIP = 256  # markers transposed at once, so that each page of the scratch file is read only a few times
_SHAPE = "Give a row per sample: its ID, then a value per marker."

Line = tuple[int, str]


def _streamed(path: PathLike) -> Iterator[str]:
    # In text mode, hook_compressed takes the compression from the file's name.
    with reading(path), fileinput.hook_compressed(os.fspath(path), "r", encoding="utf-8-sig") as file:
        yield from file


def _lines(path: PathLike) -> Iterator[Line]:
    """A table small enough to come from a spreadsheet is read whole, in any form that one saves."""
    with reading(path):
        small = os.path.getsize(path) < _SPREADSHEET_BYTES and not os.fspath(path).endswith((".gz", ".bz2"))
    lines = read_text(path).split("\n") if small or is_workbook(path) else _streamed(path)
    return ((number, line.rstrip("\n")) for number, line in enumerate(lines, 1) if line.strip(" \t\n,;"))


def _delimiter(lines: list[Line]) -> str:
    """A space stands for any run of spaces and tabs."""
    unquoted = [re.sub(_QUOTED, "", text) for _, text in lines]
    return next((mark for mark in "\t;," if all(mark in text for text in unquoted)), " ")


def _cells(line: Line, delimiter: str, path: PathLike) -> list[str]:
    number, text = line
    text = text.replace("\t", " ").strip() if delimiter == " " else text
    try:
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [""])]
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}. Check its quotes.") from None


def _parse(cells: pa.Array) -> np.ndarray:
    """Numbers, with NaN for missing and infinity for anything else. Each distinct text is parsed once."""
    encoded = cells.dictionary_encode()
    text = pc.replace_substring(pc.utf8_trim(encoded.dictionary, ' \t"'), ",", ".")
    numeric = pc.match_substring_regex(text, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")
    missing = pc.is_in(pc.utf8_lower(text), pa.array([*MISSING_WORDS, "-"], text.type))
    numbers = pc.if_else(numeric, text, pc.if_else(missing, "nan", "inf").cast(text.type)).cast(pa.float32())
    return numbers.to_numpy()[encoded.indices.to_numpy()]


def _impossible(values: np.ndarray) -> np.ndarray:
    return (values < -1) | (values > 2)


def _are_genotypes(cells: list[str]) -> bool:
    return not _impossible(_parse(pa.array(cells, pa.large_string()))).any()


@dataclass
class _Table:
    path: PathLike
    delimiter: str
    labels: list[str]  # what each column before the markers is
    heading: str  # above the IDs
    markers: list[str]
    width: int  # of a row after its labels, with any empty columns at the end
    samples: list[list[str]] = field(default_factory=list)
    extremes: list[tuple[float, str]] = field(default_factory=list)  # each block's, with their places

    def _split_labels(self, text: str) -> tuple[list[str], str]:
        mark = r"[ \t]" if self.delimiter == " " else self.delimiter
        pattern = re.compile(rf" *+(?:({_QUOTED}) *|(.*?))(?:{mark}|$)")
        labels, start = [], 0
        for _ in self.labels:
            found = pattern.match(text, start)
            assert found
            labels.append(found[1][1:-1].replace('""', '"') if found[1] else found[2].strip())
            start = found.end()
        return labels, text[start:]

    def _values(self, lines: list[Line]) -> np.ndarray:
        labels, rests = zip(*(self._split_labels(text) for _, text in lines))
        rest = pa.array(rests, pa.large_string())
        if self.delimiter == " ":
            rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(rest))
        else:
            rows = pc.split_pattern(rest, self.delimiter)
        for (number, text), label, row, after in zip(lines, labels, rows, rests):
            found = len(row) if after.strip() or text.rstrip(" ").endswith(self.delimiter) else 0
            if found != self.width:
                raise InputError(
                    f"{self.path}, line {number}: found {found:,} values after the sample ID, expected "
                    f"{self.width:,}. {_SHAPE} Write NA for a missing one."
                )
            if not label[self.labels.index("IID")]:
                raise InputError(f"{self.path}, line {number}: the sample has no ID. {_SHAPE}")
        self.samples += labels
        values = _parse(rows.flatten()).reshape(len(lines), self.width)

        def place(cell: np.intp) -> str:
            row, column = divmod(int(cell), self.width)
            marker = f"marker {self.markers[column]!r}" if column < len(self.markers) else "a column with no name"
            return f"{rows[row][column].as_py().strip()!r} at {marker} on line {lines[row][0]}"

        wrong = _impossible(values)
        wrong[:, len(self.markers) :] = ~np.isnan(values[:, len(self.markers) :])
        if wrong.any():
            raise InputError(
                f"{self.path}: found {place(wrong.argmax())}. A genotype is a number from 0 to 2 or from -1 to 1, "
                f"or NA if it is missing. {_SHAPE}"
            )
        if not np.isnan(values).all():
            self.extremes += [(values.flat[cell], place(cell)) for cell in (np.nanargmin(values), np.nanargmax(values))]
        return values[:, : len(self.markers)]

    def blocks(self, lines: Iterator[Line]) -> Iterator[np.ndarray]:
        while batch := list(islice(lines, block_rows(self.width))):
            yield self._values(batch)

    def coding(self, given: str, fallback: str | None) -> str:
        if not self.extremes:
            raise InputError(f"{self.path}: every genotype is missing.")
        (low, at_low), (high, at_high) = min(self.extremes), max(self.extremes)
        if given != "auto":
            least, most = CODINGS[given]
            if low < least or high > most:
                found = at_low if low < least else at_high
                raise InputError(f"{self.path}: found {found}, outside --marker-coding {given}. Write NA for missing.")
            return given
        if low < 0 and high > 1:
            raise InputError(
                f"{self.path}: found both {at_low} and {at_high}, which fits neither 0/1/2 nor -1/0/1. "
                "Write NA for missing, and keep imputed values within the range."
            )
        if low >= 0 and high <= 1:
            if fallback:
                return fallback
            raise InputError(
                f"{self.path}: every value is from 0 to 1, which does not show the coding. Give --marker-coding 0/1 "
                "if 0 and 1 are the two homozygotes, as in inbred lines; otherwise 0/1/2 or -1/0/1."
            )
        return "-1/0/1" if low < 0 else "0/1/2"


def _is_sample(cells: list[str]) -> bool:
    """Whether a first line holds genotypes, and not the markers' names or their numbers from 0 or 1."""
    filled = [cell for cell in cells[1:] if cell not in ("", ".")]
    if not cells[0] or any(filled == [str(first + k) for k in range(len(filled))] for first in (0, 1)):
        return False
    return bool(np.mean(~_impossible(_parse(pa.array(filled, pa.large_string())))) > 0.5)


def _label_columns(header: list[str], rows: list[list[str]]) -> list[str]:
    """What the columns before the markers hold; an empty name for row numbers."""
    numbered = not header[0] and all(row[0].isdecimal() for row in rows)
    keywords = (cell.lstrip("#").upper() for cell in header[numbered:])
    named = [_SAMPLE_COLUMNS[word] for word in takewhile(_SAMPLE_COLUMNS.__contains__, keywords)]
    if "IID" in named and len(set(named)) == len(named):
        return [""] * numbered + named
    # R and pandas write row numbers before a data frame's own ID column. One typo must not pass for that.
    others = {row[1] for row in rows if len(row) > 2 and not _are_genotypes(row[1:2])}
    return ["", "IID"] if numbered and 2 * len(others) > len(rows) else ["IID"]


def _open_table(path: PathLike) -> tuple[_Table, Iterator[Line]]:
    """The table's layout, judged from its first lines, and its lines of samples."""
    lines = _lines(path)
    if not (top := list(islice(lines, 1 + _SAMPLED_ROWS))):
        raise InputError(f"{path} is empty.")
    delimiter = _delimiter(top[:2])
    header, *rows = (_cells(line, delimiter, path) for line in top)
    if _is_sample(header):
        log.info(f"{path} has no header, so its markers are numbered from 1")
        header, rows = ["ID", *map(str, range(1, len(header)))], [header, *rows]
    else:
        top = top[1:]
    if not rows:
        raise InputError(f"{path} has a header but no samples. {_SHAPE}")
    if len(header) + 1 == len(rows[0]):
        # R leaves out the name above its row names; other programs end each row with a delimiter.
        header = ["", *header] if any(row[-1] for row in rows) else [*header, ""]
    labels = _label_columns(header, rows)
    markers = header[len(labels) :]
    width = len(markers)
    while markers and not markers[-1]:
        markers.pop()
    if not markers:
        raise InputError(f"{path} has no markers. {_SHAPE} Separate them with tabs, commas, semicolons or spaces.")
    names = [name or "." for name in markers]
    return _Table(path, delimiter, labels, header[labels.index("IID")], names, width), chain(top, lines)


def read_marker_table(
    path: PathLike, *, coding: str = "auto", trained_coding: str | None = None, samples_in_rows: bool = False
) -> Genotypes:
    """Read a table with a row per sample: its ID, then a value per marker. Fractions are used as dosages.

    `coding` is `0/1/2`, `-1/0/1`, or `0/1` for the two homozygotes of inbred lines. It is needed only when
    every value is from 0 to 1, and then a model's `coding.values` may stand in for it, as `trained_coding`.
    A table that seems to have a row per marker is refused, unless `samples_in_rows` vouches for it.
    The markers have no positions or allele names.
    """
    require_choice("marker coding", coding, ["auto", *CODINGS])
    table, lines = _open_table(path)
    values = spill(table.blocks(lines))
    assert values is not None
    samples = complete(pd.DataFrame(table.samples, columns=table.labels), SAMPLE_DEFAULTS)
    if len(samples) > 3 and _are_genotypes(list(samples["IID"])):
        raise InputError(f"{path}: its first column holds genotypes, and not sample IDs. {_SHAPE}")
    require_unique_samples(samples, path)
    variants = complete(pd.DataFrame({"ID": table.markers}), VARIANT_DEFAULTS)
    if variants["ID"].equals(samples["IID"]):
        refuse_relationships(values)
    if not samples_in_rows:
        refuse_transposed(path, table.heading, samples["IID"], variants["ID"], values)
    coding = table.coding(coding, trained_coding)
    log.info(f"{path}: genotypes are coded {coding}")
    step = max(block_rows(len(samples)), _LEAST_STRIP)
    strips = (values[:, start : start + step].T for start in range(0, values.shape[1], step))
    source = store(as_counts(np.ascontiguousarray(strip), coding) for strip in strips)
    return Genotypes(source, samples, variants, coding=CallCoding(coding))
