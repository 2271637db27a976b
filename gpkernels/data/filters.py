"""The sample and variant filters that every command shares."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, require_between, some
from ..runtime import log
from .genotypes import Genotypes
from .joining import locate
from .outputs import PathLike
from .tables import read_sample_table
from .text import read_text

Ids = PathLike | Iterable[str]
_SEPARATORS = re.compile(r'[\s,;"]+')
_ROW_NUMBER = r'^"?([0-9]{1,12})"?[\s,;]+'


def chromosome_names(labels: Iterable[object]) -> pd.Series:
    """Labels as they are compared: `chr1` and `1` are the same chromosome."""
    return pd.Series(labels, dtype="str").str.upper().str.replace(r"^CHR(?=.)", "", regex=True)


def _lists_nothing(text: str, heading: str) -> bool:
    """A QC step that finds nothing to remove leaves an empty file, or its header."""
    text = text.strip()
    return not text or ("\n" not in text and heading in _SEPARATORS.split(text.removeprefix("#")))


def listed_samples(samples: pd.DataFrame, ids: Ids) -> np.ndarray:
    if isinstance(ids, str | os.PathLike):
        empty = _lists_nothing(read_text(ids), "IID")
        positions = np.empty(0, int) if empty else read_sample_table(ids, samples).positions
        if strangers := np.sum(positions < 0):
            log.info(f"{ids}: {strangers:,} of its {len(positions):,} samples are not in the genotypes")
    else:
        positions = locate(samples, [str(iid) for iid in ids], None, "The list of samples")
    return np.isin(np.arange(len(samples)), positions)


def _without_row_numbers(lines: pd.Series) -> pd.Series:
    """R and pandas number their rows, below a header or none, and numeric IDs would match those numbers."""
    if len(lines) > 1 and re.match(_ROW_NUMBER, lines.iloc[-1]):
        numbers = pd.to_numeric(lines.str.extract(_ROW_NUMBER)[0])
        numbers = numbers.iloc[int(np.isnan(numbers.iloc[0])) :]
        if len(numbers) > 1 and numbers.iloc[0] <= 1 and (np.diff(numbers) == 1).all():
            return lines.str.replace(_ROW_NUMBER, "", regex=True)
    return lines


def _listed_variants(variants: pd.DataFrame, ids: Ids) -> np.ndarray:
    known = variants["ID"]
    if not isinstance(ids, str | os.PathLike):
        return (known.isin(list(ids)) & (known != ".")).to_numpy()
    if _lists_nothing(text := read_text(ids), "ID"):
        return np.zeros(len(known), bool)
    lines = pd.Series(text.split("\n"), dtype="str").str.strip()
    lines = _without_row_numbers(lines[lines != ""]).str.strip('"')
    # Commas, semicolons and spaces separate cells, but also occur within IDs.
    others = lines[~_among(lines, known)]
    words = pd.concat([others.str.split().explode(), others.str.split(_SEPARATORS).explode()]).astype("str")
    listed = _among(known, pd.concat([lines, words])) & (known != ".").to_numpy()
    if not listed.any():
        raise InputError(f"{ids}: none of its IDs ({some(lines, 3)}) is among the variants ({some(known, 3)}).")
    if len(unmatched := others.drop(words.index[_among(words, known)])):
        log.info(f"{ids}: {len(unmatched):,} of its {len(lines):,} lines name no variant ({some(unmatched, 2)})")
    return listed


def _among(values: pd.Series, wanted: pd.Series) -> np.ndarray:
    """`isin` without a Python object for every ID."""
    text = [pa.array(column, pa.large_string()) for column in (values, wanted)]
    return pc.is_in(*text).to_numpy(zero_copy_only=False)


def _on_chromosomes(variants: pd.DataFrame, wanted: str | Iterable[object]) -> np.ndarray:
    names = chromosome_names(variants["CHROM"])
    present = set(names.unique())
    labels: set[str] = set()
    for item in chromosome_names(wanted.replace(",", " ").split() if isinstance(wanted, str) else list(wanted)):
        span = None if item in present else re.fullmatch(r"(\d+)-(?:CHR)?(\d+)", item)
        labels |= {n for n in present if n.isdecimal() and int(span[1]) <= int(n) <= int(span[2])} if span else {item}
    if absent := sorted(label for label in labels - present if not label.isdecimal()):
        log.warning(f"No SNP is on chromosome {some(absent)}. If it has a number here, as 23 or 30 for X, give that.")
    return names.isin(labels).to_numpy()


def sample_missing_rates(geno: Genotypes) -> np.ndarray:
    return np.round(geno.dot(np.ones(geno.n_snps), np.array([0, 0, 0, 1]))) / geno.n_snps


def minor_allele_frequencies(geno: Genotypes) -> np.ndarray:
    called, total, _ = geno.sums
    return np.minimum(total, 2 * called - total) / np.maximum(2 * called, 1)


@dataclass
class Filtering:
    """A view being narrowed step by step, with a record of what each step removed."""

    view: Genotypes
    removed: list[tuple[str, Genotypes, np.ndarray, str]] = field(default_factory=list)

    def _record(self, reason: str, kept: np.ndarray, what: str) -> None:
        if not kept.any():
            raise InputError(f"{reason} leaves none of the {len(kept):,} {what}.")
        log.info(f"{reason} removed {np.sum(~kept):,} {what}, leaving {kept.sum():,}")
        self.removed.append((reason, self.view, ~kept, what))

    def keep_samples(self, reason: str, kept: np.ndarray) -> None:
        self._record(reason, kept, "samples")
        self.view = self.view.subset(samples=kept)

    def keep_snps(self, reason: str, kept: np.ndarray) -> None:
        self._record(reason, kept, "SNPs")
        self.view = self.view.subset(snps=kept)


class Filters(TypedDict, total=False):
    """PLINK's filters of the same names. IDs are a file or a list."""

    keep: Ids | None
    remove: Ids | None
    extract: Ids | None
    exclude: Ids | None
    chr: str | Iterable[object] | None
    not_chr: str | Iterable[object] | None
    mind: float | None
    geno: float | None
    maf: float | None


def start_filtering(genotypes: Genotypes, filters: Filters) -> Filtering:
    """Apply the filters in PLINK's order."""
    if unknown := set(filters) - set(Filters.__annotations__):
        raise TypeError(f"Unknown filters: {some(unknown)}")
    given: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    for name, highest in (("mind", 1), ("geno", 1), ("maf", 0.5)):
        require_between(f"--{name}", given.get(name), 0, highest)
    work = Filtering(genotypes)
    samples, snps = np.ones(genotypes.n_samples, bool), np.ones(genotypes.n_snps, bool)
    for name in filter(given.__contains__, ("keep", "remove")):
        kept = listed_samples(genotypes.samples, given[name]) == (name == "keep")
        work.keep_samples(f"--{name}", kept[samples])
        samples &= kept
    for name in filter(given.__contains__, ("chr", "not_chr", "extract", "exclude")):
        listed = _on_chromosomes if name.endswith("chr") else _listed_variants
        kept = listed(genotypes.variants, given[name]) == (name in ("chr", "extract"))
        work.keep_snps(f"--{name.replace('_', '-')}", kept[snps])
        snps &= kept
    if "mind" in given:
        work.keep_samples("--mind", sample_missing_rates(work.view) <= given["mind"])
    if "geno" in given:
        work.keep_snps("--geno", work.view.missing_rates <= given["geno"])
    if "maf" in given:
        work.keep_snps("--maf", minor_allele_frequencies(work.view) >= given["maf"])
    return work


def filter_genotypes(genotypes: Genotypes, **filters: Unpack[Filters]) -> Genotypes:
    """A view after `keep`, `remove`, `chr`, `not_chr`, `extract`, `exclude`, `mind`, `geno` and `maf`."""
    return start_filtering(genotypes, filters).view
