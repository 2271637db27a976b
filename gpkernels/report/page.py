"""The self-contained HTML report of a cross-validation."""

from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from .. import __version__
from ..data.outputs import PathLike, staged
from ..evaluation.intervals import Interval
from ..evaluation.results import CrossValidation
from ..evaluation.scores import Scores
from .conclusions import COHORT_NAMES, METRIC_NAMES, conclusion
from .figures import accuracy_by_size, prediction_charts

_TRAITS_IN_DETAIL = 12


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "NA"
    if isinstance(value, float):
        return f"{value:.3f}" if value == 0 or 1e-3 <= abs(value) < 1e4 else f"{value:.2g}"
    return str(value)


def templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["cell"] = _cell
    return environment


def _grid(result: CrossValidation, trait: str, cohort: str) -> dict[str, Any]:
    """Selections down, models across."""

    def place(scores: Scores) -> tuple[str, str]:
        return str(scores.recipe).removeprefix(f"{scores.recipe.model}, "), scores.recipe.model

    rows: dict[str, dict[str, Interval]] = {}
    valid, best = result.valid(trait, cohort), result.best(trait, cohort)
    for scores in valid:
        selection, model = place(scores)
        rows.setdefault(selection, {})[model] = scores.interval(scores.primary)
    return {
        "title": f"{COHORT_NAMES[cohort]}, {METRIC_NAMES[best.primary]}",
        "models": list(dict.fromkeys(scores.recipe.model for scores in valid)),
        "rows": rows,
        "best": place(best) if result.has_signal(trait) else None,
    }


def _smallest(facts: dict[str, Any]) -> pd.DataFrame:
    rows: dict[tuple, dict[str, str]] = {}
    for row in facts.get("smallest_sufficient", []):
        keys = {key: row[key] for key in ("model", "selector", "ancestry") if row[key]}
        rows.setdefault(tuple(keys.values()), keys)[row["cohort"]] = f"{row['size']:,}" if row["size"] else "none"
    return pd.DataFrame(list(rows.values()))


def _section(result: CrossValidation, trait: str) -> dict[str, Any]:
    def own(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["trait"] == trait].drop(columns="trait").dropna(axis=1, how="all") if len(table) else table

    facts, audit = result.traits[trait], own(result.leak_audit)
    return {
        "trait": trait,
        "by_size": accuracy_by_size(result, trait),
        "grids": [_grid(result, trait, cohort) for cohort in result.cohorts(trait) if len(result.ranked(trait)) > 1],
        "charts": prediction_charts(result, trait),
        "ceiling": pd.DataFrame(facts.get("ceiling", {})).T.rename_axis("cohort").reset_index(),
        "smallest": _smallest(facts),
        "folded": {
            "DeLong intervals and Hosmer-Lemeshow tests": (
                own(result.binary),
                "On pooled predictions. DeLong's interval allows for groups and for overlapping training sets.",
            ),
            "Paired differences": (
                own(result.comparisons),
                "Folds are not independent, so the Wilcoxon p-value only describes them. Judge by the interval.",
            ),
            "Every metric": (own(result.summary), "Means over folds, with 95% intervals."),
            "Seconds per fold": (own(result.timings), "Training includes selection."),
        },
        "audit": audit,
        "audit_charts": accuracy_by_size(result, trait, leaked=True) if len(audit) else [],
    }


def _write(path: PathLike, text: str) -> None:
    with staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_figure(result: CrossValidation, trait: str, path: PathLike) -> None:
    """The report's main figure, the best model's accuracy against the number of SNPs, as an SVG file."""
    macros: Any = templates().get_template("chart.html").module
    _write(path, macros.side_by_side(accuracy_by_size(result, trait)[0]))


def write_report(result: CrossValidation, path: PathLike, command: str = "") -> None:
    """One page with no outside files or scripts: the conclusion first, then the evidence."""
    traits = pd.DataFrame.from_dict(result.traits, orient="index").filter(["n", "case", "scale", "h2", "h2_se"])
    page = templates().get_template("page.html")
    text = page.render(
        conclusions=[conclusion(result, trait) for trait in result.traits],
        failures=result.failures,
        traits=traits.dropna(axis=1, how="all").rename_axis("trait").reset_index(),
        sections=[_section(result, trait) for trait in list(result.traits)[:_TRAITS_IN_DETAIL]],
        settings=result.settings,
        command=command,
        version=__version__,
    )
    _write(path, text)
