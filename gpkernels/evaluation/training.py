"""Selecting SNPs and training on all samples, for the model that will be used."""

from typing import Any, Unpack

from ..analysis.cohort import Cohort
from ..analysis.study import StudyOptions, prepare_study
from ..errors import InputError, require_between
from ..models.base import Need
from ..models.fitted import FittedModel
from .ceiling import heritabilities
from .nested import InnerRun, run_inner
from .recipes import Cell, Grid, Recipe
from .rescaling import rescaled

_VARIANCE_KEYS = ("h2", "vg", "ve", "vp", "lrt", "loglik", "null_loglik", "boundary", "mean_grm_diagonal", "solver")


def _fit_best(cohort: Cohort, grid: Grid, run: InnerRun, recipes: list[Recipe]) -> Cell:
    """The recipe that the inner folds prefer, among those whose size can be filled."""
    for recipe in run.ranked(recipes) if len(recipes) > 1 else recipes:
        for cell in grid.only([recipe]).fit(cohort, [run.task], Need.EVERYTHING):
            return rescaled(cohort, grid, [run], cell)
    raise InputError(f"No selector can fill any of the sizes for {run.task.trait!r}. Ask for smaller --sizes.")


def fit(
    genotypes: Any,
    phenotypes: Any,
    *,
    model: Any = "gblup",
    select: Any = None,
    sizes: Any = None,
    p_thresholds: Any = None,
    ancestry: Any = None,
    min_cluster_size: int = 50,
    inner_folds: int = 5,
    groups: Any = None,
    **options: Unpack[StudyOptions],
) -> FittedModel:
    """Train one model on all phenotyped samples, after selection if asked. Arguments are as in `cross_validate`.

    Among several selectors or sizes, inner cross-validation chooses. After supervised selection the model is
    rescaled by its inner slope and has no reliabilities. After any selection, h2 comes from all SNPs.
    """
    if select is None and sizes is None and p_thresholds is None and ancestry is None:
        return Grid.build(model, None, None, 0).single_model().fit(genotypes, phenotypes, groups=groups, **options)
    require_between("--inner-folds", inner_folds, 2)
    study = prepare_study(genotypes, phenotypes, options, groups)
    cohort = study.cohort
    grid = Grid.build(model, select, sizes, cohort.geno.n_snps, p_thresholds, ancestry, seed=study.seed)
    method, grid.min_cluster_size, grid.inner_folds = grid.single_model(), min_cluster_size, int(inner_folds)
    if len({recipe.ancestry for recipe in grid.recipes}) > 1:
        raise InputError("`fit` takes one --ancestry. Compare several with `gpk cv`.")
    study.check(grid.check)
    recipes = [recipe for recipe in grid.recipes if recipe.replicate == 1]
    fits = {}
    for run in run_inner(cohort, grid, study.tasks, choosing=len(recipes) > 1):
        recipe, _, result, snps, _ = _fit_best(cohort, grid, run, recipes)
        if snps is not None:
            kept = {key: value for key, value in result.summary.items() if not key.startswith(_VARIANCE_KEYS)}
            result.summary = {**kept, "selector": recipe.selector, "size": recipe.size, "snps": len(snps)}
        if run.tests:
            result.summary["inner_accuracy"] = {str(tried): run.accuracy(tried) for tried in run.tests}
        fits[run.task.trait] = result
    selected = [task for task in study.tasks if "selector" in fits[task.trait].summary]
    study.cohort = grid.model_cohort(cohort, recipes[0])
    for trait, statistics in heritabilities(study.cohort, selected, getattr(method, "kind", "standardized")).items():
        fits[trait].summary.update({key: value for key, value in statistics.items() if key.startswith(_VARIANCE_KEYS)})
    return FittedModel.assemble(method, study, fits)
