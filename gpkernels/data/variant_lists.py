"""Lists of variants: the names that we write, and reading them and other programs' lists."""

import os
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, some
from ..runtime import log
from .genotypes import Genotypes
from .outputs import PathLike
from .text import are_files, read_text

Ids = PathLike | Iterable[str]
_SEPARATORS = re.compile(r'[\s,;"]+')
_ROW_NUMBER = r'^"?([0-9]{1,12})"?[\s,;]+'
_PLACE = ["CHROM", "POS", "A2", "A1"]


def _among(values: pd.Series, wanted: pd.Series) -> np.ndarray:
    """`isin` without a Python object for every ID."""
    text = [pa.array(column, pa.large_string()) for column in (values, wanted)]
    return pc.is_in(*text).to_numpy(zero_copy_only=False)


def _places(variants: pd.DataFrame) -> pd.Series:
    return variants["CHROM"] + ":" + variants["POS"].astype("str") + ":" + variants["A2"] + ":" + variants["A1"]


def list_names(geno: Genotypes) -> pd.Series:
    """A name that selects each SNP alone from its file: its ID, or if that cannot, `CHROM:POS:A2:A1`.

    SNPs that would still share a name are numbered, as `NAME#2`.
    """
    everything = geno.source_variants
    ids = everything["ID"]
    unfit = (ids == ".") | ids.duplicated(keep=False)
    if unfit.any():
        placed = everything["POS"] > 0
        ids = ids.mask(unfit & placed, _places(everything))
        numbered = ids + "#" + (ids.groupby(ids).cumcount() + 1).astype("str")
        ids = ids.mask(unfit & (ids.duplicated(keep=False) | ~placed), numbered)
    return ids.iloc[geno.stream.index].reset_index(drop=True)


def lists_nothing(text: str, heading: str) -> bool:
    """A QC step that finds nothing to remove leaves an empty file, or its header."""
    text = text.strip()
    return not text or ("\n" not in text and heading in _SEPARATORS.split(text.removeprefix("#")))


def _without_row_numbers(lines: pd.Series) -> pd.Series:
    """R and pandas number their rows, below a header or none, and numeric IDs would match those numbers."""
    if len(lines) > 1 and re.match(_ROW_NUMBER, lines.iloc[-1]):
        numbers = pd.to_numeric(lines.str.extract(_ROW_NUMBER)[0])
        numbers = numbers.iloc[int(np.isnan(numbers.iloc[0])) :]
        if len(numbers) > 1 and numbers.iloc[0] <= 1 and (np.diff(numbers) == 1).all():
            return lines.str.replace(_ROW_NUMBER, "", regex=True)
    return lines


def _from_our_table(lines: pd.Series, known: pd.Series) -> pd.Series | None:
    """The names in a table of results, whose other columns tell apart the SNPs that share an ID."""
    header = lines.iloc[0].split("\t")
    if not {"ID", *_PLACE} <= set(header):
        return None
    cells = lines.iloc[1:].str.split("\t", expand=True).reindex(columns=range(len(header)))
    table = pd.DataFrame({name: cells[header.index(name)].astype("str").str.strip('"') for name in ("ID", *_PLACE)})
    shared = (table["ID"] == ".") | _among(table["ID"], known[known.duplicated()])
    return table["ID"].mask(shared, _places(table)).dropna()


def _words(lines: pd.Series, known: pd.Series, source: PathLike) -> pd.Series:
    """The cells of these lines. Numbers count in one column only, since positions and ranks look like numeric IDs."""
    # Commas, semicolons and spaces separate cells, but also occur within IDs.
    splits = [split.explode().astype("str") for split in (lines.str.split(), lines.str.split(_SEPARATORS))]
    words = pd.concat(splits)
    numeric = words.str.isdecimal().to_numpy() & _among(words, known)
    if len(lines) < 2 or not numeric.any():
        return words
    column = np.concatenate([split.groupby(level=0).cumcount() for split in splits])
    found = _among(words, known)
    by_column = words[found].groupby(column[found]).agg(frozenset)
    best = by_column[by_column.map(len) == by_column.map(len).max()]
    if best.nunique() > 1:
        first, second = best.index[:2] + 1
        raise InputError(f"{source}: columns {first} and {second} could both be the variant IDs. Give one ID a line.")
    return words[~numeric | (column == best.index[0])]


def _named(geno: Genotypes, names: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Which SNPs these names select, and which of the names select one."""
    known, names = geno.variants["ID"], names.mask(names == ".", "")
    selected, found = _among(known, names), _among(names, known)
    if (ours := names[~found & names.str.contains("[:#]").to_numpy()]).size:
        for labels in (list_names(geno), _places(geno.variants)):
            selected = selected | _among(labels, ours)
            found = found | _among(names, labels)
    return selected, found


def listed_variants(geno: Genotypes, ids: Ids) -> np.ndarray:
    if are_files(ids):
        return np.logical_or.reduce([listed_variants(geno, path) for path in ids])
    if not isinstance(ids, str | os.PathLike):
        return _named(geno, pd.Series(list(ids), dtype="str"))[0]
    known = geno.variants["ID"]
    if lists_nothing(text := read_text(ids), "ID"):
        return np.zeros(len(known), bool)
    lines = pd.Series(text.split("\n"), dtype="str").str.strip()
    lines = lines[lines != ""]
    if (names := _from_our_table(lines, known)) is not None:
        lines = names
    else:
        lines = _without_row_numbers(lines).str.strip('"')
        names = pd.concat([lines, _words(lines[~_among(lines, known)], known, ids)])
    listed, found = _named(geno, names)
    if not listed.any():
        raise InputError(f"{ids}: none of its IDs ({some(lines, 3)}) is among the variants ({some(known, 3)}).")
    if len(unmatched := lines.drop(names.index[found])):
        log.info(f"{ids}: {len(unmatched):,} of its {len(lines):,} lines name no variant ({some(unmatched, 2)})")
    return listed
