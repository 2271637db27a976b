"""GRMs of one cohort, on all its SNPs or on subsets, sharing work between them."""

import numpy as np

from ..data.gcta import Grm
from ..data.genotypes import Genotypes
from ..data.gram import centred_gram
from ..kernels.algebra import Array, combination, send, zeros
from .grm import grm_on_device, snp_weights


class Relationships:
    """Selection asks for the top 100, 500, 1,000... SNPs in turn, and then for all but a few.

    Each subset is reached from whichever is nearest: nothing, the previous subset, or the full GRM.
    """

    def __init__(self, data: Genotypes | Grm) -> None:
        self._data = data
        self._full: dict[str, Array] = {}
        self._previous: tuple[str, np.ndarray, Array] | None = None

    def has_full(self, kind: str) -> bool:
        return kind in self._full

    def matrix(self, kind: str = "standardized", snps: np.ndarray | None = None) -> Array:
        """On the device, and not to be changed."""
        data = self._data
        if snps is None or isinstance(data, Grm):
            if kind not in self._full:
                if isinstance(data, Grm):
                    data.require_covariance()
                self._full[kind] = send(data.matrix) if isinstance(data, Grm) else grm_on_device(data, kind)
            return self._full[kind]
        if kind == "ibs":
            return grm_on_device(data.subset(snps=snps), kind)

        # Sums are kept on the scale of the full GRM's weights, so that they add and subtract.
        weights = snp_weights(data, kind)
        wanted = np.zeros(data.n_snps, bool)
        wanted[snps] = True
        starts: list[tuple[np.ndarray, Array]] = [(np.zeros_like(wanted), None)]
        if kind in self._full:
            starts.append((np.ones_like(wanted), self._full[kind]))
        if self._previous is not None and self._previous[0] == kind:
            starts.append(self._previous[1:])
        have, total = min(starts, key=lambda start: np.sum(start[0] != wanted))
        share = weights[wanted] @ data.variances[wanted]
        for sign, changed in ((1.0, wanted & ~have), (-1.0, have & ~wanted)):
            if weights[changed].any():
                change = centred_gram(data, weights * changed, share)
                total = change if total is None else combination([1.0, sign], [total, change])
        total = zeros(shape=(data.n_samples, data.n_samples)) if total is None else total
        self._previous = kind, wanted, total
        own = snp_weights(data.subset(snps=snps), kind)
        return combination([own.sum() / weights[wanted].sum() if own.any() else 0.0], [total])
