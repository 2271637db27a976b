"""Finding a model's variants in another cohort, whatever its order, names, counted allele and strand."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError, require_between, some
from ..runtime import log
from .alleles import names_alleles
from .coverage import sample_coverage, too_sparse, variance_shares
from .genotypes import VARIANT_DEFAULTS, Genotypes
from .pairing import STATUSES, UNCALLED, Pairing, Wanted, pair_variants
from .reference_calls import count_reference
from .sources import Realigned
from .unnamed_alleles import matrix_as_cohort, require_same_coding

MIN_OVERLAP = 0.75


@dataclass
class Match:
    genotypes: Genotypes  # the cohort, in the wanted order and counting the wanted A1
    pairing: Pairing
    calls: np.ndarray  # how many each variant has; 0 for one that no score uses
    report: dict[str, float]

    def coverage(
        self, shares: np.ndarray, least: float | np.ndarray, consequence: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's coverage (samples, scores), and where it is too low."""
        coverage = sample_coverage(self.genotypes, self.calls, shares)
        if (sparse := too_sparse(coverage, least)).any():
            names = self.genotypes.samples["IID"][sparse.any(axis=1)]
            log.warning(
                f"{len(names):,} samples ({some(names, 3)}) have calls for less than {np.max(least):.0%} of the score "
                f"variance, so they {consequence}. Impute them, or lower --min-overlap to accept shrunken values."
            )
        return coverage, sparse


def match_variants(
    wanted: Wanted, genotypes: Any, min_overlap: float = MIN_OVERLAP, trust_coding: bool = False
) -> Match:
    """Align a `Genotypes` or a matrix to the `wanted` variants. Those not found become missing calls.

    Too small a matched share of any score is an error. So are frequencies that point to another coding, where no
    allele names vouch for it and `trust_coding` does not.
    """
    require_between("--min-overlap", min_overlap, 0, 1)
    cohort = genotypes if isinstance(genotypes, Genotypes) else matrix_as_cohort(genotypes, wanted)
    pairing = pair_variants(wanted, cohort)
    source = count_reference(pairing, wanted, cohort)
    realigned = Realigned(source, pairing.rows, pairing.swapped, cohort.n_samples)
    aligned = Genotypes(realigned, cohort.samples, wanted.variants[list(VARIANT_DEFAULTS)])
    aligned.left_out = cohort.left_out

    importance = wanted.importance.reshape(aligned.n_snps, -1)
    shares = variance_shares(importance[:, importance.any(axis=0)] if importance.any() else importance)
    used, found, calls = shares.any(axis=1), pairing.rows >= 0, np.zeros(aligned.n_snps)
    if used.mean() > 0.5:  # counted whole, the calls stay on a GPU for the passes that follow
        calls[used] = aligned.sums[0][used]
    elif (used & found).any():
        calls[used & found] = aligned.subset(snps=used & found).sums[0]
    pairing.status[used & found & (calls == 0)] = UNCALLED
    snp_share, share = np.mean(calls[used] > 0), np.min((calls > 0) @ shares)
    counts = dict(zip(STATUSES, np.bincount(pairing.status[used], minlength=len(STATUSES)).tolist()))
    summary = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    # A sample that is alone lacks every SNP that it has no call for, and may lack as many as in a batch.
    if min(np.min(found @ shares), share / wanted.own_coverage) < min_overlap - 1e-9 or not calls.any():
        if names_alleles(wanted.variants) != names_alleles(cohort.variants):
            raise InputError(
                "Only one side names its alleles, so there is no telling which is counted. A model from a marker "
                "table predicts only other marker tables, and the reverse."
            )
        raise InputError(
            f"The genotypes cover only {share:.1%} of the score variance ({summary}). Variants are matched by ID "
            f"({some(wanted.variants['ID'], 2)} against {some(cohort.variants['ID'], 2)}) or by position, and then by "
            f"alleles. Check the IDs and the genome build, impute a sparser chip, or lower --min-overlap from "
            f"{min_overlap:g}."
        )
    if not trust_coding and (cohort is not genotypes or not names_alleles(wanted.variants)):
        require_same_coding(wanted, aligned)
    log.info(f"Matched {snp_share:.1%} of the SNPs and {share:.1%} of the score variance: {summary}")
    return Match(aligned, pairing, calls, {**counts, "snp_share": float(snp_share), "variance_share": float(share)})
