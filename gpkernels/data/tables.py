"""Tables with a row per sample, joined to the genotypes by ID."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..runtime import log
from .column_types import ColumnType, declared_types
from .delimited import Rows, readings
from .joining import REPEAT_ADVICE, HasSamples, NoOverlapError, locate, no_overlap, sample_index, samples_and_left_out
from .lookalikes import KnownIds
from .outputs import PathLike

MISSING_WORDS = frozenset(["", ".", "na", "nan", "n/a", "#n/a", "<na>", "null", "*"])
_HEADER_SEARCH = 30
_ID_SEARCH = 8  # columns
_BEYOND_CHANCE = 11  # more matching IDs than a column of folds or scores would have
_ID_HEADINGS = frozenset(["", "ID", "GID", "ANIMAL", "GENOTYPE", "LINE", "NAME", "SAMPLE", "TAXA", "VARIETY"])
_FAMILY_HEADINGS = ("FAM", "FAMID", "FAMILY", "FAMILY_ID", "FAMILYID", "ID_1")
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
    types: dict[str, ColumnType] = field(default_factory=dict)  # if the file declares them
    unnamed: list[int] = field(default_factory=list)  # columns, from 1, that have values but no heading

    def all_names(self) -> list[str]:
        """For a caller that was not told which columns to use."""
        if self.unnamed:
            raise InputError(
                f"{self.path}: column {self.unnamed[0]} has values but no name. Name or delete it, or choose the "
                "columns to use by their names."
            )
        if not self.names:
            raise InputError(f"{self.path} has sample IDs but no other column.")
        return self.names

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
            strangers = some((self.ids[k] for k in np.flatnonzero(self.positions < 0)), 3)
            log.info(
                f"{self.path}: {len(joined):,} samples matched, {extra:,} not in the genotypes used, "
                f"{absent:,} genotyped but not listed" + f". Rows not used: {strangers}" * bool(extra)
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


def _find_header(rows: Rows, known: KnownIds, wanted: Sequence[str]) -> tuple[list[str] | None, int]:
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
        if known.exact.intersection(cells[:2]) or (_keyword(cells[0]) not in _ID_HEADINGS and known.count(cells[:2])):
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
    header: list[str] | None,
    body: list[list[str]],
    samples: pd.DataFrame,
    known: KnownIds,
    wanted: Sequence[str],
    path: PathLike,
) -> tuple[int | None, int]:
    """Where FID and IID are: by name, or else by which column holds the most genotyped IDs."""
    keywords = list(map(_keyword, header or []))
    if "IID" in keywords:
        return keywords.index("FID") if "FID" in keywords else None, keywords.index("IID")
    asked_for = {k for k, name in enumerate(header or []) if name in wanted}

    @cache
    def hits(column: int) -> int:
        return 0 if column in asked_for else known.count(row[column] for row in body if len(row) > column)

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


def _are_family_ids(heading: str | None, cells: np.ndarray, samples: pd.DataFrame) -> bool:
    """Whether the column before the IIDs is meant as FID, and is not row numbers or the user's own grouping."""
    if heading is None:
        return list(cells) not in ([str(k + first) for k in range(len(cells))] for first in (0, 1))
    families = set(samples["FID"]) - {"0"}
    return _keyword(heading) == "FID" or (_keyword(heading) in _FAMILY_HEADINGS and not families.isdisjoint(cells))


def _refuse_ragged(rows: Rows, start: int, expected: int, known: KnownIds, joined: np.ndarray, path: PathLike) -> None:
    """A row of a genotyped sample with too few or too many cells, which may be under the wrong headings."""
    for row, found, line, is_joined in zip(rows.cells[start:], rows.widths[start:], rows.lines[start:], joined):
        # A row that lost its FID has its IID in the wrong place, and so is not joined.
        short = found < expected and (
            is_joined or row[0] in known.exact or known.exact.intersection(row[0].split()[1:2])
        )
        if short or (is_joined and len(row) > expected):
            raise InputError(
                f"{path}, line {line}: found {found if short else len(row)} fields, expected {expected}. "
                "Write NA for a missing value, quote text that contains the delimiter, and name every column."
            )


def _interpret(
    rows: Rows, path: PathLike, cohort: HasSamples | pd.DataFrame, known: KnownIds, wanted: Sequence[str], stem: str
) -> SampleTable:
    samples = samples_and_left_out(cohort)[0]
    rows, types = declared_types(rows)
    header, start = (rows.cells[0], 1) if types else _find_header(rows, known, wanted)
    body, lines = rows.cells[start:], np.array(rows.lines[start:])
    if not body and (not header or len(header) > 2 or _keyword(header[0]) in {"FID", "IID", *_ID_HEADINGS}):
        raise NoOverlapError(f"{path} has no rows of samples.")
    if not body:
        raise no_overlap(path, [row[0] for row in rows.cells], samples)
    usual = Counter(rows.widths[start:]).most_common(1)[0][0]
    if header:
        header = _with_row_names(header, body, usual, rows.delimiter)
    fid, iid = _id_columns(header, body, samples, known, wanted, path)
    width = len(header) if header else max(map(len, body))
    cells = np.array([row[:width] + [""] * (width - len(row)) for row in body], object)
    iid = min(iid, width - 1)
    ids, families = list(cells[:, iid]), None if fid is None else list(cells[:, fid])
    real_families = fid is not None and _are_family_ids(header[fid] if header else None, cells[:, fid], samples)
    positions = locate(cohort, ids, families, path, real_families)
    if not (positions >= 0).any():
        raise no_overlap(path, ids, samples)
    # Without a header, the usual row says how many cells there should be.
    expected = width if header else min(usual, width)
    _refuse_ragged(rows, start, expected, known, positions >= 0, path)

    if header and fid is not None and header[fid] in wanted:
        fid = None
    elif header and fid is not None and header[fid] and not real_families and not types:
        log.info(f"{path}: column {header[fid]!r} stands where family IDs do, and is used only if asked for by name")
    columns = [k for k in range(expected) if k not in (fid, iid)]
    keep = [k for k in columns if header is None or (header[k] and types.get(header[k]) != "id")]
    names = [header[k] if header else f"{stem}{number}" for number, k in enumerate(keep, 1)]
    unnamed = [k + 1 for k in columns if k > iid and header and not header[k] and any(cells[:, k])]
    return SampleTable(path, rows.delimiter, names, cells[:, keep], lines, ids, positions, types, unnamed)


def read_sample_table(
    path: PathLike, cohort: HasSamples | pd.DataFrame, wanted: Sequence[str] = (), stem: str = "COLUMN"
) -> SampleTable:
    """Read a table keyed by sample ID. Without a header, its columns are named `stem`1, `stem`2..."""
    known = KnownIds(samples_and_left_out(cohort)[0]["IID"].tolist())
    problems: list[InputError] = []
    for rows in readings(path, known.exact):
        try:
            table = _interpret(rows, path, cohort, known, wanted, stem)
        except InputError as error:
            problems.append(error)
            continue
        # At the wrong delimiter, the very row that was refused can pass for a list of one ID.
        if table.names or all(isinstance(problem, NoOverlapError) for problem in problems):
            return table
    raise next((problem for problem in problems if not isinstance(problem, NoOverlapError)), problems[0])
