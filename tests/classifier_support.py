"""Small studies and dense float64 references for the tests of classifiers and their selectors."""

import numpy as np

from gpkernels.analysis.study import prepare_study
from tests.support import centred

QUICK = {"trees": 20, "learning_rate": 0.2, "iterations": 20, "chains": 1}


def traits(small):
    """A quantitative trait, its upper 40% as cases, and a covariate that affects both."""
    age = np.random.default_rng(0).normal(50, 10, small.genotypes.n_samples)
    y = small.phenotypes.iloc[:, 0].to_numpy() + 0.05 * age
    return y, (y > np.quantile(y, 0.6)).astype(float), age


def hide(y):
    """Every fifth sample leaves training."""
    return np.where(np.arange(len(y)) % 5 == 0, np.nan, y)


def job(geno, y, **options):
    study = prepare_study(geno, y, options)
    return study.cohort, study.tasks[0]


def standardised(geno):
    x = centred(geno)
    return x / np.where(x.std(axis=0) > 0, x.std(axis=0), np.inf)


def shrunken_classes(x, y, fixed):
    """Class differences, their t statistics, standard deviations and the shrunken correlation matrix, in full."""
    design = np.column_stack([fixed, y])
    coefficients = np.linalg.lstsq(design, x)[0]
    residuals, n, freedom = x - design @ coefficients, len(y), len(y) - design.shape[1]
    sd = np.sqrt(np.sum(residuals**2, axis=0) / freedom)
    z = residuals / sd
    mean = z.T @ z / n
    variance_of_mean = ((z**2).T @ z**2 / n - mean**2) / (n - 1)
    pairs = ~np.eye(len(sd), dtype=bool)
    shrinkage = min(1, variance_of_mean[pairs].sum() / np.sum(mean[pairs] ** 2))
    t = coefficients[-1] / sd / np.sqrt(np.linalg.inv(design.T @ design)[-1, -1])
    return coefficients[-1], t, sd, (1 - shrinkage) * np.corrcoef(z.T) + shrinkage * np.eye(len(sd))
