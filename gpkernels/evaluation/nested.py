"""Choosing a selector and size by cross-validation within the training samples."""

from dataclasses import dataclass, replace

import numpy as np

from ..analysis.cohort import Cohort, Task, derive_seed
from ..errors import InputError, require_between
from .folds import FoldPlan, Split
from .metrics import measure, primary_metric
from .outcomes import Outcome, Outcomes, run_grid
from .recipes import Grid, Recipe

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

    def best(self, among: list[Recipe]) -> Recipe:
        if not (usable := [recipe for recipe in among if recipe in self.tests]):
            raise InputError(f"No selector can fill any of the sizes for {self.task.trait!r}. Ask for smaller --sizes.")
        return max(usable, key=self.accuracy)


def _inner_splits(cohort: Cohort, task: Task, folds: int) -> list[Split]:
    require_between("--inner-folds", folds, 2)
    plan = FoldPlan(int(folds), groups=cohort.groups, seed=derive_seed(task.seed, NESTED))
    try:
        return plan.checked_splits(cohort, task)
    except InputError as error:
        raise InputError(f"Inner cross-validation (--inner-folds {folds}) cannot run. {error}") from None


def run_inner(cohort: Cohort, grid: Grid, tasks: list[Task], folds: int) -> list[InnerRun]:
    """All tasks' inner folds run as one batch. A task holds no outer test phenotypes, so its choice cannot leak."""
    inner = grid.only(recipe for recipe in grid.recipes if not recipe.leaked and recipe.replicate == 1)
    owned = [(k, split) for k, task in enumerate(tasks) for split in _inner_splits(cohort, task, folds)]
    outcomes = run_grid(cohort, inner, [split for _, split in owned], label="Inner cross-validation")
    runs = [InnerRun(task, {}) for task in tasks]
    for (recipe, i), outcome in outcomes.items():
        k, split = owned[i]
        runs[k].tests.setdefault(recipe, []).append((split.test, outcome))
    return runs


def nested_outcomes(cohort: Cohort, grid: Grid, splits: list[Split], outcomes: Outcomes, folds: int) -> Outcomes:
    """For each model and split, the outcome of the recipe that its inner folds prefer."""
    result = {}
    for i, run in enumerate(run_inner(cohort, grid, [split.task for split in splits], folds)):
        filled = [recipe for recipe in grid.recipes if (recipe, i) in outcomes]
        for model, ancestry in dict.fromkeys((recipe.model, recipe.ancestry) for recipe in filled):
            choice = run.best([r for r in filled if (r.model, r.ancestry) == (model, ancestry)])
            outcome = outcomes[choice, i]
            summary = {**outcome.summary, "choice": str(choice)}
            result[Recipe(model, NESTED, CHOSEN, ancestry=ancestry), i] = replace(outcome, summary=summary)
    return result
