"""Running a grid over splits, and keeping only what is needed to judge it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..analysis.cohort import Cohort, Task
from ..analysis.inner_splits import InnerSplit
from ..data.checkpoint import Checkpoint, fingerprint
from ..models.base import Need, Prediction
from ..models.calibration import training_level
from ..runtime import log, progress
from .confounders import with_confounders
from .folds import Split
from .recipes import Cell, Grid, Recipe
from .replication import ReplicationCohort


@dataclass
class Outcome:
    """One recipe trained on one split."""

    test: Prediction
    replication: Prediction | None
    summary: dict[str, Any]
    train_seconds: float
    predict_seconds: float
    level: float  # the fit's `training_level`


Outcomes = dict[tuple[Recipe, int], Outcome]  # by recipe and position of the split


def _restore(checkpoint: Checkpoint, grid: Grid, tasks: list[Task]) -> Outcomes:
    outcomes = {}
    for part in checkpoint.load():
        for recipe, split, test, replicated, *rest in part["cells"]:
            outcome = Outcome(Prediction(*test), replicated and Prediction(*replicated), *rest)
            # The checkpoint's name does not cover --trait-type, but only a binary trait has probabilities.
            if (outcome.test.probability is not None) == tasks[split].binary:
                outcomes[Recipe(*recipe), split] = outcome
    # Such fits go on from their own checkpoint, which belongs to the whole batch.
    finished = Counter(recipe for recipe, _ in outcomes)
    partial = {recipe for recipe in grid.recipes if finished[recipe] < len(tasks) and grid.advances_together(recipe)}
    outcomes = {key: outcome for key, outcome in outcomes.items() if key[0] not in partial}
    if outcomes:
        log.info(f"Resuming after {len(outcomes):,} finished fits")
    return outcomes


def run_grid(
    cohort: Cohort,
    grid: Grid,
    splits: Sequence[Split | InnerSplit],
    replication: ReplicationCohort | None = None,
    leaky: dict[str, Task] | None = None,
    finish: Callable[[Cell], Cell] = lambda cell: cell,
    label: str = "Cross-validation",
) -> Outcomes:
    """Held-out phenotypes are not passed in, except as `leaky` for the leak audit. `finish` amends each fit."""
    tasks = [split.task for split in splits]
    inputs: list[Any] = [value for split in splits for value in (split.task.y, split.task.seed, split.test)]
    inputs += [task.y for task in (leaky or {}).values()]
    if replication is not None:
        inputs += [replication.cohort(cohort).fingerprint, *replication.test.values()]
    checkpoint = Checkpoint(
        fingerprint(cohort.fingerprint, grid.models, grid.selectors, grid.min_cluster_size, grid.inner_folds, *inputs)
    )
    outcomes, unsaved = _restore(checkpoint, grid, tasks), []
    need = Need.PREDICTIONS if replication is None else Need.PREDICTOR
    with progress(label, len(grid.recipes) * len(splits)) as advance:
        advance(len(outcomes))
        for recipe, i, fit, snps, seconds in map(finish, grid.fit(cohort, tasks, need, set(outcomes), leaky)):
            started, trained_on, replicated = time.perf_counter(), grid.model_cohort(cohort, recipe), None
            encoding, values = trained_on.design(tasks[i].train).encoding, fit.predictions(trained_on)
            judge = partial(with_confounders, encoding=encoding, adjust=recipe.ancestry == "adjust")
            test, level = judge(values, trained_on, splits[i].test), training_level(values, tasks[i])
            if replication is not None:
                assert fit.predictor is not None
                other = replication.cohort(trained_on)
                replicated = judge(fit.predictor.predict(other), other, replication.test[tasks[i].trait])
            summary = {**fit.summary, "snps": cohort.geno.n_snps if snps is None else len(snps)}
            outcome = Outcome(test, replicated, summary, seconds, time.perf_counter() - started, level)
            outcomes[recipe, i] = outcome
            unsaved.append([recipe, i, *vars(outcome).values()])
            if checkpoint.due:
                checkpoint.save({"cells": unsaved}, fingerprint([cell[:2] for cell in unsaved]))
                unsaved = []
            advance(1)
    return {
        (recipe, i): outcomes[recipe, i]
        for recipe in grid.recipes
        for i, task in enumerate(tasks)
        if grid.can_fill(task.trait, recipe)
    }
