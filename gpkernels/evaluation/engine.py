"""Cross-validation of any selectors, sizes and models."""

from functools import partial
from typing import Any, Unpack

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.study import Study, StudyOptions, prepare_study, report_aliased
from ..errors import InputError, require_between
from ..models.baseline import CovariatesOnly
from .ceiling import ceiling, estimate_b, heritabilities
from .comparison import smallest_sufficient
from .folds import HOLDOUT, FoldPlan, Split, plan_folds
from .nested import nested_outcomes, run_inner
from .outcomes import Outcomes, run_grid
from .recipes import Grid, Recipe, as_numbers
from .replication import Replication, ReplicationCohort
from .rescaling import rescaled
from .results import CrossValidation
from .scores import CV, Scores, Tested


def plan_splits(study: Study, plan: FoldPlan, grid: Grid) -> list[Split]:
    """Every usable trait's splits. A trait that some fold could not train on fails as a whole."""
    splits: list[Split] = []

    def add_trait(cohort: Cohort, task: Task) -> None:
        own = plan.checked_splits(cohort, task)
        grid.check(cohort, min((split.task for split in own), key=lambda task: task.train.sum()))
        splits.extend(own)

    study.check(add_trait)
    report_aliased(study.cohort, [split.task for split in splits], " in one fold or more")
    return splits


def collect_scores(
    study: Study, splits: list[Split], outcomes: Outcomes, replication: ReplicationCohort | None = None
) -> list[Scores]:
    """The one place where predictions meet held-out phenotypes."""
    ids = study.cohort.samples[["FID", "IID"]]
    groups = np.arange(len(ids)) if study.cohort.groups is None else study.cohort.groups
    shares: dict[str, list[float]] = {}
    for split in splits:
        if not split.final:
            shares.setdefault(split.task.trait, []).append(len(split.test) / split.task.train.sum())

    collected: dict[tuple, Scores] = {}
    for (recipe, i), outcome in outcomes.items():
        split = splits[i]
        name, binary, final = split.task.trait, split.task.binary, split.final
        observed = study.traits[name].values[split.test]
        tests = [(HOLDOUT if final else CV, ids, groups, split.test, outcome.test, observed)]
        if replication is not None and outcome.replication is not None and not final:
            where = replication.samples[["FID", "IID"]], replication.groups, replication.test[name]
            tests.append(("replication", *where, outcome.replication, replication.observed[name]))
        for cohort, cohort_ids, cohort_groups, *tested in tests:
            if (key := (name, recipe._replace(replicate=1), cohort)) not in collected:
                share = float(np.mean(shares[name]))
                collected[key] = Scores(name, binary, *key[1:], cohort_ids, cohort_groups, share, study.seed)
            collected[key].tests.append(Tested(recipe.replicate, split.repeat, split.fold, *tested, outcome))  # type: ignore[call-arg,arg-type]
    order = {name: position for position, name in enumerate(study.traits)}
    return sorted(collected.values(), key=lambda scores: order[scores.trait])


def _trait_facts(study: Study, task: Task, grid: Grid, scores: list[Scores], margin: float) -> dict[str, Any]:
    facts: dict[str, Any] = study.facts(task)
    valid = [s for s in scores if s.trait == task.trait and not s.recipe.leaked]
    if not valid:
        raise InputError(f"No selector can fill any of the sizes for {task.trait!r}. Ask for smaller --sizes.")
    fits = {s.recipe: [test.outcome.summary for test in s.tests] for s in valid if s.cohort == CV}
    if per_fold := fits.get(Recipe("gblup")):
        facts.update({name: float(np.mean([fit[name] for fit in per_fold])) for name in ("vg", "ve", "h2")})
    short = [(r, count) for (trait, r), count in grid.unfilled.items() if trait == task.trait and not r.leaked]
    optional = {
        "unconverged_fits": sum(not fit.get("converged", True) for per_fold in fits.values() for fit in per_fold),
        "smallest_sufficient": smallest_sufficient(valid, margin),
        "nested_choices": [fit["choice"] for per_fold in fits.values() for fit in per_fold if "choice" in fit],
        "unfilled": [{"selector": r.selector, "size": r.size, "available": count} for r, count in short],
        "too_large": [{"model": model, "size": size} for trait, model, size in grid.too_large if trait == task.trait],
    }
    return facts | {name: value for name, value in optional.items() if value}


def _add_ceilings(
    result: CrossValidation, study: Study, replication: ReplicationCohort | None, given: list[float]
) -> None:
    cohort = study.cohort
    tested = {CV: cohort} | ({} if replication is None else {"replication": replication.cohort(cohort)})
    b = {name: estimate_b(cohort, other, study.seed) for name, other in list(tested.items())[len(given) :]}
    b = dict(zip(tested, given)) | b
    for trait, statistics in heritabilities(cohort, study.tasks).items():
        result.traits[trait].update({name: statistics[name] for name in ("vg", "ve", "h2", "h2_se", "h2_interval")})
        result.traits[trait]["ceiling"] = {name: ceiling(statistics["h2"], value) for name, value in b.items()}


def _add_covariate_baseline(
    result: CrossValidation, study: Study, splits: list[Split], replication: ReplicationCohort | None
) -> None:
    binary = [split for split in splits if split.task.binary]
    outcomes = run_grid(study.cohort.with_pcs(0), Grid.build(CovariatesOnly(), None, None, 0), binary, replication)
    for scores in collect_scores(study, binary, outcomes, replication):
        by_cohort = result.traits[scores.trait].setdefault("covariates_only_auc", {})
        by_cohort[scores.cohort] = scores.interval("auc_full")._asdict()


def cross_validate(
    genotypes: Any,
    phenotypes: Any,
    *,
    models: Any = "gblup",
    select: Any = None,
    sizes: Any = None,
    p_thresholds: Any = None,
    folds: Any = 10,
    repeats: int = 1,
    groups: Any = None,
    holdout: float | None = None,
    replication: Replication | None = None,
    nested: bool = False,
    inner_folds: int = 5,
    leak_audit: bool = False,
    ancestry: Any = None,
    min_cluster_size: int = 50,
    margin: float = 0.02,
    ceiling_b: Any = None,
    **options: Unpack[StudyOptions],
) -> CrossValidation:
    """Estimate accuracy, repeating every step that uses phenotypes within each training fold.

    models, select: names or objects, one or several. They are crossed with `sizes` and `p_thresholds`.
    folds: how many to draw, or a label per sample. groups: "family" or a label per sample, kept together.
    holdout: a share of samples kept out of every fold, for one final test.
    nested: also report the accuracy of choosing the selector and size in inner folds.
    inner_folds: how many make that choice, and rescale each model after supervised selection, as in `fit`.
    leak_audit: also select on all samples, to show how far that would inflate accuracy.
    ancestry: any of "none", "adjust" and "cluster".
    margin: the loss against all SNPs that still counts as no worse.
    ceiling_b: b of the ceiling on accuracy, within the cohort and then across cohorts; estimated if not given.
    """
    require_between("--margin", margin, 0, 1)
    require_between("--inner-folds", inner_folds, 2)
    given_b = as_numbers(ceiling_b, "--ceiling-b", 0, 1)
    study = prepare_study(genotypes, phenotypes, options, groups)
    cohort = study.cohort
    grid = Grid.build(models, select, sizes, cohort.geno.n_snps, p_thresholds, ancestry, leak_audit, study.seed)
    grid.min_cluster_size, grid.inner_folds = min_cluster_size, int(inner_folds)
    if nested and not grid.selectors:
        raise InputError("--nested chooses among selectors and sizes. Name them with --select and --sizes.")
    plan = plan_folds(cohort, folds, repeats, holdout)
    splits = plan_splits(study, plan, grid)
    second = None if replication is None else ReplicationCohort(replication, study)

    leaky = {task.trait: task for task in study.tasks} if leak_audit else None
    inner = run_inner(cohort, grid, [split.task for split in splits], choosing=nested)
    outcomes = run_grid(cohort, grid, splits, second, leaky, partial(rescaled, cohort, grid, inner))
    if nested:
        outcomes |= nested_outcomes(grid, inner, outcomes)
    scores = collect_scores(study, splits, outcomes, second)
    settings = {
        "samples": cohort.geno.n_samples,
        "snps": cohort.geno.n_snps,
        "covariates": ", ".join(cohort.covariates) or None,
        "duplicates": None if cohort.individuals is None else len(cohort.samples) - len(set(cohort.individuals)),
        "pcs": cohort.n_pcs or None,
        "models": ", ".join(map(repr, grid.models.values())),
        "selectors": ", ".join(map(repr, grid.selectors.values())) or None,
        "folds": plan.folds if isinstance(plan.folds, int) else f"{len(plan.folds[1])}, as given",
        "repeats": repeats,
        "holdout": holdout,
        "margin": margin if grid.selectors else None,
        "seed": study.seed,
        "replication_matching": second and second.matching,
        "replication_samples_in_training": second and second.in_training,
    }
    traits = {task.trait: _trait_facts(study, task, grid, scores, margin) for task in study.tasks}
    result = CrossValidation(scores, traits, study.failures, settings, study.sample_table())
    if given_b or ((grid.selectors or second) and not all(task.binary for task in study.tasks)):
        _add_ceilings(result, study, second, given_b)
    if len(cohort.covariates.columns) and any(task.binary for task in study.tasks):
        _add_covariate_baseline(result, study, splits, second)
    return result
