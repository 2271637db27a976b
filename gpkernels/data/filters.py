"""The sample and variant filters that every command shares."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd

from ..errors import InputError, require_between, some
from ..runtime import log
from .chromosomes import PLINK_NUMBERS, chromosome_names, own_label
from .genotypes import Genotypes
from .joining import locate
from .ploidy import allele_counts
from .tables import read_sample_table
from .text import are_files, read_text
from .variant_lists import Ids, listed_variants, lists_nothing


def listed_samples(samples: pd.DataFrame, ids: Ids) -> np.ndarray:
    """Which samples a file, a list of IDs or a mask names."""
    if isinstance(ids, np.ndarray) and ids.dtype == bool:
        return ids
    if are_files(ids):
        return np.logical_or.reduce([listed_samples(samples, path) for path in ids])
    if isinstance(ids, str | os.PathLike):
        empty = lists_nothing(read_text(ids), "IID")
        positions = np.empty(0, int) if empty else read_sample_table(ids, samples).positions
        if strangers := np.sum(positions < 0):
            log.info(f"{ids}: {strangers:,} of its {len(positions):,} samples are not in the genotypes")
    else:
        positions = locate(samples, [str(iid) for iid in ids], None, "The list of samples")
    return np.isin(np.arange(len(samples)), positions)


def listed_in_each(cohorts: list[pd.DataFrame], ids: Ids) -> list[np.ndarray]:
    """`listed_samples` for cohorts that may overlap. The list need not name someone in each."""
    key = ["IID"] if all(samples["IID"].is_unique for samples in cohorts) else ["FID", "IID"]
    everyone = pd.concat(cohorts).drop_duplicates(key, ignore_index=True)
    listed = pd.MultiIndex.from_frame(everyone.loc[listed_samples(everyone, ids), key])
    return [pd.MultiIndex.from_frame(samples[key]).isin(listed) for samples in cohorts]


def _on_chromosomes(geno: Genotypes, wanted: str | Iterable[object]) -> np.ndarray:
    names = chromosome_names(geno.variants["CHROM"])
    sizes = names.value_counts()
    present, labels = set(sizes.index), set[str]()
    for item in chromosome_names(wanted.replace(",", " ").split() if isinstance(wanted, str) else list(wanted)):
        span = None if item in present else re.fullmatch(r"(\d+)-(?:CHR)?(\d+)", item)
        if span is None:
            labels.add(own_label(item, sizes))
        else:
            # A range that goes past PLINK's numbers is one of autosomes.
            numbers = present | (set(PLINK_NUMBERS.values()) if span[2] in PLINK_NUMBERS.values() else set())
            labels |= {own_label(n, sizes) for n in numbers if n.isdecimal() and int(span[1]) <= int(n) <= int(span[2])}
    if absent := sorted(label for label in labels - present if not label.isdecimal()):
        log.warning(f"No SNP is on chromosome {some(absent)}. If it has a number here, give that.")
    return names.isin(labels).to_numpy()


def sample_missing_rates(geno: Genotypes) -> np.ndarray:
    return np.round(geno.dot(np.ones(geno.n_snps), np.array([0, 0, 0, 1]))) / geno.n_snps


def minor_allele_frequencies(geno: Genotypes) -> np.ndarray:
    counted, both = allele_counts(geno)
    return np.minimum(counted, both - counted) / np.maximum(both, 1)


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
        self.view = self.view.subset(samples=kept, reason=reason)

    def keep_snps(self, reason: str, kept: np.ndarray) -> None:
        self._record(reason, kept, "SNPs")
        self.view = self.view.subset(snps=kept)


class Filters(TypedDict, total=False):
    """PLINK's filters of the same names. IDs are a file, a list, or a list of `Path`s."""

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
        listed = _on_chromosomes if name.endswith("chr") else listed_variants
        kept = listed(genotypes, given[name]) == (name in ("chr", "extract"))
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
