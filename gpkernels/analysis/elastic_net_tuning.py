"""Choosing the elastic net's penalty and mixing by cross-validation within the training samples."""

from dataclasses import dataclass

import numpy as np

from ..runtime import progress
from .cohort import Cohort, Task
from .elastic_net import BATCH, TOLERANCE, Path, Solver, check_settings
from .groups import INNER_FOLDS, inner_folds

MIXINGS = (0.1, 0.5, 1.0)  # with every inner fold, they must fit in one BATCH
_SEARCH_TOLERANCE = 3e-2  # a fifth of a step of the grid
_SEARCH_GRID = np.geomspace(1, 0.01, 30)  # shares of the smallest penalty that keeps every SNP out
_PATIENCE = 4


def _has_turned(losses: np.ndarray, weights: np.ndarray) -> bool:
    """Whether validation losses (penalties so far, samples) are clearly past their minimum."""
    best = np.argmin(losses @ weights)
    since, rise = len(losses) - 1 - best, losses[-1] - losses[best]
    standard_error = np.linalg.norm(weights * (rise - weights @ rise))
    return bool(since >= _PATIENCE or (since >= 2 and weights @ rise > standard_error))


def _validate(solver: Solver, grid: np.ndarray, mixings: np.ndarray, stop_early: bool) -> tuple[np.ndarray, np.ndarray]:
    """The loss at each penalty of `grid` (steps, mixings), infinite where the path had stopped, and the predictions."""
    folds = inner_folds(solver.cohort, solver.task)
    weights = solver.weights[:, None] * (folds[:, None] != np.arange(INNER_FOLDS))
    weights = np.tile(weights / weights.sum(axis=0), len(mixings))
    own_column = folds.clip(0) + INNER_FOLDS * np.arange(len(mixings))[:, None]
    losses, held_out = np.zeros((2, len(grid), len(mixings), len(folds)))
    means, running = np.full(grid.shape, np.inf), np.ones(len(mixings), bool)
    with progress("Choosing the penalty", len(grid)) as advance:
        for step, penalties in enumerate(grid):
            # A stopped path gets a penalty that empties it, so that its SNPs leave the working set.
            penalties = np.where(running, penalties, 1e3 * solver.largest_l1 / mixings)
            solver.solve(weights, penalties.repeat(INNER_FOLDS), mixings.repeat(INNER_FOLDS), _SEARCH_TOLERANCE)
            held_out[step] = solver.eta[np.arange(len(folds)), own_column]
            losses[step] = solver.losses(held_out[step])
            means[step, running] = losses[step, running] @ solver.weights
            if stop_early:
                running &= [not _has_turned(path, solver.weights) for path in losses[: step + 1].swapaxes(0, 1)]
            solver.extrapolate(grid[1, 0] / grid[0, 0])
            advance(1)
            if not running.any():
                break
    return means, held_out


@dataclass(frozen=True)
class ElasticNetSettings:
    """What the model and the selector share. A setting left as None is chosen by inner cross-validation."""

    penalty: float | None = None
    l1_ratio: float | None = None

    def __post_init__(self) -> None:
        check_settings(self.penalty, self.l1_ratio)

    def tuned_path(self, cohort: Cohort, task: Task) -> tuple[Path, np.ndarray | None]:
        """A path that ends at the given or the best settings, and held-out predictions if they chose the penalty."""
        solver, held_out = Solver(cohort, task), None
        mixings = np.array(MIXINGS if self.l1_ratio is None else [self.l1_ratio], float)
        largest = solver.largest_l1 / mixings
        if self.penalty is None:
            grid = np.outer(_SEARCH_GRID, largest)
            losses, predictions = _validate(solver, grid, mixings, stop_early=True)
            step, best = np.unravel_index(np.argmin(losses), grid.shape)
            held_out = predictions[step, best, task.train]
            # Rounding must not let a SNP in at the top of the grid.
            penalty = grid[step, best] * (1 + TOLERANCE * (step == 0))
        else:
            grid = np.geomspace(np.maximum(largest, self.penalty), self.penalty, 8)
            best = np.argmin(_validate(solver, grid, mixings, stop_early=False)[0][-1] if len(mixings) > 1 else [0])
            penalty = self.penalty
        penalties = np.geomspace(max(largest[best], penalty), penalty, BATCH)
        return solver.path(penalties, float(mixings[best]), TOLERANCE), held_out
