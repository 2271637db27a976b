"""Selecting SNPs and training on all samples, for the model that will be used."""

from typing import Any, Unpack

import numpy as np

from ..analysis.logistic import calibrate, fit_logistic
from ..analysis.study import StudyOptions, prepare_study
from ..errors import InputError
from ..models.base import Fit, Need
from ..models.fitted import FittedModel
from ..models.rescaled import rescale, snp_part
from .ceiling import heritabilities
from .nested import InnerRun, run_inner
from .recipes import Grid, Recipe


def _rescaled(fit: Fit, run: InnerRun, recipe: Recipe) -> Fit:
    """Shrink by the slope of held-out phenotypes on the inner folds' predictions, never below 0."""
    y = np.concatenate([run.task.y[test] for test, _ in run.tests[recipe]])
    tests = [outcome.test for _, outcome in run.tests[recipe]]
    score = np.concatenate([snp_part(values) for values in tests])
    rest = np.concatenate([values.prediction for values in tests]) - score
    centred = np.concatenate([snp_part(values) - snp_part(values).mean() for values in tests])
    if not centred.any():
        slope = 0.0
    elif tests[0].observed_scale:
        slope = centred @ (y - rest) / (centred @ centred)
    else:
        slope = fit_logistic(np.column_stack([np.ones(len(y)), rest - rest.mean(), centred]), y, 1e-3)[2]
    slope = max(float(slope), 0.0)
    calibration = calibrate(rest + slope * score, y) if run.task.binary else None
    if fit.predictor is None:
        raise InputError("A model on selected SNPs is rescaled through its SNP effects, which --kind ibs lacks.")
    summary = {**fit.summary, "rescaled_by": slope}
    return Fit(rescale(fit.predictor, slope, calibration), None, summary, None, fit.snp_columns, fit.tables)


_VARIANCE_KEYS = ("h2", "vg", "ve", "vp", "lrt", "loglik", "null_loglik", "boundary", "mean_grm_diagonal", "solver")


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
    study = prepare_study(genotypes, phenotypes, options, groups)
    cohort = study.cohort
    grid = Grid.build(model, select, sizes, cohort.geno.n_snps, p_thresholds, ancestry, seed=study.seed)
    method, grid.min_cluster_size = grid.single_model(), min_cluster_size
    if len({recipe.ancestry for recipe in grid.recipes}) > 1:
        raise InputError("`fit` takes one --ancestry. Compare several with `gpk cv`.")
    study.check(grid.check)
    recipes = [recipe for recipe in grid.recipes if recipe.replicate == 1]
    supervised = {name for name, selector in grid.selectors.items() if selector.supervised}
    runs = []
    if len(recipes) > 1 or supervised:
        runs = run_inner(cohort, grid, study.tasks, inner_folds)

    fits = {}
    for k, task in enumerate(study.tasks):
        recipe = runs[k].best(recipes) if runs else recipes[0]
        if not (cells := list(grid.only([recipe]).fit(cohort, [task], Need.EVERYTHING))):
            raise InputError(f"Selector {recipe.selector} cannot fill {recipe.size} SNPs. Ask for smaller --sizes.")
        result, snps = cells[0].fit, cells[0].snps
        if recipe.selector in supervised:
            result = _rescaled(result, runs[k], recipe)
        if snps is not None:
            kept = {key: value for key, value in result.summary.items() if not key.startswith(_VARIANCE_KEYS)}
            result.summary = {**kept, "selector": recipe.selector, "size": recipe.size, "snps": len(snps)}
        if runs:
            result.summary["inner_accuracy"] = {str(r): runs[k].accuracy(r) for r in runs[k].tests}
        fits[task.trait] = result
    selected = [task for task in study.tasks if "selector" in fits[task.trait].summary]
    study.cohort = grid.model_cohort(cohort, recipes[0])
    for trait, statistics in heritabilities(study.cohort, selected, getattr(method, "kind", "standardized")).items():
        fits[trait].summary.update({key: value for key, value in statistics.items() if key.startswith(_VARIANCE_KEYS)})
    return FittedModel.assemble(method, study, fits)
