"""The mixed model from products with K alone, for cohorts whose GRM is too large to decompose.

With rows scaled by the roots of their weights, and S projecting out the fixed effects, REML depends on
A = SKS only through y'f(A)y and tr f(A). A block Lanczos run from y and random probes gives both for every
ratio (stochastic Lanczos quadrature). Conjugate gradients then finish the BLUP.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np
from scipy.linalg import solve_triangular

from ..data.plan import algebra_budget, require_device_memory
from ..kernels import reml
from ..kernels.algebra import Array, algebra, fetch, product, send
from ..runtime import progress
from .cohort import Task, group_by
from .heritability import Scales
from .krylov import Ritz, Steps, block_lanczos, conjugate_gradients, in_lockstep
from .mixed_fit import MixedFit, loglik_constant, summarise_reml
from .spectrum import Kernel, round_up

QUADRATURE_RESIDUAL, _BLUP_RESIDUAL = 3e-3, 1e-5
_MOST_VECTORS, _MOST_STEPS, _LEAST_STEPS = 4096, 64, 3
LEADING_VECTORS = 128
_TRAITS_PER_BLOCK, _COLUMNS_PER_PASS = 64, 384
_MOST_FIXED_WITH_ERRORS = 64  # each fixed effect's standard error costs a column


def probe_count(samples: int, detailed: bool) -> int:
    """The Monte Carlo error of h2 is about its standard error over the root of this. Reliabilities need more."""
    return round_up(int(np.clip(2**19 / samples, 32 if detailed else 8, 64)), 8) - 1


@algebra
def _projected(xp: ModuleType, columns: Array, basis: Array, before: Array, after: Array) -> Array:
    """Without their part in the orthonormal `basis`, with rows scaled before and after."""
    columns = columns * before
    return (columns - basis @ (basis.T @ columns)) * after


@algebra
def _scaled(xp: ModuleType, columns: Array, scale: Array, *, power: int = 1) -> Array:
    return (columns * scale) ** power


@algebra
def _square_moments(xp: ModuleType, draws: Array, scale: Array) -> tuple[Array, Array]:
    """Per row, the mean of the scaled squares and that mean's variance."""
    squares = draws**2 * scale[:, None]
    return squares.mean(axis=1), squares.var(axis=1, ddof=1) / draws.shape[1]


@dataclass(eq=False)
class Block:
    """Responses that share their training samples and weights, and so one Krylov space."""

    kernel: Kernel
    train: np.ndarray
    weights: np.ndarray
    responses: np.ndarray  # (cohort samples, traits)
    detailed: bool = False
    gauges: np.ndarray | None = None  # (cohort samples, k) more columns x for which x'Px is wanted
    leading_squares: Array = None  # of K times the leading eigenvectors, which traits share

    def __post_init__(self) -> None:
        self.root = np.sqrt(np.where(self.train, self.weights, 0))[:, None]
        self.design, self.samples = self.kernel.cohort.design(self.train), int(self.train.sum())
        fixed = self.design.matrix.shape[1]
        self.dof = self.samples - fixed
        widths = [
            self.responses.shape[1],
            probe_count(self.samples, self.detailed),
            0 if self.gauges is None else self.gauges.shape[1],
            fixed if self.detailed and fixed <= _MOST_FIXED_WITH_ERRORS else 0,
        ]
        self.width, stops = sum(widths), np.cumsum(widths)
        self.traits, self.probes, self.gauged, self.coupled = map(slice, stops - widths, stops)

    @cached_property
    def qr(self) -> tuple[np.ndarray, np.ndarray]:
        q, triangle = np.linalg.qr(np.where(self.root > 0, self.design.matrix, 0) * self.root)
        return q, triangle

    def project(self, columns: np.ndarray) -> np.ndarray:
        return columns - self.qr[0] @ (self.qr[0].T @ columns)

    @cached_property
    def _on_device(self) -> tuple[Array, Array]:
        return send((self.qr[0], self.root))

    def operator(self, columns: Array) -> Steps[Array]:
        basis, root = self._on_device
        return _projected((yield _projected(columns, basis, 1.0, root)), basis, root, 1.0)

    def through_kernel(self, columns: Array) -> Array:
        """K times columns that are on the weighted scale."""
        return self.kernel.multiply(_scaled(columns, self._on_device[1]))

    @cached_property
    def y(self) -> np.ndarray:
        return np.where(self.root > 0, self.responses, 0) * self.root

    @cached_property
    def _k_fixed(self) -> np.ndarray:
        return self.root * fetch(self.through_kernel(self.qr[0][:, : self.coupled.stop - self.coupled.start]))

    def start(self) -> np.ndarray:
        rng = np.random.default_rng(self.kernel.cohort.seed)
        signs = 2.0 * rng.integers(2, size=(self.probes.stop - self.probes.start, len(self.train))).T - 1
        probes = self.project(signs * (self.root > 0))
        probes *= np.sqrt(self.dof) / np.maximum(np.linalg.norm(probes, axis=0), 1e-300)
        gauges = [] if self.gauges is None else [self.project(self.gauges * self.root)]
        return np.hstack([self.project(self.y), probes, *gauges, self.project(self._k_fixed)])

    def vectors_allowed(self) -> int:
        """A quarter of the memory goes to Lanczos vectors. A step needs room for many copies of its block."""
        column = 4 * len(self.train)
        advice = f"About {algebra_budget() // (256 * self.width):,} would fit."
        require_device_memory(64 * column * self.width, f"Iterative REML on {len(self.train):,} samples", advice)
        return min(_MOST_STEPS * self.width, _MOST_VECTORS, algebra_budget() // (4 * column))

    def copies(self, ritz: Ritz) -> np.ndarray:
        """How many of A's eigenvalues each Ritz value stands for."""
        return np.mean(ritz.coordinates[:, self.probes] ** 2, axis=1)

    def rotated(self, ritz: Ritz, trait: int) -> reml.Rotated:
        d, y, copies = ritz.values, ritz.coordinates[:, trait], self.copies(ritz)
        no_fixed = np.zeros((1, len(d))), np.eye(1), np.zeros(1)
        return reml.Rotated(d, no_fixed[0], y * np.sqrt(d), *no_fixed[1:], y @ y, np.float64(self.dof), copies)

    def search(self, ritz: Ritz, trait: int) -> reml.Reml:
        return reml.reml(self.rotated(ritz, trait))

    def ratios(self, ritz: Ritz) -> np.ndarray:
        return np.array([self.search(ritz, trait).best.ratio for trait in range(self.traits.stop)])

    def is_accurate(self, ritz: Ritz) -> bool:
        return ritz.residual(self.ratios(ritz).max(), slice(None)) <= QUADRATURE_RESIDUAL

    def lanczos(self) -> Steps[Ritz]:
        def enough(ritz: Ritz) -> bool:
            return len(ritz.values) >= _LEAST_STEPS * self.width and self.is_accurate(ritz)

        return block_lanczos(self.operator, self.start(), self.vectors_allowed(), enough)

    def solve(self, ritz: Ritz, ratios: np.ndarray) -> Steps[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Per trait: ve Py, the genetic values, and whether the solution converged."""
        start = ritz.vectors(ritz.solved(ratios, self.traits))
        solution, converged = yield from conjugate_gradients(
            self.operator, ritz, self.project(self.y), start, ratios, _BLUP_RESIDUAL
        )
        py = _projected(solution, self._on_device[0], 1.0, self._on_device[1])
        return fetch(py), ratios * fetch((yield py)), converged

    def fixed_covariance(self, ritz: Ritz, ratio: float) -> np.ndarray | None:
        """Over ve. With Q spanning the fixed effects, (Q'H^-1 Q)^-1 is H's Schur complement on them."""
        if not self._k_fixed.size:
            return None
        q, triangle = self.qr
        schur = np.eye(len(triangle)) + ratio * q.T @ self._k_fixed
        schur -= ratio**2 * ritz.coordinates[:, self.coupled].T @ ritz.solved(ratio, self.coupled)
        return solve_triangular(triangle, solve_triangular(triangle, schur).T)


def _shrunk(moments: tuple[Array, Array], predictors: np.ndarray, group: np.ndarray) -> np.ndarray:
    """A group's Monte Carlo means, shrunk to their regression by the share of their spread that is noise."""
    means, noise, predictors = moments[0][group], moments[1][group].mean(), predictors[group]
    predictors = np.column_stack([np.ones(len(means)), predictors])
    smooth = predictors @ np.linalg.lstsq(predictors, means, rcond=1e-8)[0]
    return smooth + (means - smooth) * max(1 - noise / max(np.mean((means - smooth) ** 2), 1e-300), 0)


@dataclass
class IterativeFit(MixedFit):
    block: Block
    ritz: Ritz

    @property
    def _shares(self) -> np.ndarray:
        return 1 / (1 + self.ratio * self.ritz.values)

    def _root_p_probes(self, kept: np.ndarray | bool = True) -> Array:
        """Draws whose covariance is P on the weighted scale, or its part along the `kept` Ritz vectors."""
        return self.ritz.vectors(self.ritz.coordinates[:, self.block.probes] * np.sqrt(self._shares * kept)[:, None])

    def _predictors(self) -> np.ndarray:
        block = self.block
        return np.column_stack([block.kernel.diagonal, np.log(block.weights) * block.train])

    def reliability(self) -> np.ndarray:
        """From diag(KPK): directly along the leading eigenvectors, and by Monte Carlo for the rest."""
        block, top = self.block, self.ritz.leading(LEADING_VECTORS)
        if block.leading_squares is None:
            block.leading_squares = _scaled(block.through_kernel(self.ritz.eigenvectors(top)), 1.0, power=2)
        scale = self.ratio / np.maximum(block.kernel.diagonal, 1e-12)
        result = fetch(product(block.leading_squares, self._shares[top])) * scale
        moments = fetch(_square_moments(block.through_kernel(self._root_p_probes(~top)), scale))
        predictors = np.column_stack([self._predictors(), result])
        for group in (self.task.train, ~self.task.train):
            if group.any():
                result[group] += _shrunk(moments, predictors, group)
        return np.clip(result, 0, 1)

    def residual_precision(self) -> np.ndarray:
        train = self.task.train
        free = np.maximum(1 - np.sum(self.block.qr[0] ** 2, axis=1), 1e-12)
        share = _shrunk(fetch(_square_moments(self._root_p_probes(), 1 / free)), self._predictors(), train)
        return np.clip(share, 1e-6, 1) * (free * self.block.weights)[train]


def _scales(kernel: Kernel, blocks: list[Block]) -> list[Scales]:
    trains, means = np.column_stack([block.train for block in blocks]), np.zeros(len(blocks))
    # Genotypes are centred on the whole cohort, so there K has a mean of zero without a pass.
    if not (kernel.has_snp_effects and trains.all()):
        images = fetch(kernel.multiply(send(trains.astype(np.float32))))
        means = np.sum(images * trains, axis=0, dtype=float) / trains.sum(axis=0) ** 2
    return [Scales.of(kernel.diagonal[b.train].mean(), mean, b.weights[b.train]) for b, mean in zip(blocks, means)]


def _describe(task: Task, block: Block, ritz: Ritz, scales: Scales, trait: int, *solved: np.ndarray) -> IterativeFit:
    py, genetic, converged = (values[..., trait] for values in solved)
    result, (q, triangle), train = block.search(ritz, trait), block.qr, task.train
    ratio, ve = float(result.best.ratio), float(result.best.ve)
    fixed = solve_triangular(triangle, q.T @ (block.y[:, trait] - block.root[:, 0] * genetic))
    constant = (
        loglik_constant(block.design.matrix[train], block.weights[train]) - np.log(abs(triangle.diagonal())).sum()
    )
    accurate = ritz.residual(ratio, slice(None)) <= 10 * QUADRATURE_RESIDUAL
    result = result._replace(converged=bool(result.converged and converged and accurate))
    statistics = summarise_reml(task, result, constant, block.kernel.diagonal, scales)

    # An error in the trace shifts the slope of the likelihood, and its root by that over the curvature.
    traces = (ritz.values / (1 + ratio * ritz.values)) @ ritz.coordinates[:, block.probes] ** 2
    slope_error = traces.std(ddof=1) / (2 * np.sqrt(len(traces)))
    error = None if statistics["h2_se"] is None else slope_error * statistics["h2_se"] ** 2 / scales.slope(ratio)
    statistics.update(solver="iterative", probes=len(traces), h2_mc_se=error)
    covariance = block.fixed_covariance(ritz, ratio)
    covariance = None if covariance is None else ve * covariance
    data = block.rotated(ritz, trait)
    return IterativeFit(task, block.design, ratio, ve, fixed, covariance, genetic, py, statistics, data, block, ritz)


def _batches(kernel: Kernel, tasks: list[Task], **options: object) -> Iterator[list[tuple[list[int], Block]]]:
    """Blocks that can share their passes within memory, each with the positions of its tasks."""
    batch: list[tuple[list[int], Block]] = []
    for same in group_by(task.train for task in tasks):
        for start in range(0, len(same), _TRAITS_PER_BLOCK):
            part = same[start : start + _TRAITS_PER_BLOCK]
            responses = np.column_stack([tasks[i].y for i in part])
            block = Block(kernel, tasks[part[0]].train, kernel.cohort.weights, responses, **options)  # type: ignore[arg-type]
            blocks = [block, *(other for _, other in batch)]
            size = sum(4 * len(b.train) * (b.vectors_allowed() + 16 * b.width + 2 * b.qr[0].shape[1]) for b in blocks)
            if batch and (size > algebra_budget() / 2 or sum(b.width for b in blocks) > _COLUMNS_PER_PASS):
                yield batch
                batch = []
            batch.append((part, block))
    yield batch


def fit_iteratively(
    kernel: Kernel, tasks: list[Task], detailed: bool = False, gauges: np.ndarray | None = None
) -> Iterator[tuple[int, IterativeFit]]:
    with progress("Iterative REML", len(tasks)) as advance:
        for batch in _batches(kernel, tasks, detailed=detailed, gauges=gauges):
            spaces = in_lockstep(kernel.multiply, [block.lanczos() for _, block in batch])
            jobs = [block.solve(ritz, block.ratios(ritz)) for (_, block), ritz in zip(batch, spaces)]
            solutions, scales = in_lockstep(kernel.multiply, jobs), _scales(kernel, [block for _, block in batch])
            for (positions, block), ritz, solved, own in zip(batch, spaces, solutions, scales):
                for trait, i in enumerate(positions):
                    yield i, _describe(tasks[i], block, ritz, own, trait, *solved)
                    advance(1)
