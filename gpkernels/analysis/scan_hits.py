"""A mixed-model scan's hits, tested again with the variances refitted by REML beside each SNP."""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

import numpy as np

from ..data.stream import pad_rows
from ..kernels import reml
from ..kernels.algebra import Array, algebra, fetch, filled
from ..kernels.decode import decode_tile
from .association import Association, scanned
from .cohort import Cohort
from .dense_fit import DenseFit
from .exact_reml import ExactFit
from .iterative_reml import Block
from .krylov import in_lockstep
from .p_values import least_statistic

HIT_P = 1e-3
_AT_ONCE = 256
_STEP = 0.125  # in the logarithm of the ratio
_LEAST_RATIO = 1e-4  # times the scale of K, this stands for no genetic variance
# A first-order step errs by about its square.
_SMALL_CHANGE, _SMALL_STEP = 0.05, 0.5
_LARGE_SHARE, _MOST_ITERATED = 0.01, 64


def hits_of(tests: Association) -> np.ndarray:
    return np.flatnonzero(tests.statistic >= least_statistic(HIT_P, tests.dof))


def _columns(cohort: Cohort, snps: np.ndarray, tests: Association) -> Iterator[tuple[np.ndarray, Array]]:
    """Some hits at a time, with their genotypes (`_AT_ONCE`, padded samples) on the device."""
    hits = hits_of(tests)
    for part in (hits[start : start + _AT_ONCE] for start in range(0, len(hits), _AT_ONCE)):
        geno, table = scanned(cohort, snps[part], tests.counts.frequency[part])
        yield part, decode_tile(geno.stream.on_device(_AT_ONCE), pad_rows(table.astype(float), _AT_ONCE))


def _record(tests: Association, hits: np.ndarray, beta: np.ndarray, se: np.ndarray) -> None:
    tests.beta[hits], tests.se[hits], tests.statistic[hits] = beta, se, (beta / se) ** 2


@algebra
def _with_snp(xp: ModuleType, data: reml.Rotated, at: reml.Solution, snps: tuple) -> Array:
    """The log-likelihood, effect and log standard error (3, SNPs), from x'F, x'C, x'y and x'x of each."""
    (xf, xc, xy, xx), shares = snps, at.ratio / (1 + at.ratio * data.d)
    fixed = (xc - xf @ (data.cf * shares).T) @ at.whitening.T
    information = xp.maximum(xx - xf**2 @ shares - xp.sum(fixed**2, axis=1), 1e-14 * xx + 1e-100)
    score = xy - xc @ at.fixed - at.ratio * (xf @ at.projected)
    ve = xp.maximum(at.ve * data.dof - score**2 / information, 1e-12 * at.ve * data.dof) / (data.dof - 1)
    loglik = at.loglik + (data.dof * xp.log(at.ve) - (data.dof - 1) * xp.log(ve) - xp.log(information)) / 2
    return xp.stack([loglik, score / information, xp.log(ve / information) / 2])


def _refitted(data: reml.Rotated, ratio: float, snps: tuple, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Effects and errors at each SNP's own ratio: a grid grows from the null's until it holds every peak."""
    low, high = np.log(np.array([_LEAST_RATIO, reml.MAX_RATIO]) / reml.kernel_scale(data))
    start = np.clip(np.log(max(ratio, 1e-300)), low + _STEP, high - _STEP)

    def at(step: int) -> np.ndarray:
        return fetch(_with_snp(data, reml.solve_at(data, np.exp(start + step * _STEP)), snps))[:, :count]

    grid = {step: at(step) for step in (-1, 0, 1)}
    for side in (-1, 1):
        end = side
        while low < start + end * _STEP < high and np.any(grid[end][0] > grid[end - side][0]):
            end += side
            grid[end] = at(end)
    values = np.stack([grid[step] for step in sorted(grid)])
    peak = np.argmax(np.nan_to_num(values[:, 0], nan=-np.inf), axis=0)
    middle = peak.clip(1, len(values) - 2)
    before, here, after = (values[middle + step, :, np.arange(count)].T for step in (-1, 0, 1))
    slope, curvature = (after - before) / 2, after + before - 2 * here
    offset = np.where(peak == middle, -slope[0] / np.minimum(curvature[0], -1e-300), peak - middle)
    _, beta, log_se = here + offset * (slope + offset * curvature / 2)
    return beta, np.exp(log_se)


@algebra
def _rotated(
    xp: ModuleType, x: Array, count: int, features: Array, root: Array, fixed: Array, y: Array, *, columns: int
) -> tuple:
    x = filled(x, count)[:, : len(root)] * root
    return (x * root) @ features, xp.pad(x @ fixed, ((0, 0), (0, columns - fixed.shape[1]))), x @ y, xp.sum(x * x, 1)


def refit_exactly(cohort: Cohort, snps: np.ndarray, tests: Association, fit: ExactFit) -> None:
    own = fit.columns
    for hits, x in _columns(cohort, snps, tests):
        sums = _rotated(x, len(hits), fit.spectrum.features, own.root, own.x, own.response(fit.task), columns=own.width)
        _record(tests, hits, *_refitted(fit.data, fit.ratio, sums, len(hits)))


@algebra
def _forms(
    xp: ModuleType,
    x: Array,
    count: int,
    rows: Array,
    matrix: Array,
    triangle: Array,
    basis: Array,
    k_py: Array,
    py: Array,
) -> Array:
    """x'Px, x'Py, x'PKPx and x'PKPy."""
    x = filled(x, count)[:, rows]
    px = (x.astype(triangle.dtype) @ triangle) @ triangle.T - (x @ basis) @ basis.T
    return xp.stack(
        [xp.sum(x * px, axis=1), x @ py, xp.sum(px * (px.astype(matrix.dtype) @ matrix), axis=1), px @ k_py]
    )


def refit_nearby(cohort: Cohort, snps: np.ndarray, tests: Association, fit: DenseFit) -> bool:
    """One average-information step for each hit, which needs no decomposition. Says whether that was enough."""
    rows, results = np.flatnonzero(tests.task.train), []
    for hits, x in _columns(cohort, snps, tests):
        forms = _forms(x, len(hits), rows, fit.matrix, fit.precision.triangle, fit.precision.basis, fit.k_py, fit.py)
        xx, xy, xkx, xky = fetch(forms)[:, : len(hits)]
        beta = xy / xx
        rss, explained = fit.rss - beta * xy, fit.py @ fit.k_py - 2 * beta * xky + beta**2 * xkx
        slope = ((fit.dof - 1) * explained / rss - fit.trace + xkx / xx) / 2
        step = np.maximum(slope / fit.information, -fit.ratio)
        moved = beta - step * (xky - beta * xkx) / xx
        variance = rss / xx * np.exp((step * (xkx / xx - explained / rss)).clip(-1, 1))
        change = moved**2 / variance / (beta**2 * xx / rss) - 1
        if not np.all((np.abs(change) < _SMALL_CHANGE) & (np.abs(step) * fit.trace < _SMALL_STEP * fit.dof / 2)):
            return False
        results.append((hits, moved, np.sqrt(variance / (fit.dof - 1))))
    for result in results:
        _record(tests, *result)
    return True


def large_hits(tests: Association) -> np.ndarray:
    """Those that explain enough to move the variances of a large cohort."""
    hits = hits_of(tests)
    hits = hits[np.argsort(-tests.statistic[hits], kind="stable")[:_MOST_ITERATED]]
    return np.sort(hits[tests.statistic[hits] > _LARGE_SHARE * tests.task.train.sum()])


def refit_iteratively(cohort: Cohort, snps: np.ndarray, tests: Association, block: Block) -> None:
    """From a Krylov space that starts with the hits too. `block` has the one trait."""
    if not len(hits := large_hits(tests)):
        return
    geno, table = scanned(cohort, snps[hits], tests.counts.frequency[hits])
    block = replace(block, gauges=geno.to_numpy(table))
    [ritz] = in_lockstep(block.kernel.multiply, [block.lanczos()])
    x, y = ritz.coordinates[:, block.gauged].T, ritz.coordinates[:, 0]
    sums = x * np.sqrt(ritz.values), np.zeros((len(x), 1)), x @ y, np.sum(x * x, axis=1)
    _record(tests, hits, *_refitted(block.rotated(ritz, 0), block.ratios(ritz)[0], sums, len(hits)))
