"""Counts that no single row of a cohort holds: of REF beside several ALTs, and where a VCF lists no variant."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from ..errors import InputError, some
from ..kernels import decode
from .alleles import UNKNOWN_ALLELES, on_same_chromosomes, places
from .genotypes import PLACEHOLDERS, Genotypes
from .pairing import ABSENT, AMBIGUOUS, MISMATCHED, REFERENCE, Pairing, Wanted
from .scratch import block_rows, spill
from .sources import Source

LEAST_COHORT = 50  # samples, for their mean to stand in for a population's


@dataclass
class _Extended:
    """A source with more rows after its own."""

    parent: Source
    first_extra: int
    extra: np.ndarray

    @property
    def packed(self) -> bool:
        return self.parent.packed

    def rows(self, index: np.ndarray) -> np.ndarray:
        added = index >= self.first_extra
        calls = self.parent.rows(np.where(added, 0, index))
        calls[added] = self.extra[index[added] - self.first_extra]
        return calls


def _covering_blocks(ours: np.ndarray, theirs: np.ndarray, cohort: Genotypes) -> np.ndarray:
    """For each of our places, the source row of a reference block that covers it, or -1."""
    assert cohort.source_records is not None
    table = cohort.source_variants
    lengths = cohort.source_records["END"].to_numpy() - table["POS"].to_numpy()
    filtered = ~table["A1"].isin(PLACEHOLDERS).to_numpy()
    filtered[cohort.stream.index] = False
    blocks = np.flatnonzero((lengths >= 0) & (theirs >= 0) & ~filtered)
    if not len(blocks):
        return np.full(len(ours), -1)
    blocks = blocks[np.argsort(theirs[blocks], kind="stable")]
    last = blocks[np.searchsorted(theirs[blocks], ours, "right") - 1]
    return np.where((theirs[last] <= ours) & (ours <= theirs[last] + lengths[last]), last, -1)


def _fill_with_reference(pairing: Pairing, wanted: Wanted, cohort: Genotypes, all_reference: int) -> None:
    """Give variants that have no row a reference block's calls, or the row `all_reference`."""
    table = cohort.source_variants
    ours, theirs = places(wanted.variants, table)
    filtered = np.setdiff1d(theirs[~table["A1"].isin(PLACEHOLDERS)], theirs[cohort.stream.index])
    lacking = np.isin(pairing.status, [ABSENT, MISMATCHED]) & ~np.isin(ours, filtered)
    lacking &= on_same_chromosomes(ours, theirs[cohort.stream.index])
    block = _covering_blocks(ours, theirs, cohort)
    # On another genome build nothing matches, which does not make everything reference.
    unlisted = lacking & (block < 0) & cohort.coding.absent_as_ref & (pairing.rows >= 0).any()
    covered = (lacking & (block >= 0)) | unlisted

    # Which allele is REF: the model knows, or the cohort has a record that starts there.
    one, two = (wanted.variants[name].str.upper() for name in ("A1", "A2"))
    bases = pd.Series(table["A2"].str[0].str.upper().array, theirs).drop(-1, errors="ignore")
    base = pd.Series(bases[~bases.index.duplicated()].reindex(ours).array, one.index)
    stated, snp = base.notna().to_numpy(), ((one.str.len() == 1) & (two.str.len() == 1)).to_numpy()
    if wanted.coding.a2_is_ref:
        first_is_ref, second_is_ref = np.zeros(len(ours), bool), ~stated | (two.str[0] == base).to_numpy()
    else:
        first_is_ref = snp & (one == base).to_numpy()
        second_is_ref = snp & stated & ~first_is_ref & ((two == base) | two.isin(UNKNOWN_ALLELES)).to_numpy()
    known = covered & (first_is_ref | second_is_ref)
    pairing.rows[known] = np.where(unlisted, all_reference, block)[known]
    pairing.swapped[known], pairing.status[known] = first_is_ref[known], REFERENCE
    pairing.status[covered & ~known] = np.where(stated & snp, MISMATCHED, AMBIGUOUS)[covered & ~known]
    if (lost := unlisted & (pairing.status == AMBIGUOUS)).any() and cohort.n_samples < LEAST_COHORT:
        examples = wanted.variants["CHROM"][lost] + ":" + wanted.variants["POS"][lost].astype("str")
        raise InputError(
            f"--absent-as-ref: {lost.sum():,} variants ({some(examples, 2)}) are not in the VCF, and the model or "
            "score does not say which of their alleles is REF. Call the samples at those positions too."
        )


def _other_alts(pairing: Pairing, cohort: Genotypes) -> pd.DataFrame:
    """For each wanted `variant` that counts A2 at a site with several ALTs, the source `row` of every ALT."""
    table, records = cohort.source_variants, cohort.source_records
    record = np.arange(len(table)) if records is None else records["RECORD"].to_numpy()
    counts_a2 = np.flatnonzero(pairing.swapped & (pairing.status < REFERENCE))
    alts = table.assign(row=table.index, record=record)[table["POS"].isin(table["POS"].iloc[pairing.rows[counts_a2]])]
    alts = alts[~alts["A1"].isin(UNKNOWN_ALLELES) & ~alts["A2"].isin(UNKNOWN_ALLELES)]
    alts = alts if records is None else alts[records["END"].to_numpy()[alts["row"]] == 0]
    chosen = pd.DataFrame({"variant": counts_a2, "row": pairing.rows[counts_a2]}).merge(alts, on="row")
    placed = alts[(alts["POS"] > 0) & (alts["CHROM"] != "0")]
    # A split record's parts still share their place and REF. So do neighbours on a genetic map, under other IDs.
    split = chosen.merge(placed, on=["CHROM", "POS", "A2"], suffixes=("_own", ""))
    alike = (split["A1"].str.len() == split["A1_own"].str.len()) & (split["A1"] != split["A1_own"])
    split = split[alike & ((split["ID"] == split["ID_own"]) | cohort.coding.a2_is_ref)]
    whole = chosen[["variant", "record"]].merge(alts, on="record")
    rows = pd.concat([whole, split[whole.columns]]).drop_duplicates(["variant", "A1"])
    return rows.loc[rows.duplicated("variant", keep=False).to_numpy(), ["variant", "row"]].sort_values("variant")


def _summed(cohort: Genotypes, rows: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
    """Calls that count all the alleles of each run of `rows`."""
    source, step = cohort.stream.source, block_rows(cohort.n_samples)
    bounds = np.append(starts, len(rows))
    for first in range(0, len(starts), step):
        runs = bounds[first : first + step + 1]
        counts = Genotypes(source, cohort.samples, cohort.source_variants, rows[runs[0] : runs[-1]]).to_numpy().T
        yield decode.encode(np.minimum(np.add.reduceat(counts, runs[:-1] - runs[0]), 2), source.packed)


def count_reference(pairing: Pairing, wanted: Wanted, cohort: Genotypes) -> Source:
    """Mend `pairing`, and return the source that its rows then refer to."""
    source, size, records = cohort.stream.source, len(cohort.source_variants), cohort.source_records
    if cohort.coding.absent_as_ref or (records is not None and records["END"].any()):
        _fill_with_reference(pairing, wanted, cohort, size)
    alts = _other_alts(pairing, cohort)
    if alts.empty and not cohort.coding.absent_as_ref:
        return source
    variants, starts = np.unique(alts["variant"], return_index=True)
    pairing.rows[variants] = size + 1 + np.arange(len(variants))
    all_reference = decode.encode(np.zeros((1, cohort.n_samples), np.float32), source.packed)
    extra = spill(chain([all_reference], _summed(cohort, alts["row"].to_numpy(), starts)))
    assert extra is not None
    return _Extended(source, size, extra)
