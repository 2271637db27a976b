"""REML estimates in the layout and conventions of GCTA's .hsq file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..analysis.cohort import Design
from ..analysis.heritability import unscaled_share
from ..analysis.mixed_fit import loglik_constant
from ..data.outputs import PathLike, staged
from ..errors import InputError
from .liability import liability_factor

if TYPE_CHECKING:
    from .fitted import FittedModel


def has_reml(summary: dict[str, Any]) -> bool:
    return "vp_se" in summary


def gcta_loglik_shift(design: Design, train: np.ndarray) -> float:
    """GCTA's logL less ours. It leaves out 2 pi and log|X'X|, so it depends on the units of X.

    Those are taken to be the covariates' own, and unit length for PCs, as in an .eigenvec file.
    """
    log_scale = np.linalg.slogdet(design.to_original_units())[1] + design.pcs.sum() * np.log(len(train)) / 2
    return float(log_scale - loglik_constant(design.matrix[train], np.ones(1)))


def _row(name: str, *values: float | None) -> str:
    return "\t".join([name, *("NA" if value is None or np.isnan(value) else f"{value:.10g}" for value in values)])


def write_hsq(model: FittedModel, path: PathLike, trait: str | None = None) -> None:
    """Write one trait's variance components, with V(G)/Vp on the liability scale after `with_prevalence`."""
    found = model.summary[model.one_trait(trait)]
    if "gcta_loglik_shift" not in found:
        raise InputError(f"This {model.model} model has no REML estimates to write. Fit model gblup.")
    share = np.array(unscaled_share(found))
    lines = [
        "Source\tVariance\tSE",
        _row("V(G)", found["vg"], found["vg_se"]),
        _row("V(e)", found["ve"], found["ve_se"]),
        _row("Vp", found["vg"] + found["ve"], found["vp_se"]),
        _row("V(G)/Vp", *share),
    ]
    if "h2_liability" in found:
        lines += [
            "The next estimate is on the liability scale:",
            f"(share of cases in the sample = {found['case_share']:g}; prevalence = {found['prevalence']:g})",
            _row("V(G)/Vp_L", *share * liability_factor(found["prevalence"], found["case_share"])),
        ]
    for name, key in (("logL", "loglik"), ("logL0", "null_loglik")):
        lines.append(_row(name, None if found.get(key) is None else found[key] + found["gcta_loglik_shift"]))
    lines += [_row("LRT", found.get("lrt")), _row("df", 1), _row("Pval", found.get("lrt_p")), _row("n", found["n"])]
    with staged(path) as scratch:
        scratch.write_text("\n".join([*lines, ""]), encoding="utf-8")
