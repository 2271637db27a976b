"""Tables with a row per sample, joined to the genotypes by ID."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..runtime import log
from .delimited import Rows, readings
from .joining import REPEAT_ADVICE, locate, no_overlap, sample_index, warn_of_altered_ids
from .outputs import PathLike

MISSING_WORDS = frozenset(["", ".", "na", "nan", "n/a", "#n/a", "<na>", "null", "*"])
_HEADER_SEARCH = 30
_ID_SEARCH = 8  # columns
_BEYOND_CHANCE = 11  # more matching IDs than a column of folds or scores would have
_ID_HEADINGS = frozenset(["", "ID", "GID", "ANIMAL", "GENOTYPE", "LINE", "NAME", "SAMPLE", "TAXA", "VARIETY"])
_ROW_NUMBER_HEADINGS = ("", "X", "...1", "Unnamed: 0")  # after a round trip through R, readr or pandas


@dataclass
class SampleTable:
    """Cells as text. `positions` says which genotyped sample each row is, or -1."""

    path: PathLike
    delimiter: str
    names: list[str]
    cells: np.ndarray  # (rows, names) of str
    lines: np.ndarray
    ids: list[str]
    positions: np.ndarray

    def column(self, name: str) -> np.ndarray:
        if name not in self.names:
            cut = [whole for whole in self.names if whole.partition(",")[0].strip() == name]
            raise InputError(
                f"{self.path} has no column {name!r}. Its columns are {some(self.names, 12) or 'IDs'}."
                + (f" A name with a comma needs two sets of quotes: '\"{cut[0]}\"'." if cut else "")
            )
        if self.names.count(name) > 1:
            raise InputError(f"{self.path} has two columns named {name!r}. Rename one.")
        return self.cells[:, self.names.index(name)]

    @cached_property
    def has_decimal_commas(self) -> bool:
        return any(re.fullmatch(r"-?\d+,\d+", cell) for cell in self.cells.flat if "," in cell)

    def by_sample(self, columns: dict[str, Any], samples: pd.DataFrame) -> pd.DataFrame:
        """Columns with a value per row, reordered to have one per genotyped sample."""
        joined = np.flatnonzero(self.positions >= 0)
        if (repeats := joined[pd.Index(self.positions[joined]).duplicated()]).size:
            first, second = self.lines[self.positions == self.positions[repeats[0]]][:2]
            raise InputError(
                f"{self.path}: sample {self.ids[repeats[0]]!r} is on lines {first} and {second}. {REPEAT_ADVICE}"
            )
        extra, absent = len(self.ids) - len(joined), len(samples) - len(joined)
        if extra or absent:
            log.info(
                f"{self.path}: {len(joined):,} samples matched, {extra:,} not in the genotypes used, "
                f"{absent:,} genotyped but not listed"
            )
        frame = pd.DataFrame(columns, range(len(self.ids))).iloc[joined].set_axis(self.positions[joined])
        return frame.reindex(range(len(samples))).set_axis(sample_index(samples))


def _keyword(cell: str) -> str:
    return cell.lstrip("#").strip().upper()


def _is_value(cell: str) -> bool:
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return cell.lower() in MISSING_WORDS
    return True


def _find_header(rows: Rows, known: set[str], wanted: Sequence[str]) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the first row of data. Anything above them is a title."""
    top = rows.cells[:_HEADER_SEARCH]
    for i, cells in enumerate(top):
        if "IID" in map(_keyword, cells) and len(cells) + 1 >= Counter(map(len, rows.cells[i:])).most_common(1)[0][0]:
            return cells, i + 1
    width = Counter(map(len, rows.cells)).most_common(1)[0][0]
    header = None
    for i, cells in enumerate(top):
        if wanted and set(wanted) <= set(cells):
            return cells, i + 1
        values = cells[1:] if len(cells) < 3 or _is_value(cells[1]) else cells[2:]
        if known.intersection(cells[:2]):
            return header, i
        if values and len(cells) >= width and all(map(_is_value, values)):
            # Traits may be named by their year.
            return (cells, i + 1) if header is None and _keyword(cells[0]) in _ID_HEADINGS else (header, i)
        # R leaves out the name above its row names, so a header may be one cell short.
        if len(cells) >= width - 1 and (header is None or len(header) < width) and (i == 0 or len(cells) > 1):
            header = cells
        elif header is not None and len(cells) >= width:
            break
    return header, 0 if header is None else top.index(header) + 1


def _id_columns(
    header: list[str] | None, body: list[list[str]], samples: pd.DataFrame, wanted: Sequence[str], path: PathLike
) -> tuple[int | None, int]:
    """Where FID and IID are: by name, or else by which column holds the most genotyped IDs."""
    keywords = list(map(_keyword, header or []))
    if "IID" in keywords:
        return keywords.index("FID") if "FID" in keywords else None, keywords.index("IID")
    known, asked_for = set(samples["IID"]), {k for k, name in enumerate(header or []) if name in wanted}

    def hits(column: int) -> int:
        return 0 if column in asked_for else len({row[column] for row in body if len(row) > column} & known)

    first, second = hits(0), hits(1)
    # R and pandas put row numbers in an unnamed first column, and numeric IDs would match those too.
    numbered = keywords[:1] == [""] and any(keywords[1:2]) and all(row[0].isdecimal() for row in body)
    if second and (keywords[:1] == ["FID"] or (numbered and 2 * second > first and _never_repeats(body, 1))):
        return 0, 1
    pairs = len({tuple(row[:2]) for row in body} & set(zip(samples["FID"], samples["IID"])))
    if second and first and pairs >= first:
        return 0, 1
    if not first and not second:
        iid = max(range(len(keywords)), key=hits, default=0)
    else:
        iid = int(second >= max(first, _BEYOND_CHANCE) or not first)

    # Where IDs are numbers, so are plots and entries; and a pedigree has IDs in three columns.
    width, enough = max(map(len, body)), max(hits(iid) // 2 + 1, _BEYOND_CHANCE)
    for k in range(min(width, _ID_SEARCH) if width > 2 else 0):
        differs = any(row[k : k + 1] != row[iid : iid + 1] for row in body)
        if differs and _never_repeats(body, k) and hits(k) >= enough:
            raise InputError(
                f"{path}: columns {min(k, iid) + 1} and {max(k, iid) + 1} both hold genotyped IDs. "
                "In a header, name the one that identifies the samples IID."
            )
    return 0 if iid == 1 else None, iid


def _never_repeats(body: list[list[str]], column: int) -> bool:
    return len({tuple(row[column : column + 1]) for row in body}) == len(body)


def _with_row_names(header: list[str], body: list[list[str]], usual: int, delimiter: str) -> list[str]:
    """The header, with an empty name above any column of row names."""
    # R leaves that name out. Between commas, a decimal comma is as likely a cause of the extra cell.
    if header[0] and delimiter != "," and len(header) + 1 == usual == max(map(len, body)):
        return ["", *header]
    if len(header) < 2 or header[0] not in _ROW_NUMBER_HEADINGS or not all(row[0].isdecimal() for row in body):
        return header
    twice = header[1] in _ROW_NUMBER_HEADINGS and all(row[1:2] == row[:1] for row in body)
    return ["", "" if twice else header[1], *header[2:]]


def _interpret(rows: Rows, path: PathLike, samples: pd.DataFrame, wanted: Sequence[str], stem: str) -> SampleTable:
    header, start = _find_header(rows, set(samples["IID"]), wanted)
    body, widths, lines = rows.cells[start:], rows.widths[start:], np.array(rows.lines[start:])
    if not body and (not header or len(header) > 2 or _keyword(header[0]) in {"FID", "IID", *_ID_HEADINGS}):
        raise InputError(f"{path} has no rows of samples.")
    if not body:
        raise no_overlap(path, [row[0] for row in rows.cells], samples)
    usual = Counter(widths).most_common(1)[0][0]
    if header:
        header = _with_row_names(header, body, usual, rows.delimiter)
    fid, iid = _id_columns(header, body, samples, wanted, path)
    width = len(header) if header else max(map(len, body))
    cells = np.array([row[:width] + [""] * (width - len(row)) for row in body], object)
    iid = min(iid, width - 1)
    ids = list(cells[:, iid])
    positions = locate(samples, ids, None if fid is None else list(cells[:, fid]), path)
    if not (positions >= 0).any():
        raise no_overlap(path, ids, samples)

    for row, found, line, position in zip(body, widths, lines, positions):
        # Between spaces an empty cell leaves no trace, and the cells after it would shift.
        shifted = rows.delimiter == " " and found < width and width - iid > 2
        if position >= 0 and (len(row) > width or shifted or (header is None and len(row) > usual)):
            raise InputError(
                f"{path}, line {line}: found {len(row)} fields, expected {width if header else usual}. "
                "Write NA for a missing value, quote text that contains the delimiter, and name every column."
            )
    if (short := lines[(positions >= 0) & (np.array(widths) < width)]).size and width - iid > 2:
        log.warning(
            f"{path}: {len(short):,} rows, from line {short[0]}, have fewer than {width} fields. Their last cells are "
            "taken to be missing; if others are, write NA for them."
        )
    for k in range(iid + 1, width):
        if header and not header[k] and any(cells[:, k]):
            log.warning(f"{path}: column {k + 1} has values but no name, so it is ignored")
    warn_of_altered_ids(path, ids, positions, samples)
    if header and fid is not None and header[fid] in wanted:
        fid = None
    elif header and fid is not None and header[fid]:
        families = set(samples["FID"]) - {"0"}
        if families and not families.intersection(cells[:, fid]):
            log.info(f"{path}: column {header[fid]!r} is taken for family IDs, though none is among the genotypes")
    keep = [k for k in range(width) if k not in (fid, iid) and (header is None or header[k])]
    names = [header[k] if header else f"{stem}{number}" for number, k in enumerate(keep, 1)]
    return SampleTable(path, rows.delimiter, names, cells[:, keep], lines, ids, positions)


def read_sample_table(
    path: PathLike, samples: pd.DataFrame, wanted: Sequence[str] = (), stem: str = "COLUMN"
) -> SampleTable:
    """Read a table keyed by sample ID. Without a header, its columns are named `stem`1, `stem`2..."""
    problems = []
    for rows in readings(path, {iid for iid in samples["IID"].tolist() if " " in iid}):
        try:
            return _interpret(rows, path, samples, wanted, stem)
        except InputError as error:
            problems.append(error)
    raise problems[0]
