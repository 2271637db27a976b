"""What forests and boosting share: the features they split on, and the predictor that holds their trees."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit

from ..analysis.cohort import Cohort, Task
from ..analysis.features import FEWER_SNPS, dense_snps, snp_count
from ..analysis.trees import BYTES_PER_VALUE, grow, threads_for
from ..data.covariates import Encoding
from ..errors import InputError
from ..runtime import progress, require_memory
from .base import Fit, Model, Need, Prediction, Predictor

if TYPE_CHECKING:
    from lightgbm import Booster


def _feature_matrix(cohort: Cohort, snps: np.ndarray | None, encoding: Encoding, pcs: np.ndarray) -> np.ndarray:
    """SNPs, then PCs, then covariates."""
    fixed = np.hstack([cohort.pc_scores[:, pcs], encoding.matrix(cohort.covariates)[:, 1:]])
    return np.hstack([dense_snps(cohort, snps), fixed.astype(np.float32)])


@dataclass
class TreeEnsemble(Predictor):
    stored_as: ClassVar[str] = "trees"
    text: str  # in LightGBM's model format
    pcs: np.ndarray  # which of the cohort's are features
    influence: np.ndarray  # per SNP in use: its percentage of the loss that all splits removed
    output: str  # what the trees add up to: value, probability or log-odds
    mean: float  # the trees' result is in standard deviations from this
    sd: float

    @property
    def uses_pcs(self) -> bool:
        return len(self.pcs) > 0

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        return self.spread(self.influence, len(frequencies))

    def predict(self, cohort: Cohort) -> Prediction:
        from lightgbm import Booster
        from lightgbm.basic import LightGBMError

        try:
            booster = Booster(model_str=self.text)
        except LightGBMError as error:
            raise InputError(f"LightGBM cannot read this model's trees ({error}). Fit the model again.") from None
        return self.apply(booster, _feature_matrix(cohort, self.snps, self.encoding, self.pcs))

    def apply(self, booster: "Booster", x: np.ndarray) -> Prediction:
        """Overwrites the covariates in `x` with their reference values."""

        def run() -> np.ndarray:
            # A forest's raw score is the sum of its trees, not their mean.
            result = booster.predict(x, raw_score=self.output == "log-odds", num_threads=threads_for(x))
            return self.mean + self.sd * np.asarray(result)

        genetic = prediction = run()
        if (covariates := x[:, len(self.influence) + len(self.pcs) :]).size:
            covariates[:] = 0
            genetic = run()
        if self.output == "log-odds":
            return Prediction(genetic, prediction, expit(prediction), observed_scale=False)
        return Prediction(genetic, prediction, np.clip(prediction, 0, 1) if self.output == "probability" else None)


class TreeModel(Model):
    @abstractmethod
    def plan(self, x: np.ndarray, binary: bool) -> tuple[int, dict[str, Any]]:
        """How many trees to grow on the training features `x`, and LightGBM's settings for them."""

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        samples, snps = len(task.y), snp_count(cohort, task)
        job = f"Model {self.name} on {samples:,} samples and {snps:,} SNPs"
        require_memory(BYTES_PER_VALUE * samples * snps, job, FEWER_SNPS)

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        train, design = task.train, cohort.design(task.train)
        pcs = np.flatnonzero(design.pcs)
        x = _feature_matrix(cohort, task.snps, design.encoding, pcs)
        training = x[train]
        trees, settings = self.plan(training, task.binary)
        output = "log-odds" if settings["objective"] == "binary" else "probability" if task.binary else "value"
        y, weights = task.y[train], cohort.weights[train]
        # LightGBM holds the trait in float32, and a forest's tree that finds no split predicts 0.
        mean, sd = (0.0, 1.0) if output == "log-odds" else (np.average(y, weights=weights), y.std() or 1.0)
        with progress("Growing trees", trees) as advance:
            booster = grow(training, (y - mean) / sd, weights, trees, task.seed, settings, advance)

        gains = booster.feature_importance("gain")
        of_snps, of_fixed = np.split(100 * gains / (gains.sum() or 1), [snp_count(cohort, task)])
        text = booster.model_to_string() if need >= Need.PREDICTOR else ""
        ensemble = TreeEnsemble(task.snps, design.encoding, text, pcs, of_snps, output, mean, sd)
        names = design.names[design.n_covariates :] + design.names[1 : design.n_covariates]
        summary = {"trees": booster.num_trees(), "influence": dict(zip(names, of_fixed))}
        return Fit(ensemble if text else None, ensemble.apply(booster, x), summary, snp_columns={"INFLUENCE": of_snps})
