"""Whether estimates, intervals, probabilities and p-values mean what they say, as Markdown tables.

    python -m bench.calibration [SECTION ...] [--effort 0.5] [--seed 1]

Each figure has its Monte Carlo standard error, and is bold where chance can hardly explain its miss.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, ndtri

import gpkernels as gpk
from gpkernels.analysis.logistic import fit_logistic
from gpkernels.evaluation.binary import delong
from gpkernels.models.registry import MODELS

from .known_truth import BACKGROUND_SNPS, CAUSAL, DESIGNS, NULL_CHROMOSOME, SNPS, TRAINING, Population, linked, unlinked
from .monte_carlo import against, bias, coverage, false_positives
from .study import print_table

_Z = ndtri(0.975)
_FREQUENCY_BINS = {"under 1%": (0, 0.01), "1 to 5%": (0.01, 0.05), "over 5%": (0.05, 0.5)}
_LEVELS = {"10⁻²": 1e-2, "10⁻⁴": 1e-4}
_CANDIDATES, _CLASSIFIER_SNPS = 200, 200
_FAINT_H2 = 0.02  # so that estimates often lie on the boundary
type Cells = Iterator[tuple[str, str, str]]  # row, column and text


@dataclass
class Run:
    """One section in one cohort."""

    name: str
    seed: int
    effort: float

    def __post_init__(self) -> None:
        self.design = DESIGNS[self.name]
        self.rng = np.random.default_rng([self.seed, list(DESIGNS).index(self.name)])

    @property
    def population(self) -> Population:
        return linked(self.name, self.seed)

    def count(self, usual: int) -> int:
        return max(round(usual * self.effort), 3)


def wald(estimates: Any, errors: Any) -> np.ndarray:
    return np.array(estimates, float)[:, None] + np.outer(np.array(errors, float), [-_Z, _Z])


def require_success(failures: dict[str, str]) -> None:
    if failures:
        raise RuntimeError(f"Traits failed, which would bias the figures: {failures}")


def summaries(model: gpk.FittedModel) -> pd.DataFrame:
    require_success(model.failures)
    return pd.DataFrame(list(model.summary.values()))


def _reml(run: Run, count: int, h2: float = 0.5, causal: int = SNPS, weights: Any = None, **options: Any) -> Any:
    """Summaries of quantitative traits with a covariate of slope 1, beside each trait's `own` h2."""
    traits, age = run.population.traits(run.rng, count, h2, causal), run.rng.normal(size=TRAINING)
    genetic, noise = traits.genetic[:TRAINING], (traits.values - traits.genetic)[:TRAINING]
    if weights is not None:
        noise = noise.div(np.sqrt(weights * np.mean(1 / weights)), axis=0)
    y = (genetic + noise).add(age, axis=0)
    covariates = pd.DataFrame({"age": age}, y.index)
    model = gpk.GBLUP().fit(run.population.training, y, covariates=covariates, weights=weights, **options)
    return summaries(model).assign(own=traits.own_h2)


def _variance_components(run: Run) -> Iterator[tuple[str, str]]:
    exact, sparse = _reml(run, run.count(200)), _reml(run, run.count(100), causal=CAUSAL)
    weighted = _reml(run, run.count(100), weights=run.rng.uniform(1, 10, TRAINING))
    # Traits of one call share their probes, so calls are the independent replicates.
    calls = [_reml(run, 12, solver="iterative", seed=seed) for seed in range(run.count(6))]
    for label, found in (("", exact), (f", {CAUSAL} loci", sparse), (", weights", weighted)):
        yield f"Bias of h2{label}", bias(found["h2"] - found["own"])
    yield "Bias of h2, iterative", bias([np.mean(call["h2"] - call["own"]) for call in calls])
    for name, truth in (("h2", 0.5), ("vg", 0.5 / run.population.snp_variance), ("ve", 0.5)):
        yield f"{name} ± 1.96 SE", coverage(wald(exact[name], exact[f"{name}_se"]), truth)
    slopes = pd.DataFrame([effects["age"] for effects in exact["fixed_effects"]])
    yield "Fixed effect ± 1.96 SE", coverage(wald(slopes["estimate"], slopes["se"]), 1)
    yield "`h2_interval`", coverage(exact["h2_interval"], 0.5)
    yield f"`h2_interval`, {CAUSAL} loci", coverage(sparse["h2_interval"], sparse["own"].to_numpy())
    yield "`h2_interval`, weights", coverage(weighted["h2_interval"], 0.5)
    yield "`h2_interval`, iterative", coverage(pd.concat(calls)["h2_interval"], 0.5)
    faint = _reml(run, run.count(200), _FAINT_H2)
    yield f"`h2_interval` at {_FAINT_H2}", coverage(faint["h2_interval"], _FAINT_H2)
    # Elsewhere these two are not given, and the standard errors stand in.
    for name, truth in (("vg", _FAINT_H2 / run.population.snp_variance), ("ve", 1 - _FAINT_H2)):
        given = faint.reindex(columns=[f"{name}_interval"]).iloc[:, 0]
        intervals = map(np.where, faint["boundary"], given, wald(faint[name], faint[f"{name}_se"]))
        yield f"`{name}_interval` or ± 1.96 SE, at {_FAINT_H2}", coverage(intervals, truth)


def heritability(run: Run) -> Cells:
    """G-BLUP: bias, and coverage of 95% intervals"""
    if run.design.quantitative:
        yield from ((row, run.name, text) for row, text in _variance_components(run))
    traits, prevalence = run.population.traits(run.rng, run.count(200), causal=SNPS), run.design.prevalence
    model = gpk.GBLUP().fit(run.population.training, traits.cases(prevalence)[:TRAINING])
    found = summaries(model.with_prevalence(prevalence))
    yield "Bias of `h2_liability`", run.name, bias(found["h2_liability"] - traits.own_h2)
    yield "`h2_liability_interval`", run.name, coverage(found["h2_liability_interval"], 0.5)


def reliability(run: Run) -> Cells:
    """G-BLUP: mean reliability less the realised one"""
    if not run.design.quantitative:
        return
    population, candidates = run.population, np.arange(TRAINING) % (TRAINING // _CANDIDATES) == 0
    variances = 0.5 / population.snp_variance * np.mean(population.standardised[:TRAINING] ** 2, axis=1)
    for solver, calls, count in (("exact", 1, run.count(200)), ("iterative", run.count(5), 16)):
        gaps: dict[str, list[float]] = defaultdict(list)
        for seed in range(calls):
            traits = population.traits(run.rng, count)
            y = traits.values[:TRAINING][~candidates]
            fitted = gpk.GBLUP().fit(population.training, y, solver=solver, seed=seed).fitted
            values, stated = (fitted[name].to_numpy().reshape(count, -1) for name in ("genetic_value", "reliability"))
            gap = stated - 1 + (values - traits.genetic[:TRAINING].to_numpy().T) ** 2 / variances
            for label, samples in (("With a record", ~candidates), ("Without", candidates)):
                by_trait = gap[:, samples].mean(axis=1)
                gaps[label] += [by_trait.mean()] if calls > 1 else list(by_trait)
        for label, values in gaps.items():
            yield f"{label}, {solver}", run.name, bias(values)


def bayes(run: Run) -> Cells:
    """Bayes C: bias, and coverage of 95% intervals"""
    population = run.population
    traits = population.traits(run.rng, run.count(12))
    y = traits.values if run.design.quantitative else traits.cases(run.design.prevalence)
    model = gpk.BayesC(standardize=True, chains=2, max_iterations=2000).fit(population.training, y[:TRAINING])
    found, vg = summaries(model), traits.genetic[:TRAINING].var(ddof=0).to_numpy()
    unit = 1 if run.design.quantitative else traits.ve  # a liability's residual variance is 1
    truths = {"h2": traits.own_h2, "vg": vg / unit, "ve": traits.ve / unit, "pi": CAUSAL / SNPS}
    truths["vb"] = 0.5 / CAUSAL / population.snp_variance / unit
    yield "Bias of h2 at 0.5", run.name, bias(found["h2"] - truths["h2"])
    for name, truth in truths.items():
        if name != "ve" or run.design.quantitative:
            yield f"`{name}_interval`", run.name, coverage(found[f"{name}_interval"], truth)


def _tested_and_true(population: Population, y: pd.DataFrame, plan: dict[str, Any], snps: slice) -> list[tuple]:
    """Per trait, `cv`'s scores and those of the same fitted models in the many unseen samples."""
    geno, unseen = population.training.subset(snps=snps), gpk.Replication(population.unseen, y[TRAINING:])
    result = gpk.cross_validate(geno, y[:TRAINING], replication=unseen, **plan)
    require_success(result.failures)
    return list(zip(result.valid(cohort="cv"), result.valid(cohort="replication"), strict=True))


def _accuracy_intervals(population: Population, y: pd.DataFrame, plan: dict[str, Any]) -> Iterator[tuple]:
    """Each interval's name, the interval and the truth."""
    with_all, with_few = (_tested_and_true(population, y, plan, slice(None, None, step)) for step in (1, 10))
    for (tested, true), (rival, rival_true) in zip(with_all, with_few):
        for metric in ("auc", "brier") if tested.binary else ("r", "slope", "mse"):
            yield f"`{metric}`", tested.interval(metric), true.per_fold[metric].mean()
        metric = tested.primary
        gain = np.mean(true.per_fold[metric] - rival_true.per_fold[metric])
        yield f"Difference in `{metric}`", tested.interval(metric, rival), gain
        if tested.binary:
            yield "DeLong's AUC", delong(tested.pooled)[0], true.per_fold[metric].mean()


def accuracy(run: Run) -> Cells:
    """`cv`: coverage of 95% intervals"""
    traits, family = run.population.traits(run.rng, run.count(40)), run.design.families(TRAINING)
    plans = {
        "10 folds": {"folds": 10, "groups": run.design.groups},
        "one test set": {
            "folds": pd.Series("1", traits.values.index[:TRAINING]).where(family % 10 < 3),
            "groups": run.design.groups,
        },
    }
    found: dict[str, list] = defaultdict(list)
    for plan, options in plans.items():
        for y in [traits.values] * run.design.quantitative + [traits.cases(run.design.prevalence)]:
            for name, interval, truth in _accuracy_intervals(run.population, y, options):
                found[f"{name}, {plan}"].append((interval.low, interval.high, truth))
    for row, values in found.items():
        yield row, run.name, coverage(np.array(values)[:, :2], np.array(values)[:, 2])


def scans(run: Run) -> Cells:
    """Scans: false positives over their nominal number, by level and minor allele frequency"""
    population, design = unlinked(run.name, run.rng), run.design
    geno = population.everyone
    minor = np.minimum(geno.frequencies, 1 - geno.frequencies)
    null = (np.arange(geno.n_snps) >= BACKGROUND_SNPS) & (geno.variances > 0)
    jobs: list[tuple[str, str, int, dict[str, Any]]] = []
    if design.quantitative:
        jobs += [("lmm", "normal", 20, {}), ("lmm", "skewed", 20, {}), ("grammar", "normal", 20, {})]
        jobs += [("lmm", "normal", 20, {"loco": False}), ("lmm", "skewed", 6, {"solver": "iterative"})]
    binary = 3 if design.quantitative else 8
    jobs += [("glmm", "binary", binary, {})]
    if design.family_size > 1 or not design.quantitative:  # it is slow, so only where it is most in doubt
        jobs += [("glmm", "binary", 3, {"solver": "iterative"})]
    if design.family_size == 1:  # these models are not meant for relatives, and need PCs for populations
        pcs = {"pcs": design.populations - 1} if design.populations > 1 else {}
        jobs += [("linear", "skewed", 20, pcs)] * design.quantitative + [("logistic", "binary", binary, pcs)]
    for model, kind, count, options in jobs:
        traits = population.traits(run.rng, run.count(count), causal=2000, skewed=kind == "skewed")
        y = traits.cases(design.prevalence) if kind == "binary" else traits.values
        accept = {} if kind == "binary" else {"transform": "none"}
        result = gpk.gwas(geno, y, model=model, chr=NULL_CHROMOSOME, pfilter=1e-2, **options, **accept)
        require_success(result.failures)
        hits, flags = result.table, "".join(_flag(*option) for option in options.items())
        for label, level in _LEVELS.items():
            for name, (low, high) in _FREQUENCY_BINS.items():
                in_bin = null & (low < minor) & (minor <= high)
                found = hits["trait"][(hits["P"] <= level) & in_bin[hits["ID"].astype(int)]].astype(str)
                counts = found.value_counts().reindex(list(result.summary), fill_value=0).to_numpy()
                rate = false_positives(counts, level * in_bin.sum())
                yield f"{run.name}: `{model}{flags}`, {kind}", f"{label}, {name}", rate


def _flag(name: str, value: object) -> str:
    return f" --no-{name}" if value is False else f" --{name} {value}"


def probabilities(run: Run) -> Cells:
    """Probabilities: slope of the outcomes on their log odds, in unseen samples"""
    everyone = run.population.everyone.subset(snps=slice(None, None, SNPS // _CLASSIFIER_SNPS))
    population = replace(run.population, everyone=everyone, loci=_CLASSIFIER_SNPS)
    y = population.traits(run.rng, run.count(5), causal=10).cases(run.design.prevalence)
    recipes: dict[str, dict[str, Any]] = {f"`{name}`": {"model": name} for name in MODELS}
    recipes["`logistic` on 20 selected"] = {"model": "logistic", "select": "logistic", "sizes": 20}
    for label, recipe in recipes.items():
        model = gpk.fit(population.training, y[:TRAINING], groups=run.design.groups, **recipe)
        risks = model.predict(population.unseen)["probability"].to_numpy().reshape(len(summaries(model)), -1)
        odds, outcomes = logit(risks.clip(1e-6, 1 - 1e-6)), y[TRAINING:].to_numpy(float).T

        def slope(kept: np.ndarray, odds: np.ndarray = odds, outcomes: np.ndarray = outcomes) -> float:
            x = np.column_stack([np.ones(odds[kept].size), odds[kept].ravel()])
            return fit_logistic(x, outcomes[kept].ravel(), 1e-9)[1]

        # One slope for all traits, since a trait without signal has none. Its error is the jackknife's.
        value = slope(np.ones(len(odds), bool))
        error = np.sqrt((len(odds) - 1) * np.var([slope(kept) for kept in ~np.eye(len(odds), dtype=bool)]))
        yield label, run.name, against(1, value, error, len(odds), 2)


SECTIONS = {section.__name__: section for section in (heritability, reliability, bayes, accuracy, scans, probabilities)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="by default all")
    parser.add_argument("--effort", type=float, default=0.5, help="scales the numbers of traits")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    logging.getLogger("gpkernels").setLevel(logging.ERROR)
    for section in (SECTIONS[name] for name in arguments.sections or SECTIONS):
        rows: dict[str, dict[str, str]] = defaultdict(dict)
        for name in DESIGNS:
            for row, column, text in section(Run(name, arguments.seed, arguments.effort)):
                rows[row][column] = text
        print_table(str(section.__doc__), rows, "")


if __name__ == "__main__":
    main()
