"""What forests and boosting share: the features they split on, and the predictor that holds their trees."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit

from ..analysis.cohort import Cohort, Task
from ..analysis.features import FEWER_SNPS, dense_snps, snp_count
from ..analysis.trees import BYTES_PER_VALUE, grow, threads_for
from ..data.covariates import Encoding
from ..errors import InputError
from ..runtime import progress, require_memory
from .additive import centred_fit
from .base import Fit, Model, Need, Prediction, Predictor
from .baseline import fixed_effects_alone
from .score import LinearScore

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
    pcs: np.ndarray  # which of the cohort's are features, in files before format 3
    influence: np.ndarray  # per SNP in use: its percentage of the loss that all splits removed
    output: str  # what the trees add up to: value, probability or log-odds
    mean: float  # the trees' result is in standard deviations from this
    sd: float
    prior: LinearScore | None = None  # what the trees add to; None in files before format 3

    @property
    def uses_pcs(self) -> bool:
        return len(self.pcs) > 0 or (self.prior is not None and self.prior.uses_pcs)

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        return self.spread(self.influence, len(frequencies))

    def predict(self, cohort: Cohort) -> Prediction:
        from lightgbm import Booster
        from lightgbm.basic import LightGBMError

        try:
            booster = Booster(model_str=self.text)
        except LightGBMError as error:
            raise InputError(f"LightGBM cannot read this model's trees ({error}). Fit the model again.") from None
        return self.complete(cohort, *self.run(booster, _feature_matrix(cohort, self.snps, self.encoding, self.pcs)))

    def run(self, booster: "Booster", x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The trees' result at the average covariates, which overwrite those in `x`, and at each sample's own."""

        def result() -> np.ndarray:
            # A forest's raw score is the sum of its trees, not their mean.
            raw = booster.predict(x, raw_score=self.output == "log-odds", num_threads=threads_for(x))
            return self.mean + self.sd * np.asarray(raw)

        at_average = at_own = result()
        if (covariates := x[:, len(self.influence) + len(self.pcs) :]).size:
            covariates[:] = 0
            at_average = result()
        return at_average, at_own

    def complete(self, cohort: Cohort, at_average: np.ndarray, at_own: np.ndarray) -> Prediction:
        values = Prediction(at_average, at_average) if self.prior is None else self.prior.from_score(at_average, cohort)
        prediction = values.prediction + (at_own - at_average)
        if self.output == "log-odds":
            return values._replace(prediction=prediction, probability=expit(prediction), observed_scale=False)
        probability = np.clip(prediction, 0, 1) if self.output == "probability" else None
        return values._replace(prediction=prediction, probability=probability)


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
        pcs = np.empty(0, int)  # splits on PCs would find the populations that the PCs are there to allow for
        x = _feature_matrix(cohort, task.snps, design.encoding, pcs)
        training = x[train]
        trees, settings = self.plan(training, task.binary)
        output = "log-odds" if settings["objective"] == "binary" else "probability" if task.binary else "value"
        y, weights = task.y[train], cohort.weights[train]
        # Left to the trees, a covariate's effect would go in part to the SNPs that mark it.
        prior = fixed_effects_alone(cohort, replace(task, binary=output == "log-odds"))
        offset, sd = prior.from_score(np.zeros(len(train)), cohort).prediction[train], 1.0
        if output != "log-odds":
            # LightGBM holds the trait in float32, and a forest's tree that finds no split predicts 0.
            sd = (y - offset).std() or 1.0
            y = (y - offset) / sd
        with progress("Growing trees", trees) as advance:
            booster = grow(
                training, y, weights, trees, task.seed, settings, advance, offset if output == "log-odds" else None
            )

        gains = booster.feature_importance("gain")
        of_snps, of_fixed = np.split(100 * gains / (gains.sum() or 1), [snp_count(cohort, task)])
        text = booster.model_to_string() if need >= Need.PREDICTOR else ""
        ensemble = TreeEnsemble(task.snps, design.encoding, text, pcs, of_snps, output, 0.0, sd)
        names = design.names[1 : design.n_covariates]
        results = ensemble.run(booster, x)
        ensemble.prior, fit = centred_fit(cohort, task, prior, results[0])
        summary = fit.summary | {"trees": booster.num_trees(), "influence": dict(zip(names, of_fixed))}
        values = ensemble.complete(cohort, *results)
        return Fit(ensemble if text else None, values, summary, snp_columns={"INFLUENCE": of_snps})
