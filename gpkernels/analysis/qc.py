"""Quality control: the shared filters, then regions, Hardy-Weinberg, LD pruning and outliers on the PCs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..data.chromosomes import chromosome_names, own_label
from ..data.filters import Filtering, Filters, start_filtering
from ..data.genotypes import Genotypes, as_genotypes
from ..data.regions import Region, Regions, parse_regions
from ..data.variant_lists import list_names
from ..errors import require_between, some
from ..runtime import log
from .hardy_weinberg import hardy_weinberg
from .pca import available_axes
from .pruning import Pruning, independent_snps

_PRUNING = "--indep-pairwise"


def _outside(variants: pd.DataFrame, regions: list[Region]) -> np.ndarray:
    codes, names = pd.factorize(chromosome_names(variants["CHROM"]))
    sizes = pd.Series(np.bincount(codes), names)
    regions = [region._replace(chromosome=own_label(region.chromosome, sizes)) for region in regions]
    if absent := {region.chromosome for region in regions} - set(names):
        log.warning(f"--exclude-region names chromosomes that have no SNPs: {some(sorted(absent))}")
    positions, outside = variants["POS"].to_numpy(), np.ones(len(variants), bool)
    for region, code in zip(regions, names.get_indexer(pd.Index([region.chromosome for region in regions]))):
        outside &= (codes != code) | (positions < region.start) | (positions > region.end)
    return outside


def _remove_outliers(work: Filtering, deviations: float, pcs: int, rounds: int, seed: int) -> None:
    """Outliers pull the axes towards themselves and can hide others, so the PCs are found anew each round."""
    for number in range(1, rounds + 1):
        scores = available_axes(work.view, pcs, seed=seed).scores
        kept = (np.abs(scores) <= deviations * scores.std(axis=0)).all(axis=1)
        work.keep_samples(f"--pca-outliers round {number}", kept)
        if kept.all():
            return
    log.warning(f"Round {rounds} still found outliers, so more may remain. Raise --outlier-rounds to go on.")


@dataclass
class QualityControl:
    genotypes: Genotypes  # what is left
    steps: pd.DataFrame  # step, kind (samples or SNPs), removed, left
    removed_samples: pd.DataFrame  # FID, IID, step
    removed_snps: pd.DataFrame  # CHROM, POS, ID, A1, A2, step

    @property
    def kept_snps(self) -> pd.Series:
        """The SNPs that are left, under names that `extract` takes."""
        return list_names(self.genotypes)

    @property
    def pruned_out(self) -> pd.Series:
        """The SNPs that LD pruning removed, under names that `exclude` takes."""
        return self.removed_snps["ID"][self.removed_snps["step"] == _PRUNING]


def _removed(
    work: Filtering, kind: str, table: Callable[[Genotypes], pd.DataFrame], columns: list[str]
) -> pd.DataFrame:
    parts = [
        table(view).loc[gone, columns].assign(step=step) for step, view, gone, what in work.removed if what == kind
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=[*columns, "step"], dtype="str")


def qc(
    genotypes: Any,
    *,
    exclude_region: Regions | None = None,
    hwe: float | None = None,
    indep_pairwise: tuple[int | str, int | str, float | str] | None = None,
    pca_outliers: float | None = None,
    pcs: int = 10,
    outlier_rounds: int = 5,
    seed: int = 1,
    **filters: Unpack[Filters],
) -> QualityControl:
    """Apply the filters of `filter_genotypes` and then these steps, in this order. None is on by default.

    exclude_region: such as `6:25-35Mb`; several, or a file of them.
    hwe: remove SNPs whose exact Hardy-Weinberg p-value is below this. A sex that is haploid there is not tested.
    indep_pairwise: window (SNPs, or as `200kb`), step and r2 of LD pruning.
    pca_outliers: remove samples beyond this many standard deviations on any of the top `pcs` PCs,
        for up to `outlier_rounds` rounds.
    """
    require_between("--hwe", hwe, 0, 1)
    require_between("--pca-outliers", pca_outliers, 1)
    require_between("--pcs", pcs, 1)
    require_between("--outlier-rounds", outlier_rounds, 1)
    regions = None if exclude_region is None else parse_regions(exclude_region)
    pruning = None if indep_pairwise is None else Pruning.parse(*indep_pairwise)

    work = start_filtering(as_genotypes(genotypes), filters)
    if regions is not None:
        work.keep_snps("--exclude-region", _outside(work.view.variants, regions))
    if hwe is not None:
        work.keep_snps("--hwe", hardy_weinberg(work.view) >= hwe)
    if pruning is not None:
        work.keep_snps(_PRUNING, independent_snps(work.view, pruning))
    if pca_outliers is not None:
        _remove_outliers(work, pca_outliers, pcs, outlier_rounds, seed)
    steps = [(step, what, int(gone.sum()), int((~gone).sum())) for step, _, gone, what in work.removed]
    return QualityControl(
        work.view,
        pd.DataFrame(steps, columns=["step", "kind", "removed", "left"]),
        _removed(work, "samples", lambda view: view.samples, ["FID", "IID"]),
        _removed(
            work, "SNPs", lambda view: view.variants.assign(ID=list_names(view)), ["CHROM", "POS", "ID", "A1", "A2"]
        ),
    )
