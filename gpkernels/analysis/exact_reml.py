"""The mixed model by exact REML, for many training sets on one decomposition."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np

from ..data.stream import pad_rows
from ..kernels import reml
from ..kernels.algebra import Array, algebra, fetch, product, put
from ..runtime import progress
from .cohort import Design, Task, group_by
from .heritability import Scales
from .mixed_fit import MixedFit, loglik_constant, summarise_reml
from .spectrum import Kernel, Spectrum, plan_decompositions, round_up

_MOST_REFINABLE = 1e6  # the condition number of H, beyond which float32's errors would grow and not shrink


@algebra
def _rotate(xp: ModuleType, features: Array, x: Array, root: Array, held: Array, held_root: Array) -> tuple:
    """C'F and C'C. C is `x` and then a column for each of the `held` samples, or of zeros where its root is."""
    cf = xp.vstack([(x * root[:, None]).T @ features, features[held] * held_root[:, None]])
    return cf, put(xp.eye(len(cf)), x.T @ x, 0)


@algebra
def _results(xp: ModuleType, features: Array, at: reml.Solution, *, columns: int) -> tuple:
    """u, and the first fixed effects with their covariance over ve."""
    first = at.whitening[:, :columns]
    return at.ratio * (features @ at.projected), at.fixed[:columns], first.T @ first


@dataclass
class _Columns:
    """The fixed effects of one training set on a shared decomposition.

    Every sample of the base outside the training set gets an effect of its own. That removes it from the
    likelihood exactly, so folds and traits with missing values need no decomposition of their own.
    """

    spectrum: Spectrum
    design: Design
    train: np.ndarray
    width: int  # columns after padding

    @cached_property
    def root(self) -> np.ndarray:
        """Of the weights, and zero outside the training set."""
        return self.spectrum.root_weights * self.train

    @cached_property
    def x(self) -> np.ndarray:
        return np.where(self.train[:, None], self.design.matrix, 0) * self.root[:, None]

    @cached_property
    def rotated(self) -> tuple[Array, Array]:
        """C'F and C'C."""
        roots, room = self.spectrum.root_weights, self.width - self.x.shape[1]
        held = np.flatnonzero((roots > 0) & ~self.train)
        return _rotate(self.spectrum.features, self.x, self.root, pad_rows(held, room), pad_rows(roots[held], room))

    def response(self, task: Task) -> np.ndarray:
        """Centred and weighted, and zero outside training."""
        return np.where(self.train, task.y - task.y[self.train].mean(), 0) * self.root

    @cached_property
    def constant(self) -> float:
        return loglik_constant(self.design.matrix[self.train], self.root[self.train] ** 2)

    @cached_property
    def scales(self) -> Scales:
        spectrum, train = self.spectrum, self.train
        mean_features = fetch(product(train / train.sum(), spectrum.features))
        return Scales.of(spectrum.diagonal[train].mean(), mean_features @ mean_features, self.root[train] ** 2)


@dataclass
class ExactFit(MixedFit):
    columns: _Columns
    solution: reml.Solution

    @property
    def spectrum(self) -> Spectrum:
        return self.columns.spectrum

    def reliability(self) -> np.ndarray:
        explained = fetch(reml.explained_variance(self.data, self.solution, self.spectrum.features))
        return np.clip(explained / np.maximum(self.spectrum.diagonal, 1e-12), 0, 1)

    def residual_precision(self) -> np.ndarray:
        own = self.columns
        scaled = fetch(reml.residual_precision(self.data, self.solution, self.spectrum.features, own.root, own.x))
        return (scaled * own.root**2)[own.train]


def _rotated(columns: _Columns, y: np.ndarray) -> reml.Rotated:
    """`y` is weighted, and zero outside training."""
    (cf, cc), yf = columns.rotated, product(y * columns.root, columns.spectrum.features)
    dof = np.float64(columns.train.sum() - columns.x.shape[1])
    return reml.Rotated(columns.spectrum.d, cf, yf, cc, pad_rows(y @ columns.x, columns.width), y @ y, dof)


def _solved(columns: _Columns, y: np.ndarray, at: reml.Solution) -> tuple[np.ndarray, ...]:
    """u, b, ve Py, and the covariance of b over ve."""
    genetic, fixed, covariance = fetch(_results(columns.spectrum.features, at, columns=columns.x.shape[1]))
    return genetic, fixed, (y - columns.x @ fixed - genetic * columns.root) * columns.root, covariance


def _fit(columns: _Columns, task: Task) -> ExactFit:
    spectrum, p = columns.spectrum, columns.x.shape[1]
    mean, y = task.y[task.train].mean(), columns.response(task)
    result = reml.reml(data := _rotated(columns, y))
    best = result.best
    genetic, fixed, py, covariance = _solved(columns, y, best)
    if spectrum.unrounded is not None and 0 < best.ratio * spectrum.d[-1] < _MOST_REFINABLE:
        # A step of iterative refinement, after which u is ratio K py for K itself, as the SNP effects need.
        exact = best.ratio * fetch(product(spectrum.unrounded, py))
        missed = (genetic - exact) * columns.root
        changes = _solved(columns, missed, reml.solve_at(_rotated(columns, missed), best.ratio))
        genetic, fixed, py = (value + change for value, change in zip((exact, fixed, py), changes))
    fixed = fixed + mean * (np.arange(p) == 0)

    statistics = summarise_reml(task, result, columns.constant, spectrum.diagonal, columns.scales) | {"solver": "exact"}
    ratio, ve = float(best.ratio), float(best.ve)
    return ExactFit(
        task, columns.design, ratio, ve, fixed, ve * covariance, genetic, py, statistics, data, columns, best
    )


def fit_exactly(kernel: Kernel, tasks: list[Task]) -> Iterator[tuple[int, ExactFit]]:
    cohort = kernel.cohort
    with progress("REML", len(tasks)) as advance:
        for group in plan_decompositions(kernel, tasks):
            base = np.any([tasks[i].train for i in group], axis=0)
            spectrum = kernel.decompose(base)
            sets = [[group[k] for k in same] for same in group_by(tasks[i].train for i in group)]
            trains = [tasks[same[0]].train for same in sets]
            width = max(cohort.design(train).matrix.shape[1] + int(np.sum(base & ~train)) for train in trains)
            for same, train in zip(sets, trains):
                columns = _Columns(spectrum, cohort.design(train), train, round_up(width, 8))
                for i in same:
                    yield i, _fit(columns, tasks[i])
                    advance(1)
