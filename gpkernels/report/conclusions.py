"""A cross-validation in a few lines, for the terminal and the top of the report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..evaluation.intervals import Interval
from ..evaluation.nested import NESTED
from ..evaluation.results import CrossValidation
from ..evaluation.scores import CV, Scores

_LISTED_IN_FULL = 4
COHORT_NAMES = {CV: "Cross-validation", "holdout": "Holdout", "replication": "Replication"}
METRIC_NAMES = {"r": "r", "auc": "AUC"}


class Finding(NamedTuple):
    cohort: str
    metric: str
    accuracy: Interval
    method: str
    remarks: list[str]


@dataclass
class Conclusion:
    """Of one trait. Leaked figures never appear here."""

    trait: str
    description: str
    findings: list[Finding]
    notes: list[str]

    def __str__(self) -> str:
        lines, width = [f"{self.trait}: {self.description}"], max(len(found.cohort) for found in self.findings)
        for cohort, metric, (mean, low, high), method, remarks in self.findings:
            bounds = "no interval" if math.isnan(low) else f"95% CI {low:.3f} to {high:.3f}"
            figure = f"{metric} = {mean:.3f} ({bounds})"
            lines.append(f"{cohort:{width}}  {figure}  {'; '.join([method, *remarks])}")
        return "\n  ".join(lines + self.notes)


def _finding(scores: Scores, remarks: list[str]) -> Finding:
    if (within := f"{scores.primary}_within") in scores.per_fold:
        where = "clusters" if scores.recipe.ancestry == "cluster" else "structure"
        remarks = [*remarks, f"{scores.interval(within).mean:.3f} within {where}"]
    if scores.constant_folds:
        remarks = [*remarks, f"constant predictions in {scores.constant_folds} of {len(scores.tests)} fits"]
    accuracy = scores.interval(scores.primary)
    return Finding(COHORT_NAMES[scores.cohort], METRIC_NAMES[scores.primary], accuracy, str(scores.recipe), remarks)


def _findings(result: CrossValidation, trait: str) -> Iterator[Finding]:
    for cohort in result.cohorts(trait):
        scores, best = result.valid(trait, cohort), result.best(trait, cohort)
        shown = [s for s in scores if len(scores) <= _LISTED_IN_FULL or s.recipe.selector in ("none", NESTED)]
        yield from (_finding(s, []) for s in shown)
        if best.recipe not in [s.recipe for s in shown] and (result.has_signal(trait) or not shown):
            remark = f"best of {len(scores)}, so optimistic" if cohort == CV else "chosen by cross-validation"
            yield _finding(best, [remark])


def _notes(facts: dict[str, Any], margin: float) -> Iterator[str]:
    if "covariates_only_auc" in facts:
        yield f"Covariates alone: AUC = {facts['covariates_only_auc'][CV]['mean']:.3f}"
    if rows := [row for row in facts.get("smallest_sufficient", []) if row["cohort"] == CV]:
        enough = min((row for row in rows if row["size"]), key=lambda row: row["size"], default=None)
        found = f"{enough['size']:,} ({enough['model']}, {enough['selector']})" if enough else "none of those tried"
        yield f"Smallest size shown to be within {margin:g} of all SNPs: {found}"
    short = {(row["selector"], row["size"]): row["available"] for row in facts.get("unfilled", [])}
    for selector in dict.fromkeys(selector for selector, _ in short):
        sizes = [size for name, size in short if name == selector]
        yield f"Selector {selector} offers {short[selector, sizes[0]]:,} SNPs, so cannot fill {', '.join(sizes)}"
    for row in facts.get("too_large", []):
        yield f"Model {row['model']} cannot take {row['size']} SNPs"
    if stalled := facts.get("unconverged_fits"):
        yield f"{stalled} fits did not converge"


def conclusion(result: CrossValidation, trait: str) -> Conclusion:
    facts = result.traits[trait]
    description = f"{facts['n']:,} samples"
    if "scale" in facts:
        description += f", on the {facts['scale']} scale"
    if "h2" in facts:
        description += f", h2 = {facts['h2']:.2f}" + " on the 0/1 scale" * result.best(trait).binary
        description += " (mean of the folds)" * ("h2_se" not in facts)
    notes = list(_notes(facts, result.settings["margin"]))
    if not result.has_signal(trait):
        tried = len(result.valid(trait, CV))
        notes.insert(
            0, "This shows no accuracy beyond chance" + f", allowing for the {tried} cells tried" * (tried > 1)
        )
    return Conclusion(trait, description, list(_findings(result, trait)), notes)
