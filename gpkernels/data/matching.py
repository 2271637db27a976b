"""Finding a model's variants in another cohort, whatever its order, names, counted allele and strand."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..errors import InputError, require_between, some
from ..runtime import log
from .chromosomes import chromosome_names
from .genotypes import VARIANT_DEFAULTS, Genotypes
from .sources import Realigned

STATUSES = ("exact", "swapped", "flipped", "ambiguous", "absent")
EXACT, SWAPPED, FLIPPED, AMBIGUOUS, ABSENT = range(5)
MIN_OVERLAP = 0.75
_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C"}
_UNKNOWN = 0
_BEYOND_CHANCE, _CODING_RATIO = 4.0, 1.6  # standard errors; a ratio of mean frequencies


@dataclass
class Match:
    genotypes: Genotypes  # the cohort, in the reference's order and counting its A1
    report: dict[str, float]


def names_alleles(variants: pd.DataFrame) -> bool:
    return not variants[["A1", "A2"]].eq("0").all(axis=None)


def _candidates(reference: pd.DataFrame, cohort: pd.DataFrame) -> pd.DataFrame:
    """Pairs of rows with the same ID or the same place. `evidence` is 3 for both, 2 for the ID alone."""
    both = pd.concat([reference[["CHROM", "ID", "POS"]], cohort[["CHROM", "ID", "POS"]]], ignore_index=True)
    chromosome = chromosome_names(both["CHROM"])
    placed = (both["POS"] > 0) & (chromosome != "0")
    place = np.where(placed, pd.factorize(chromosome)[0] * 2**40 + both["POS"], -1)
    name = np.where(both["ID"] != ".", pd.factorize(both["ID"])[0], -1)
    row = np.r_[: len(reference), : len(cohort)]
    ours = np.arange(len(both)) < len(reference)

    def join(evidence: int, *keys: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame({"row": row, **{f"key{k}": key for k, key in enumerate(keys)}})
        on = list(table.columns[1:])
        sides = [table[side & (np.min(keys, axis=0) >= 0)] for side in (ours, ~ours)]
        # A key that hundreds of variants share identifies none of them, and would square the work.
        left, right = (side[side.groupby(on)["row"].transform("size") <= 8] for side in sides)
        return left.merge(right, on=on, suffixes=("", "_found"))[["row", "row_found"]].assign(evidence=evidence)

    return pd.concat([join(3, name, place), join(2, name), join(1, place)], ignore_index=True)


def _allele_codes(reference: pd.DataFrame, cohort: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Integer alleles (2, variants) of both tables, and each code's complement or -1."""
    columns = [pd.Series(["0"]), reference["A1"], reference["A2"], cohort["A1"], cohort["A2"]]
    codes, alleles = pd.factorize(pd.concat(columns, ignore_index=True).str.upper().replace(".", "0"))
    complement = alleles.get_indexer(alleles.map(lambda allele: _COMPLEMENT.get(allele, "")))
    complement[_UNKNOWN] = _UNKNOWN
    ours, theirs = np.split(codes[1:], [2 * len(reference)])
    return ours.reshape(2, -1), theirs.reshape(2, -1), complement


def _agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Whether allele pairs match in this order. PLINK writes 0 for an allele that it never saw."""
    unknown = (ours == _UNKNOWN) | (theirs == _UNKNOWN)
    same = ours == theirs
    return (same | unknown).all(axis=0) & ((same & ~unknown).any(axis=0) | same.all(axis=0))


def _palindromic(variants: pd.DataFrame) -> np.ndarray:
    return (variants["A1"].str.upper().map(_COMPLEMENT) == variants["A2"].str.upper()).to_numpy()


def _match(reference: pd.DataFrame, cohort: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per reference variant: its row in the cohort or -1, whether A1 and A2 are exchanged, and its status."""
    position, swapped = np.full(len(reference), -1), np.zeros(len(reference), bool)
    status = np.full(len(reference), ABSENT)
    keys = ["CHROM", "ID", "POS", "A1", "A2"]
    if reference[keys].equals(cohort[keys]):
        return np.arange(len(reference)), swapped, np.full(len(reference), EXACT)

    row, found, evidence = _candidates(reference, cohort).to_numpy(int).T
    ours, theirs, complement = _allele_codes(reference, cohort)
    ours, theirs = ours[:, row], theirs[:, found]
    turned = complement[theirs]
    # 0 same, 1 exchanged, 2 and 3 likewise on the other strand.
    ways = np.array([_agree(ours, other) for other in (theirs, theirs[::-1], turned, turned[::-1])])
    # One known allele on each side says nothing about the strand: C and G may be the two alleles of one SNP.
    ways[2:] &= (ours != _UNKNOWN).all(axis=0) | (theirs != _UNKNOWN).all(axis=0)
    way = ways.argmax(axis=0)
    pairs = pd.DataFrame({"row": row, "found": found, "way": way, "rank": 2 * evidence + (way < 2)})
    pairs = pairs[ways.any(axis=0)].sort_values(["rank", "row", "found"], ascending=[False, True, True])
    # Among equal candidates, such as unnamed variants at one place, the first takes the first, and so on.
    while len(pairs):
        chosen = pairs[~pairs.duplicated("row") & ~pairs.duplicated("found")]
        position[chosen["row"]], swapped[chosen["row"]] = chosen["found"], chosen["way"] % 2 == 1
        status[chosen["row"]] = np.minimum(chosen["way"], FLIPPED)
        pairs = pairs[(position[pairs["row"]] < 0) & ~pairs["found"].isin(chosen["found"])]

    if (status == FLIPPED).any():
        # Either side may name only one allele.
        dropped = (_palindromic(reference) | _palindromic(cohort)[position]) & (position >= 0)
        position[dropped], status[dropped] = -1, AMBIGUOUS
    return position, swapped, status


def match_variants(
    reference: pd.DataFrame, cohort: Genotypes, importance: np.ndarray, min_overlap: float = MIN_OVERLAP
) -> Match:
    """Align `cohort` to `reference`. Absent variants become missing calls.

    `importance` (variants, scores) is each variant's part in the variance of each score. Too small a
    matched share of any score is an error.
    """
    require_between("--min-overlap", min_overlap, 0, 1)
    position, swapped, status = _match(reference, cohort.variants)
    importance = importance.reshape(len(reference), -1).astype(float)
    totals, present = importance.sum(axis=0), position >= 0
    used = importance.any(axis=1) if totals.any() else np.ones(len(reference), bool)
    snp_share = present[used].mean()
    share = np.min((present @ importance)[totals > 0] / totals[totals > 0]) if totals.any() else snp_share
    counts = dict(zip(STATUSES, np.bincount(status[used], minlength=len(STATUSES)).tolist()))
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    if share < min_overlap - 1e-9 or not present.any():
        if len({names_alleles(table) for table in (reference, cohort.variants)}) == 2:
            raise InputError(
                "Only one side names its alleles, so there is no telling which is counted. A model from a marker "
                "table predicts only other marker tables, and the reverse."
            )
        raise InputError(
            f"The genotypes cover only {share:.1%} of the score variance ({summary}). Variants are matched by ID "
            f"({some(reference['ID'], 2)} against {some(cohort.variants['ID'], 2)}) or by position, and then by "
            f"alleles. Check the IDs and the genome build, or lower --min-overlap from {min_overlap:g}."
        )
    log.info(f"Matched {snp_share:.1%} of the SNPs and {share:.1%} of the score variance: {summary}")
    rows = np.where(present, cohort.stream.index[position], -1)
    source = Realigned(cohort.stream.source, rows, swapped, cohort.n_samples)
    aligned = Genotypes(source, cohort.samples, reference[list(VARIANT_DEFAULTS)])
    return Match(aligned, {**counts, "snp_share": float(snp_share), "variance_share": float(share)})


def warn_of_other_coding(trained: np.ndarray, aligned: Genotypes) -> None:
    """Where no allele names vouch for the counts, compare their frequencies with the `trained` ones.

    Drift and selection move frequencies both ways, but another coding halves or doubles all of one allele's.
    """
    called = aligned.sums[0] > 0
    before, now = trained[called], aligned.frequencies[called]
    if len(before) < 2:
        return
    ratios = np.array([now.mean(), 1 - now.mean()]) / np.maximum([before.mean(), 1 - before.mean()], 1e-9)
    shifted = abs(now.mean() - before.mean()) * len(now) ** 0.5 > _BEYOND_CHANCE * np.std(now - before)
    opposed = np.cov(before, now)[0, 1] * len(now) ** 0.5 < -_BEYOND_CHANCE * before.std() * now.std() - 1e-9
    if opposed:
        log.warning("Alleles that were common in training are rare here. Check that both count the same allele.")
    elif shifted and (ratios.max() > _CODING_RATIO or ratios.min() < 1 / _CODING_RATIO):
        log.warning(
            f"The mean genotype is {2 * now.mean():.2f} here but was {2 * before.mean():.2f} in training. Check that "
            "both have the same coding (--marker-coding) and count the same allele."
        )
