"""Joining and checking the inputs of any call that takes phenotypes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..data.gcta import Grm
from ..data.genotypes import Genotypes, as_genotypes
from ..data.joining import align
from ..data.traits import Trait, code_trait
from ..errors import InputError, require_between, require_choice, some
from ..runtime import log
from .cohort import Cohort, Task, covariate_table, derive_seed
from .grm import require_variation


class StudyOptions(TypedDict, total=False):
    """Options of every call that takes phenotypes. Tables are joined by their index, arrays by position."""

    covariates: Any  # text and categorical columns are factors
    weights: Any
    pcs: int
    trait_type: str
    case: str | None
    solver: str
    seed: int


@dataclass
class Study:
    cohort: Cohort
    traits: dict[str, Trait]
    tasks: list[Task]  # one per usable trait, on all its samples
    failures: dict[str, str]
    seed: int

    def fail(self, trait: str, error: InputError) -> None:
        """Go on without this trait, unless it was the last."""
        self.failures[trait] = str(error)
        self.tasks = [task for task in self.tasks if task.trait != trait]
        if not self.tasks:
            raise InputError(" ".join(list(self.failures.values())[:3])) from None

    def check(self, check: Callable[[Cohort, Task], None]) -> None:
        """Drop the traits whose task `check` refuses."""
        for task in self.tasks:
            try:
                check(self.cohort, task)
            except InputError as error:
                self.fail(task.trait, error)


def check_task(cohort: Cohort, task: Task) -> None:
    """Refuse a training set that no method could learn from."""
    y = task.y[task.train]
    if not len(y):
        raise InputError(f"No training sample has trait {task.trait!r} together with every covariate and a weight.")
    if len(np.unique(y)) < 2:
        raise InputError(f"Trait {task.trait!r} does not vary among {len(y):,} training samples.")
    fixed = cohort.design(task.train).matrix[task.train]
    if len(y) < fixed.shape[1] + 3:
        raise InputError(
            f"Trait {task.trait!r} has {len(y):,} training samples, too few for {fixed.shape[1]:,} fixed effects."
        )
    centred = y - y.mean()
    explained = fixed.T @ centred
    if explained @ np.linalg.solve(fixed.T @ fixed, explained) > (1 - 1e-10) * (centred @ centred):
        raise InputError(f"The covariates determine trait {task.trait!r} exactly. Leave it out of --covar-name.")


def prepare_study(genotypes: Any, phenotypes: Any, options: StudyOptions, groups: Any = None) -> Study:
    """Join everything to the samples and check it, before any heavy work."""
    if unknown := set(options) - set(StudyOptions.__annotations__):
        raise TypeError(f"Unknown options: {some(unknown)}")
    data = genotypes if isinstance(genotypes, Grm) else as_genotypes(genotypes)
    samples, seed = data.samples, options.get("seed", 1)
    require_choice("solver", solver := options.get("solver", "auto"), ("auto", "exact", "iterative"))
    require_between("--pcs", pcs := options.get("pcs", 0), 0, len(samples) - 1)
    covariates, weights = covariate_table(options.get("covariates"), samples), np.ones(len(samples))
    if options.get("weights") is not None:
        given = align(options["weights"], samples, "weights").iloc[:, 0]
        weights = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
        if (bad := given.notna().to_numpy() & ~((weights >= 0) & (weights < np.inf))).any():
            raise InputError(
                f"Weights must be numbers of at least 0, but {some(samples['IID'][bad], 1)} has {given[bad].iloc[0]}."
            )
    usable = covariates.notna().all(axis=1).to_numpy() & (weights > 0)
    cohort = Cohort(data, covariates, np.where(weights > 0, weights, 1), pcs, solver, seed, groups)
    table = align(phenotypes, samples, "trait")
    if not len(table.columns):
        raise InputError("The phenotypes have no column left to use as a trait. Name one with --pheno-name.")

    study, problems = Study(cohort, {}, [], {}, seed), {}
    without_pcs = Cohort(data, covariates, cohort.weights) if pcs else cohort
    for name in table:
        try:
            trait = code_trait(table[name], options.get("trait_type", "auto"), options.get("case"))
            if lost := np.sum(~usable & ~np.isnan(trait.values)):
                log.info(f"{name}: {lost:,} phenotyped samples lack a covariate or weight and leave training")
            task = Task(name, np.where(usable, trait.values, np.nan), trait.binary, derive_seed(seed, name))
            check_task(without_pcs, task)
        except InputError as error:
            problems[name] = error
        else:
            study.traits[name] = trait
            study.tasks.append(task)
    study.failures = {name: str(error) for name, error in problems.items()}
    for name, problem in problems.items():
        study.fail(name, problem)
    if isinstance(data, Genotypes):
        require_variation(data)
        if skipped := np.sum(data.variances == 0):
            log.info(f"{skipped:,} SNPs without variance are skipped")
    if pcs:
        study.check(check_task)
    report_aliased(without_pcs, study.tasks, "")
    return study


def report_aliased(cohort: Cohort, tasks: list[Task], where: str) -> None:
    if dropped := dict.fromkeys(name for task in tasks for name in cohort.design(task.train).encoding.dropped):
        log.info(f"Dropped {len(dropped):,} constant or collinear covariate columns{where}: {some(dropped, 8)}")
