"""Genomic best linear unbiased prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task, group_by
from ..analysis.grm import KINDS
from ..analysis.inner_splits import can_leave_out_singly
from ..analysis.logistic import calibrate
from ..analysis.mixed import fit_mixed
from ..analysis.mixed_fit import MixedFit
from ..analysis.spectrum import Kernel
from ..errors import InputError, require_choice
from .base import Fit, Model, Need, describe_fixed
from .score import LinearScore


@dataclass(frozen=True)
class GBLUP(Model):
    """G-BLUP with variance components by REML. `kind` is the GRM: standardized, vanraden or ibs.

    A binary trait is fitted on its 0/1 scale, and calibrated on leave-one-out predictions unless there are groups.
    """

    name: ClassVar[str] = "gblup"
    kind: str = "standardized"

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, KINDS)

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        return can_leave_out_singly(cohort, task) is not None

    def fit_tasks(self, cohort: Cohort, tasks: list[Task], need: Need) -> Iterator[tuple[int, Fit]]:
        for same in group_by(task.snps for task in tasks):
            kernel = Kernel(cohort, self.kind, tasks[same[0]].snps)
            if need == Need.PREDICTOR and not kernel.has_snp_effects:
                raise InputError("Predicting another cohort needs SNP effects, which this GRM does not give.")
            waiting = []
            for k, mixed in fit_mixed(kernel, [tasks[i] for i in same], need == Need.EVERYTHING):
                score, fit = _summarise(cohort, mixed, need)
                if need >= Need.PREDICTOR and kernel.has_snp_effects:
                    waiting.append((same[k], score, fit, mixed.ratio * mixed.py))
                else:
                    yield same[k], fit
            if waiting:
                # u = ratio K py with K = X diag(w) X', so the effects are w X' (ratio py): one pass for all.
                sums = kernel.geno.t_dot(np.column_stack([scaled for *_, scaled in waiting]))
                for (i, score, fit, _), column in zip(waiting, sums.T):
                    score.effects, fit.predictor = column * kernel.snp_weights, score
                    yield i, fit


def _summarise(cohort: Cohort, mixed: MixedFit, need: Need) -> tuple[LinearScore, Fit]:
    """Everything but the SNP effects."""
    task = mixed.task
    score = LinearScore.of(task, mixed.design, np.empty(0), mixed.fixed)
    if task.binary:
        score.link = "platt"
        if task.calibrate and (alone := can_leave_out_singly(cohort, task)) is not None:
            score.calibration = calibrate(mixed.leave_one_out()[alone], task.y[task.train][alone])
    fit = Fit(None, score.from_score(mixed.genetic, cohort), mixed.statistics)
    if need == Need.EVERYTHING:
        fit.summary["fixed_effects"] = describe_fixed(mixed.design, mixed.fixed, mixed.fixed_covariance)
        fit.summary |= mixed.intervals()
        fit.reliability = mixed.reliability()
    return score, fit
