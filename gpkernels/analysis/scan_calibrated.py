"""What mixed-model scans need of P where no n x n matrix can be held.

Scores x'Py are exact. In their variance x'Px, the part along the leading eigenvectors is computed for each SNP.
The rest is taken to be a constant times its least-squares value, and the constant is measured on random SNPs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from ..kernels import association as kernels
from ..kernels.algebra import fetch, zeros
from ..runtime import log
from .association import LEAST_FREE_VARIANCE, Counts, Information, by_column, scanned
from .chromosomes_out import IN_EVERY_GRM, Genome, Part
from .cohort import Cohort
from .iterative_reml import LEADING_VECTORS, Block
from .krylov import Ritz, conjugate_gradients, in_lockstep
from .spectrum import Kernel

_GAUGE_SNPS = 32
_LARGEST_TAU = 100.0
_RESIDUAL = 1e-3  # relative; a z statistic errs by about as much


class Calibration(NamedTuple):
    """P is about factor S + V diag(shares - factor) V', for the `leading` eigenvectors V."""

    block: Block
    leading: np.ndarray
    shares: np.ndarray
    factor: float
    spread: float  # relative standard deviation of the error in x'Px, over the random SNPs

    @classmethod
    def all_of(cls, block: Block, ritz: Ritz, ratios: Iterable[float]) -> list["Calibration"]:
        """For a block that started with the random SNPs."""
        top, squares = ritz.leading(LEADING_VECTORS), ritz.coordinates[:, block.gauged] ** 2
        leading, result = fetch(ritz.eigenvectors(top)), []
        for shares in (1 / (1 + ratio * ritz.values) for ratio in ratios):
            sums = shares @ squares, shares[top] @ squares[top], squares[~top].sum(axis=0)
            result.append(cls(block, leading, shares[top], *_gauge(block, *sums, shares[top])))
        return result

    @property
    def summary(self) -> dict[str, Any]:
        return {"solver": "iterative", "calibration": self.factor, "calibration_spread": self.spread}


def _gauge(
    block: Block, exact: np.ndarray, along: np.ndarray, rest: np.ndarray, shares: np.ndarray
) -> tuple[float, float]:
    """The factor and spread, from each random SNP's x'Px, its leading part, and the square of the SNP's other part."""
    exact, along, rest = np.stack([exact, along, rest])[:, along + rest > 1e-8 * np.sum(block.root**2)]
    if rest.sum() <= 1e-6 * (along + rest).sum():
        return shares.max(initial=0) or 1.0, 0.0
    factor = max(np.sum(exact - along) / rest.sum(), 1e-12)
    return float(factor), float(np.std((along + factor * rest) / exact))


def gauge_snps(cohort: Cohort, snps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few of these SNPs at random, and their centred columns."""
    chosen = np.sort(
        np.random.default_rng(cohort.seed).permutation(snps[cohort.geno.variances[snps] > 0])[:_GAUGE_SNPS]
    )
    geno, table = cohort.view(chosen)
    return chosen, geno.to_numpy(table)


def calibrated_scores(
    cohort: Cohort, snps: np.ndarray, counts: Counts, calibrations: list[Calibration], pys: list[np.ndarray]
) -> list[tuple[np.ndarray, Information]]:
    """For several fits with the same leading eigenvectors."""
    (geno, table), (block, leading, *_) = scanned(cohort, snps, counts.frequency), calibrations[0]
    fixed = block.qr[0]
    # The first column of `owner` takes out the fixed effects alone, which tells what can be tested.
    owner = np.ones((fixed.shape[1] + leading.shape[1], 1 + len(pys)), np.float32)
    owner[fixed.shape[1] :] = np.column_stack(
        [np.zeros(leading.shape[1]), *(1 - own.shares / own.factor for own in calibrations)]
    )
    columns = np.column_stack([*pys, block.root * fixed, block.root * leading])
    shared = geno.pad_samples(columns), owner, geno.pad_samples(block.root**2)
    scores, explained, [total] = by_column(geno, "Testing SNPs", kernels.weighted_sums, (table,), shared)
    plain, *mixed = total - explained
    free = plain > LEAST_FREE_VARIANCE * total
    return [
        (score, Information.of(own.factor * np.maximum(value, 1e-6 * total), free, counts))
        for score, value, own in zip(scores, mixed, calibrations)
    ]


def scores_by_part(
    genome: Genome, parts: list[Part], block: Block, ritz: Ritz, ratio: float
) -> Iterator[tuple[Calibration, np.ndarray]]:
    """Each part's calibration and Py, with its terms dropped from K. All share their passes over the genotypes.

    `block` has one response, and `ritz` is of the whole K on its samples.
    """
    cohort, kernel, top = genome.cohort, block.kernel, ritz.leading(LEADING_VECTORS)
    chosen, gauges = gauge_snps(cohort, np.arange(cohort.geno.n_snps))
    left_out = np.concatenate([[part.group for part in parts], genome.groups[chosen]])
    right = block.project(np.hstack([np.tile(block.y, len(parts)), gauges * block.root]))
    solving = conjugate_gradients(
        block.operator, ritz, right, zeros(shape=right.shape), np.full(len(left_out), ratio), _RESIDUAL
    )
    apart = genome.groups, np.where(left_out == IN_EVERY_GRM, IN_EVERY_GRM - 1, left_out)
    [(solution, converged)] = in_lockstep(partial(kernel.multiply, apart=apart), [solving])
    if not converged.all():
        log.warning("The mixed model did not converge without some chromosomes; their tests may be unreliable")
    solution, leading = block.project(fetch(solution)), fetch(ritz.eigenvectors(top))

    @cache
    def turned(group: int) -> tuple[np.ndarray, np.ndarray]:
        """Shares and directions in the leading space. Long runs of LD put a chromosome's own directions there."""
        within = np.diag(ritz.values[top])
        if group != IN_EVERY_GRM and top.any():
            geno, table = cohort.view(own := np.flatnonzero(genome.groups == group))
            loadings = geno.t_dot(leading * block.root, table) * np.sqrt(kernel.snp_weights[own, None])
            within -= loadings.T @ loadings
        values, rotation = np.linalg.eigh(within)
        return 1 / (1 + ratio * values.clip(0)), rotation

    gauges, solved = right[:, len(parts) :], solution[:, len(parts) :]
    inside = gauges.T @ leading
    along = np.array([(x @ turned(g)[1]) ** 2 @ turned(g)[0] for x, g in zip(inside, left_out[len(parts) :])])
    rest = np.sum(gauges**2, axis=0) - np.sum(inside**2, axis=1)
    measured = _gauge(block, np.sum(gauges * solved, axis=0), along, rest, turned(IN_EVERY_GRM)[0])
    for part, py in zip(parts, solution.T):
        shares, rotation = turned(part.group)
        yield Calibration(block, leading @ rotation, shares, *measured), py * block.root[:, 0]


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
) -> tuple[float, np.ndarray, tuple[Block, Ritz]]:
    """A step of `fit_pql`. One Krylov space serves every tau, so it goes straight to the best from any `start`."""
    all_weights, response = np.ones(len(train)), np.zeros((len(train), 1))
    all_weights[train], response[train, 0] = weights, working
    block = _WorkingBlock(kernel, train, all_weights, response)
    [ritz] = in_lockstep(kernel.multiply, [block.lanczos()])
    tau = block.ratios(ritz)
    [(pz, *_)] = in_lockstep(kernel.multiply, [block.solve(ritz, tau)])
    return float(tau[0]), pz[train, 0], (block, ritz)


def calibrate_last_step(block: Block, snps: np.ndarray) -> Calibration:
    """The random SNPs can double the work of a step, so only the last is run with them."""
    gauged = replace(block, gauges=gauge_snps(block.kernel.cohort, snps)[1])
    [ritz] = in_lockstep(block.kernel.multiply, [gauged.lanczos()])
    return Calibration.all_of(gauged, ritz, gauged.ratios(ritz))[0]
