"""What mixed-model scans need of P where no n x n matrix can be held.

Scores x'Py are exact. In their variance x'Px, the part along the leading eigenvectors is computed for each SNP.
The rest is taken to be a constant times its least-squares value, and the constant is measured on random SNPs.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from ..kernels import association as kernels
from ..kernels.algebra import fetch
from .association import LEAST_FREE_VARIANCE, Counts, Information, by_column
from .cohort import Cohort
from .iterative_reml import LEADING_VECTORS, Block
from .krylov import Ritz, in_lockstep
from .spectrum import Kernel

_GAUGE_SNPS = 32
_LARGEST_TAU = 100.0


class Calibration(NamedTuple):
    """P is about factor S + V diag(shares - factor) V', for the leading eigenvectors V."""

    block: Block
    ritz: Ritz
    shares: np.ndarray
    factor: float
    spread: float  # relative standard deviation of the error in x'Px, over the random SNPs

    @classmethod
    def of(cls, block: Block, ritz: Ritz, ratio: float) -> "Calibration":
        top, shares = ritz.leading(LEADING_VECTORS), 1 / (1 + ratio * ritz.values)
        squares = ritz.coordinates[:, block.gauged] ** 2
        squares = squares[:, squares.sum(axis=0) > 1e-8 * np.sum(block.root**2)]  # not all in the fixed effects
        if (rest := squares[~top].sum()) <= 1e-6 * squares.sum():
            return cls(block, ritz, shares[top], shares[top].max(initial=0) or 1.0, 0.0)
        factor = np.sum(shares[~top] @ squares[~top]) / rest
        spread = np.std(np.where(top, shares, factor) @ squares / (shares @ squares))
        return cls(block, ritz, shares[top], float(factor), float(spread))

    @property
    def summary(self) -> dict[str, Any]:
        return {"solver": "iterative", "calibration": self.factor, "calibration_spread": self.spread}


def gauge_snps(cohort: Cohort, snps: np.ndarray | None) -> np.ndarray:
    """A few of the SNPs to be tested, as centred columns."""
    geno, table = cohort.view(snps)
    chosen = np.sort(np.random.default_rng(cohort.seed).permutation(np.flatnonzero(geno.variances))[:_GAUGE_SNPS])
    return geno.subset(snps=chosen).to_numpy(table[chosen])


def calibrated_scores(
    cohort: Cohort, snps: np.ndarray | None, counts: Counts, fits: list[tuple[Calibration, np.ndarray]]
) -> list[tuple[np.ndarray, Information]]:
    """For several (calibration, py) from one block."""
    (geno, table), (block, ritz, *_) = cohort.view(snps), fits[0][0]
    fixed, leading = block.qr[0], fetch(ritz.eigenvectors(ritz.leading(LEADING_VECTORS)))
    # The first column of `owner` takes out the fixed effects alone, which tells what can be tested.
    owner = np.ones((fixed.shape[1] + leading.shape[1], 1 + len(fits)), np.float32)
    owner[fixed.shape[1] :] = np.column_stack(
        [0 * fits[0][0].shares, *(1 - own.shares / own.factor for own, _ in fits)]
    )
    columns = np.column_stack([*(py for _, py in fits), block.root * fixed, block.root * leading])
    shared = geno.pad_samples(columns), owner, geno.pad_samples(block.root**2)
    scores, explained, [total] = by_column(
        geno, "Testing SNPs", kernels.weighted_sums, (table.astype(np.float32),), shared
    )
    plain, *mixed = total - explained
    free = plain > LEAST_FREE_VARIANCE * total
    return [
        (score, Information.of(own.factor * np.maximum(value, 1e-6 * total), free, counts))
        for score, value, (own, _) in zip(scores, mixed, fits)
    ]


class _WorkingBlock(Block):
    """The working response of a logistic model, whose residual variance is known to be 1 / weight."""

    def ratios(self, ritz: Ritz) -> np.ndarray:
        copies, squares, d = self.copies(ritz), ritz.coordinates[:, 0] ** 2, ritz.values

        def slope(tau: float) -> float:
            return np.sum(d / (1 + tau * d) * (squares / (1 + tau * d) - copies))

        if slope(0) <= 0 or slope(_LARGEST_TAU) >= 0:
            return np.array([_LARGEST_TAU * (slope(0) > 0)])
        return np.array([brentq(slope, 0, _LARGEST_TAU)])


def iterative_step(
    kernel: Kernel, train: np.ndarray, start: float, weights: np.ndarray, working: np.ndarray
) -> tuple[float, np.ndarray, Block]:
    """A step of `fit_pql`. One Krylov space serves every tau, so it goes straight to the best from any `start`."""
    all_weights, response = np.ones(len(train)), np.zeros((len(train), 1))
    all_weights[train], response[train, 0] = weights, working
    block = _WorkingBlock(kernel, train, all_weights, response)
    [ritz] = in_lockstep(kernel.multiply, [block.lanczos()])
    tau = block.ratios(ritz)
    [(pz, *_)] = in_lockstep(kernel.multiply, [block.solve(ritz, tau)])
    return float(tau[0]), pz[train, 0], block


def calibrate_last_step(block: Block, snps: np.ndarray | None) -> Calibration:
    """The random SNPs can double the work of a step, so only the last is run with them."""
    gauged = replace(block, gauges=gauge_snps(block.kernel.cohort, snps))
    [ritz] = in_lockstep(block.kernel.multiply, [gauged.lanczos()])
    return Calibration.of(gauged, ritz, gauged.ratios(ritz)[0])
