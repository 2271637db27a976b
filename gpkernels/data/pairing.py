"""Choosing, for each variant of a model or score, the row of a cohort that stands for it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .alleles import candidate_pairs
from .call_coding import CallCoding
from .genotypes import VARIANT_DEFAULTS, Genotypes

STATUSES = ("exact", "swapped", "flipped", "reference", "ambiguous", "mismatched", "uncalled", "absent")
EXACT, SWAPPED, FLIPPED, REFERENCE, AMBIGUOUS, MISMATCHED, UNCALLED, ABSENT = range(len(STATUSES))
_FEW_FLIPS = 0.1  # of the SNPs whose alleles show their strand
_DRIFT = 0.1  # in frequency, between cohorts of one population


@dataclass
class Wanted:
    """The variants to find, and what is known of the cohort that they came from."""

    variants: pd.DataFrame
    frequencies: np.ndarray  # of A1; NaN where unknown
    importance: np.ndarray  # (variants, scores): each variant's part in the variance of each score
    coding: CallCoding = field(default_factory=CallCoding)
    own_coverage: float = 1.0
    published: bool = False  # its rows are weights, of which a variant may have several


@dataclass
class Pairing:
    """An entry per wanted variant."""

    rows: np.ndarray  # of the cohort's source, or -1
    swapped: np.ndarray
    status: np.ndarray

    def drop(self, which: np.ndarray | pd.Series, status: int) -> None:
        self.rows[which], self.swapped[which], self.status[which] = -1, False, status


def _with_frequencies(pairs: pd.DataFrame, wanted: Wanted, cohort: Genotypes) -> pd.DataFrame:
    """Add the number of `calls`, and whether frequencies `confirmed` or `contradicted` the alleles' order."""
    doubtful = (pairs["palindromic"] & pairs["flipped"].any()) | pairs["indel"] | pairs.duplicated("row", keep=False)
    calls, now = np.zeros((2, len(pairs)))
    if doubtful.any():
        view = cohort.subset(snps=pairs["found"][doubtful].to_numpy())
        calls[doubtful], now[doubtful] = view.sums[0], view.frequencies
    now, before = np.where(pairs["swapped"], 1 - now, now), wanted.frequencies[pairs["row"]]
    gap, gap_if_reversed = np.abs(now - before), np.abs(1 - now - before)
    # One draw a sample and not two, to allow for inbred lines.
    error = np.sqrt(np.maximum(before * (1 - before), 0.01) / np.maximum(calls, 1e-9))
    return pairs.assign(
        calls=calls,
        confirmed=(gap + 2 * error < gap_if_reversed) & (gap < 2 * _DRIFT),
        contradicted=(gap > gap_if_reversed) & (gap > np.maximum(3 * error, _DRIFT)),
    )


def _may_be_mirrors(pairs: pd.DataFrame) -> pd.Series:
    """Without REF, an insertion's alleles are those of the deletion at its place, in the other order."""
    strength = pairs["named"].where(pairs["indel"], False)
    best = pairs["indel"] & (strength == strength.groupby(pairs["row"]).transform("max"))
    both_orders = pairs["swapped"].where(best).groupby(pairs["row"]).transform("nunique") > 1
    needs_proof = both_orders | (pairs["swapped"] & ~pairs["named"])
    beyond_doubt = pairs["named"] & ~pairs["swapped"] & ~both_orders
    return pairs["indel"] & ~beyond_doubt & (pairs["contradicted"] | (needs_proof & ~pairs["confirmed"]))


def _best_pairs(pairs: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """At most one pair for each wanted variant."""
    evidence = 4 * pairs["named"] + 2 * pairs["placed"] + ~pairs["flipped"]
    most = pairs["calls"].where(pairs["placed"] & ~pairs["flipped"], 0).groupby(pairs["row"]).transform("max")
    # Where a model has twin rows too, the first takes the first, and so on, however well they are called.
    twins = pairs.assign(evidence=evidence).duplicated(["found", "evidence"], keep=False) & (not wanted.published)
    order = [
        pairs["found"],
        pairs["row"],
        -pairs["calls"].mask(twins, 0),
        -evidence,
        (2 * pairs["calls"] < most) & ~twins,
    ]
    pairs = pairs.iloc[np.lexsort(order)]
    if wanted.published:
        return pairs.drop_duplicates("row")
    # Differently named SNPs may share a place, as on a genetic map, so only an unnamed one may share another's row.
    may_share = pairs[pairs["placed"] & (pairs["named"] | wanted.variants["ID"].eq(".").to_numpy()[pairs["row"]])]
    rounds = []
    while len(pairs):
        rounds.append(chosen := pairs[~pairs.duplicated("row") & ~pairs.duplicated("found")])
        pairs = pairs[~pairs["row"].isin(chosen["row"]) & ~pairs["found"].isin(chosen["found"])]
    return pd.concat([*rounds, may_share]).drop_duplicates("row")


def pair_variants(wanted: Wanted, cohort: Genotypes) -> Pairing:
    count, keys = len(wanted.variants), [name for name in VARIANT_DEFAULTS if name != "CM"]
    if not wanted.published and wanted.variants[keys].equals(cohort.variants[keys]):
        return Pairing(cohort.stream.index.copy(), np.zeros(count, bool), np.full(count, EXACT))

    result = Pairing(np.full(count, -1), np.zeros(count, bool), np.full(count, ABSENT))
    pairs = candidate_pairs(wanted.variants, cohort.variants)
    if wanted.coding.a2_is_ref and cohort.coding.a2_is_ref:
        # REF can change between genome builds, and so only at one place does it settle the matter.
        settled = pairs["indel"] & pairs["placed"]
        pairs = pairs.assign(agree=pairs["agree"] & ~(settled & pairs["swapped"]), indel=pairs["indel"] & ~settled)
    result.status[pairs["row"][~pairs["agree"]]] = MISMATCHED
    pairs = _with_frequencies(pairs[pairs["agree"]], wanted, cohort)
    if pairs["indel"].any():
        mirrors = _may_be_mirrors(pairs)
        result.status[pairs["row"][mirrors]], pairs = AMBIGUOUS, pairs[~mirrors]

    pairs = _best_pairs(pairs, wanted)
    result.rows[pairs["row"]], result.swapped[pairs["row"]] = cohort.stream.index[pairs["found"]], pairs["swapped"]
    result.status[pairs["row"]] = np.where(pairs["flipped"], FLIPPED, np.where(pairs["swapped"], SWAPPED, EXACT))
    if pairs["flipped"].any():
        many = pairs["flipped"][~pairs["palindromic"] & ~pairs["indel"]].mean() > _FEW_FLIPS
        result.drop(pairs["row"][pairs["palindromic"] & (pairs["contradicted"] | many)], AMBIGUOUS)
    return result
