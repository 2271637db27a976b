"""How accurate G-BLUP could be at best: R^2 <= (1 - (1 - b)^2) h2 (de los Campos et al. 2013).

b is the regression of relationships at the markers on relationships at the causal loci. The causal loci
are unknown, so a random tenth of the SNPs, at most 5,000, stands in for them and the rest are the markers.
With fewer or rarer causal variants than that, this b and the ceiling err on the high side.
"""

from typing import Any

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.grm import snp_weights
from ..analysis.mixed import fit_mixed
from ..analysis.spectrum import Kernel

_CAUSAL_SHARE, _MOST_CAUSAL = 0.1, 5000
_PROBE_SAMPLES = 32


def heritabilities(cohort: Cohort, tasks: list[Task], kind: str = "standardized") -> dict[str, dict[str, Any]]:
    """REML estimates from all SNPs."""
    fits = fit_mixed(Kernel(cohort, kind), tasks) if tasks else ()
    return {tasks[i].trait: fit.statistics | fit.intervals() for i, fit in fits}


def estimate_b(training: Cohort, tested: Cohort, seed: int) -> float:
    """From the relationships of a few random samples of `tested` to every other sample of `training`."""
    rng, geno = np.random.default_rng(seed), training.geno
    weights = snp_weights(geno)
    causal = rng.permutation(geno.n_snps) < min(_CAUSAL_SHARE * geno.n_snps, _MOST_CAUSAL)
    probes = np.sort(rng.permutation(tested.geno.n_samples)[:_PROBE_SAMPLES])
    others = np.ones((geno.n_samples, len(probes)), bool)
    if tested is training:
        others[probes, np.arange(len(probes))] = False
    centred = tested.geno.subset(samples=probes).to_numpy(tested.view(None)[1]).T
    relationships = []
    for snps in (causal, ~causal):
        if not weights[snps].any():
            return np.nan
        scale = weights[snps] / (weights[snps] @ geno.variances[snps])
        relationships.append(geno.subset(snps=snps).dot(centred[snps] * scale[:, None])[others])
    covariance = np.cov(relationships)
    return float(np.clip(covariance[0, 1] / covariance[0, 0], 0, 1))


def ceiling(h2: float, b: float) -> dict[str, float]:
    r2 = (1 - (1 - b) ** 2) * h2
    return {"b": b, "r2": r2, "r": r2**0.5}
