"""What the report's charts show."""

import numpy as np

from ..evaluation.binary import risk_groups, roc_curve
from ..evaluation.comparison import all_snps
from ..evaluation.confounders import as_judged, genetic_and_phenotype
from ..evaluation.recipes import Recipe
from ..evaluation.results import CrossValidation
from ..evaluation.scores import CV, Scores
from .charts import Chart, Series, share_y_axis
from .conclusions import COHORT_NAMES, METRIC_NAMES
from .palette import COLOURS, GREY, INK

_MOST_RECIPES, _MOST_POINTS, _MOST_TICKS = 6, 2000, 10

Curves = dict[tuple[str, bool], list[Scores]]  # by selector, and whether leaked


def _ticks(amounts: list[float]) -> dict[float, str]:
    """Large sizes crowd on a log axis, so a tick too near the last one goes."""
    kept: dict[float, str] = {}
    for amount in sorted(amounts):
        if not kept or np.log(amount / max(kept)) > np.log(max(amounts) / min(amounts)) / _MOST_TICKS:
            kept[amount] = f"{amount / 1000:g}k" if amount >= 1000 else f"{amount:g}"
    return kept


def _size_chart(title: str, curves: Curves, levels: dict[str, float]) -> Chart:
    selectors, series = list(dict.fromkeys(name for name, _ in curves)), []
    amounts = {key: [float(s.recipe.threshold or s.recipe.size) for s in curve] for key, curve in curves.items()}
    every = [amount for own in amounts.values() for amount in own]
    nudge = max(max(every) / min(every), 2) ** 0.012  # keeps the selectors' intervals apart
    for (selector, leaked), curve in curves.items():
        mean, low, high = zip(*(s.interval(s.primary) for s in curve))
        k = selectors.index(selector)
        x = np.array(amounts[selector, leaked]) * nudge ** (k - (len(selectors) - 1) / 2)
        label = selector + " (leaked, INVALID)" * leaked
        series.append(Series(label, x, mean, low, high, dashes="5 3" * leaked, colour=COLOURS[k % len(COLOURS)]))
    span = [min(every) / nudge**4, max(every) * nudge**4]
    for label, level in levels.items():
        dashes, colour = ("2 3", GREY) if label == "ceiling" else ("", INK)
        series.insert(0, Series(label, span, [level] * 2, radius=0, dashes=dashes, colour=colour))
    x_label = "p-value threshold" if curve[0].recipe.threshold else "SNPs selected"
    return Chart(title, x_label, f"accuracy ({METRIC_NAMES[curve[0].primary]})", series, _ticks(every), log_x=True)


def accuracy_by_size(result: CrossValidation, trait: str, leaked: bool = False) -> list[list[Chart]]:
    """Per model and ancestry treatment, best first, a chart per cohort. With `leaked`, the audit's curves too."""
    own = {(s.cohort, s.recipe): s for s in result.scores if s.trait == trait}
    panels: dict[Recipe, dict[tuple[bool, str], Curves]] = {all_snps(s.recipe): {} for s in result.ranked(trait)}
    for (cohort, recipe), scores in own.items():
        if (recipe.size.isdecimal() or recipe.threshold) and (leaked or not recipe.leaked):
            curves = panels.setdefault(all_snps(recipe), {}).setdefault((bool(recipe.threshold), cohort), {})
            curves.setdefault((recipe.selector, recipe.leaked), []).append(scores)
    groups = []
    for baseline, panel in panels.items():
        charts = []
        for (_, cohort), curves in panel.items():
            levels = {}
            if reference := own.get((cohort, baseline)):
                levels["all SNPs"] = reference.interval(reference.primary).mean
                ceiling = result.traits[trait].get("ceiling", {}).get(cohort, {}).get("r", np.nan)
                if baseline.model == "gblup" and not reference.binary and np.isfinite(ceiling):
                    levels["ceiling"] = ceiling
            title = f"{COHORT_NAMES[cohort]}: {baseline.model}"
            title += f", ancestry {baseline.ancestry}" * bool(baseline.ancestry)
            charts.append(_size_chart("INVALID if dashed. " * leaked + title, curves, levels))
        groups += [charts] * bool(charts)
    share_y_axis([chart for charts in groups for chart in charts])
    return groups


def _leading(result: CrossValidation, trait: str, cohort: str) -> list[Scores]:
    """The best few recipes of the cross-validation, always with the best on all SNPs."""
    ranked = [s.recipe for s in result.ranked(trait)]
    unselected = [recipe for recipe in ranked if recipe.selector == "none"][:1]
    chosen = list(dict.fromkeys(unselected + ranked))[:_MOST_RECIPES]
    own = {s.recipe: s for s in result.valid(trait, cohort)}
    return [own[recipe] for recipe in ranked if recipe in chosen]


def fold_distributions(result: CrossValidation, trait: str, cohort: str) -> Chart:
    leading, series = _leading(result, trait, cohort), []
    for row, scores in enumerate(leading):
        values, (mean, low, high) = scores.per_fold[scores.primary], scores.interval(scores.primary)
        series += [
            Series("", values, np.full(len(values), row), line=False, radius=4, colour=COLOURS[0]),
            Series("", [low, high], [row, row], radius=0, colour=INK),
            Series("", [mean, mean], [row - 0.16, row + 0.16], radius=0, colour=INK),
        ]
    x_label = f"{METRIC_NAMES[leading[0].primary]} of each fold, with the mean and its 95% interval"
    return Chart(f"{COHORT_NAMES[cohort]}: folds", x_label, "", series, rows=[str(s.recipe) for s in leading])


def predicted_against_observed(scores: Scores) -> Chart:
    parts = [genetic_and_phenotype(as_judged(t.values), t.observed) for t in scores.first_round]
    genetic, phenotype = np.hstack(parts) if scores.cohort == CV else np.mean(parts, axis=0)
    every, span = -(-len(genetic) // _MOST_POINTS), [genetic.min(), genetic.max()]
    series = [
        Series(str(scores.recipe), genetic[::every], phenotype[::every], line=False, radius=1.8),
        Series("slope 1", span, span, radius=0, dashes="5 3", colour=INK),
    ]
    title = f"{COHORT_NAMES[scores.cohort]}: predicted against observed"
    return Chart(title, "predicted genetic value", "phenotype less fixed effects", series)


def binary_curves(result: CrossValidation, trait: str, cohort: str) -> list[Chart]:
    leading, name = _leading(result, trait, cohort), COHORT_NAMES[cohort]
    diagonal = Series("", [0, 1], [0, 1], radius=0, dashes="5 3", colour=GREY)
    roc = [Series(str(s.recipe), *roc_curve(s.pooled), radius=0) for s in leading]
    calibration = [Series(str(s.recipe), *risk_groups(s.pooled)[1:]) for s in leading]
    return [
        Chart(f"{name}: ROC of the genetic value", "false positive rate", "true positive rate", [*roc, diagonal]),
        Chart(f"{name}: calibration", "predicted probability", "share of cases", [*calibration, diagonal]),
    ]


def prediction_charts(result: CrossValidation, trait: str) -> list[Chart]:
    cohorts = result.cohorts(trait)
    charts = [fold_distributions(result, trait, cohort) for cohort in cohorts if cohort != "holdout"]
    if result.best(trait).binary:
        return [chart for cohort in cohorts for chart in binary_curves(result, trait, cohort)] + charts
    return charts + [predicted_against_observed(result.best(trait, cohort)) for cohort in cohorts]
