"""What a model is: it turns training tasks into predictors."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, Unpack

import numpy as np
import pandas as pd

from ..analysis.cohort import Cohort, Design, Task
from ..analysis.study import StudyOptions, prepare_study
from ..data.covariates import Encoding
from ..errors import InputError

if TYPE_CHECKING:
    from .fitted import FittedModel


class Prediction(NamedTuple):
    """A value per sample."""

    genetic_value: np.ndarray  # from genotypes alone, PCs included
    prediction: np.ndarray  # with the intercept and covariates
    probability: np.ndarray | None = None  # of being a case
    structure: np.ndarray | None = None  # the part of the genetic value due to PCs, where that is separable
    cluster: np.ndarray | None = None
    observed_scale: bool = True  # False if a binary trait is predicted as log-odds, a liability or a margin
    # What cross-validation adds, so as not to mistake it for accuracy or for error.
    ancestry: np.ndarray | None = None  # all of the genetic value that the PCs explain
    net_of_ancestry: bool = False  # whether to judge the genetic value without that
    follows_covariates: bool = False  # whether the genetic value goes with their effect, beyond chance
    new_level: np.ndarray | None = None  # a number for the factor levels that training never saw, or 0

    def take(self, samples: np.ndarray) -> Prediction:
        return Prediction(*(v[samples] if isinstance(v, np.ndarray) else v for v in self))  # type: ignore[arg-type]


@dataclass
class Predictor(ABC):
    """What a model learnt. Subclasses are dataclasses of arrays and JSON values, so they save themselves."""

    stored_as: ClassVar[str]
    snps: np.ndarray | None  # positions among the training variants; None for all
    encoding: Encoding

    @abstractmethod
    def predict(self, cohort: Cohort) -> Prediction: ...

    @classmethod
    def predict_many(cls, predictors: Sequence[Self], cohort: Cohort) -> list[Prediction]:
        return [predictor.predict(cohort) for predictor in predictors]

    @property
    def uses_pcs(self) -> bool:
        return False

    @property
    def holds_genotypes(self) -> bool:
        return False

    def standalone(self, cohort: Cohort) -> Predictor:
        """The form to save, which leans on the training cohort as little as it can."""
        return self

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        """How much each training variant matters, for judging whether a new cohort has enough of them."""
        return self.spread(1.0, len(frequencies))

    def spread(self, values: np.ndarray | float, variants: int) -> np.ndarray:
        """Values of the SNPs in use, as an array over all variants."""
        result = np.zeros(variants)
        result[slice(None) if self.snps is None else self.snps] = values
        return result


def predict_all(predictors: Sequence[Predictor], cohort: Cohort) -> list[Prediction]:
    if len(kinds := {type(predictor) for predictor in predictors}) == 1:
        return kinds.pop().predict_many(predictors, cohort)
    return [predictor.predict(cohort) for predictor in predictors]


class Need(IntEnum):
    """How much the caller wants, so that cross-validation skips what only `fit` reports."""

    PREDICTIONS = 0  # for the training cohort
    PREDICTOR = 1  # also for new cohorts
    EVERYTHING = 2


@dataclass
class Fit:
    predictor: Predictor | None  # None if it was not needed, or if there are no genotypes to apply it to
    fitted: Prediction | None = None  # for the training cohort, if it came free
    summary: dict[str, Any] = field(default_factory=dict)
    reliability: np.ndarray | None = None
    snp_columns: dict[str, np.ndarray] = field(default_factory=dict)  # per SNP in use, for .effects.tsv
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # each written as PREFIX.NAME.tsv

    def predictions(self, cohort: Cohort) -> Prediction:
        if self.fitted is None:
            assert self.predictor is not None
            self.fitted = self.predictor.predict(cohort)
        return self.fitted


def describe_fixed(design: Design, coefficients: np.ndarray, covariance: np.ndarray | None = None) -> dict:
    """Fixed effects in the covariates' own units."""
    transform = design.to_original_units()
    estimates = transform @ coefficients
    errors = [None] * len(estimates) if covariance is None else np.sqrt(np.sum(transform @ covariance * transform, 1))
    return {name: {"estimate": b, "se": se} for name, b, se in zip(design.names, estimates, errors)}


class Model(ABC):
    """Settings of a method. Fitting returns a new object and leaves these unchanged."""

    name: ClassVar[str]
    binary_only: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = True
    advances_together: ClassVar[bool] = False  # its tasks share one checkpoint, so they resume only as a batch

    def train(self, cohort: Cohort, tasks: list[Task], need: Need) -> Iterator[tuple[int, Fit]]:
        """`fit_tasks`, with probabilities that hold for new samples."""
        from .calibration import calibrated_fits

        return calibrated_fits(self, cohort, tasks, need)

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        """Whether its own probabilities hold for new samples. If not, it is fitted again in inner folds."""
        return False

    def fit_tasks(self, cohort: Cohort, tasks: list[Task], need: Need) -> Iterator[tuple[int, Fit]]:
        """Yield each task's position and fit, in any order. Override this to batch tasks."""
        for position, task in enumerate(tasks):
            yield position, self.fit_task(cohort, task, need)

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        raise NotImplementedError

    def check(self, cohort: Cohort, task: Task) -> None:
        """Refuse a task, before any work, that this model cannot take."""
        if self.binary_only and not task.binary:
            raise InputError(f"Model {self.name} needs a binary trait, but {task.trait!r} is quantitative.")
        if not self.takes_weights and np.ptp(cohort.weights[task.train]):
            raise InputError(f"Model {self.name} has no use for --weights.")

    def fit(
        self, genotypes: Any, phenotypes: Any, *, groups: Any = None, **options: Unpack[StudyOptions]
    ) -> FittedModel:
        """Train on every phenotyped sample.

        `genotypes` is a `Genotypes` or a samples by SNPs matrix. `phenotypes` is a Series or DataFrame
        indexed by ID, or an array in sample order. `groups` is "family" or a label per sample, kept together
        in the folds that tune or calibrate the model. See `StudyOptions` for the rest.
        """
        from .fitted import FittedModel

        study = prepare_study(genotypes, phenotypes, options, groups)
        study.check(self.check)
        fits = dict(self.train(study.cohort, study.tasks, Need.EVERYTHING))
        return FittedModel.assemble(self, study, {task.trait: fits[i] for i, task in enumerate(study.tasks)})
