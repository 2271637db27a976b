"""Cross-validation within the training samples, to choose a selector and size and to rescale."""

from dataclasses import dataclass, replace

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.inner_splits import InnerSplit, inner_splits, needed_for_a_slope
from ..errors import InputError
from ..models.refitting import untangled
from .metrics import measure, primary_metric
from .outcomes import Outcome, Outcomes, run_grid
from .recipes import Cell, Grid, Recipe

NESTED, CHOSEN = "nested", "chosen"


@dataclass
class InnerRun:
    """Every recipe's held-out predictions within one task's training samples."""

    task: Task
    tests: dict[Recipe, list[tuple[np.ndarray, Outcome]]]

    def accuracy(self, recipe: Recipe) -> float:
        binary = self.task.binary
        values = [measure(o.test, self.task.y[test], binary)[primary_metric(binary)] for test, o in self.tests[recipe]]
        return float(np.nan_to_num(values, nan=0.5).mean())

    def ranked(self, among: list[Recipe]) -> list[Recipe]:
        """Best first."""
        usable = [recipe for recipe in among if recipe in self.tests]
        return sorted(usable, key=self.accuracy, reverse=True)


def _splits(cohort: Cohort, task: Task, folds: int, choosing: bool) -> list[InnerSplit]:
    if not (splits := inner_splits(cohort, task, folds)):
        raise InputError(
            f"Inner cross-validation (--inner-folds {folds}) cannot run: {task.train.sum():,} training samples of "
            f"{task.trait!r} leave too few to fit on. Use more inner folds, or no --select."
        )
    return splits if choosing else splits[: needed_for_a_slope(task, [split.test for split in splits])]


def run_inner(cohort: Cohort, grid: Grid, tasks: list[Task], choosing: bool) -> list[InnerRun]:
    """Of all recipes if `choosing` among them, or else of those to be rescaled.

    All tasks' inner folds run as one batch. A task holds no outer test phenotypes, so nothing can leak.
    """
    runs = [InnerRun(task, {}) for task in tasks]
    wanted = [r for r in grid.recipes if r.replicate == 1 and (not r.leaked if choosing else grid.is_rescaled(r))]
    if not wanted:
        return runs
    owned = [(run, split) for run in runs for split in _splits(cohort, run.task, grid.inner_folds, choosing)]
    inner = replace(grid.only(wanted), takes_fewer=True)

    def untangle(cell: Cell) -> Cell:
        trained_on = grid.model_cohort(cohort, cell.recipe)
        if (values := cell.fit.predictions(trained_on)).observed_scale:
            cell.fit.fitted = untangled(trained_on, owned[cell.task][1].task, values)
        return cell

    outcomes = run_grid(cohort, inner, [split for _, split in owned], finish=untangle, label="Inner cross-validation")
    for (recipe, i), outcome in outcomes.items():
        run, split = owned[i]
        run.tests.setdefault(recipe, []).append((split.test, outcome))
    return runs


def nested_outcomes(grid: Grid, runs: list[InnerRun], outcomes: Outcomes) -> Outcomes:
    """For each model and split, the outcome of the recipe that its inner folds prefer."""
    result = {}
    for i, run in enumerate(runs):
        filled = [recipe for recipe in grid.recipes if (recipe, i) in outcomes and recipe in run.tests]
        for model, ancestry in dict.fromkeys((recipe.model, recipe.ancestry) for recipe in filled):
            choice = run.ranked([r for r in filled if (r.model, r.ancestry) == (model, ancestry)])[0]
            outcome = outcomes[choice, i]
            summary = {**outcome.summary, "choice": str(choice)}
            result[Recipe(model, NESTED, CHOSEN, ancestry=ancestry), i] = replace(outcome, summary=summary)
    return result
