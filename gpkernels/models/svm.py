"""The support vector machine with a radial kernel."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..analysis.cohort import Cohort, Task
from ..analysis.features import FEWER_SNPS, Features, require_square_memory
from ..analysis.support_vectors import KernelProblem, kernel_strips, require_cost
from ..data.genotypes import Genotypes
from ..errors import require_between
from ..kernels import decode
from ..kernels.cross import CrossProducts, add_cross_products
from ..runtime import memory_budget, require_memory
from .additive import centred_fit
from .base import Fit, Model, Need, Prediction, Predictor
from .score import LinearScore


def radial(products: np.ndarray, row_norms: np.ndarray, column_norms: np.ndarray, gamma: float) -> np.ndarray:
    """Overwrites `products`."""
    for rows in kernel_strips(len(products)):
        products[rows] = np.exp(-gamma * (row_norms[rows, None] + column_norms - 2 * products[rows]))
    return products


@dataclass
class KernelMachine(Predictor):
    """A weighted sum of similarities to the support vectors, whose genotypes it therefore holds."""

    stored_as: ClassVar[str] = "kernel-machine"
    support: np.ndarray  # encoded calls, a row per SNP in use
    norms: np.ndarray  # each support vector's squared length
    dual: np.ndarray
    scales: np.ndarray
    gamma: float
    additive: LinearScore  # covariates, PCs and calibration, on no SNPs

    @property
    def uses_pcs(self) -> bool:
        return self.additive.uses_pcs

    @property
    def holds_genotypes(self) -> bool:
        return True

    def predict(self, cohort: Cohort) -> Prediction:
        geno, table = cohort.view(self.snps)
        scaled = (table * self.scales[:, None]).astype(np.float32)
        step = max(256, memory_budget() // (128 * decode.padded(len(self.dual))))
        batches = (geno.subset(samples=slice(start, start + step)) for start in range(0, geno.n_samples, step))
        return self.additive.from_score(np.concatenate([self._score(batch, scaled) for batch in batches]), cohort)

    def _score(self, geno: Genotypes, table: np.ndarray) -> np.ndarray:
        samples, vectors = geno.n_samples, len(self.dual)
        rows = geno.stream.width
        zero = CrossProducts(np.zeros((rows, decode.padded(vectors))), np.zeros(rows))  # type: ignore[arg-type]
        tile = geno.stream.tile_rows(2**22)
        total = geno.stream.sum("Comparing samples", add_cross_products, zero, (table, self.support), tile=tile)
        products = np.array(total.products[:samples, :vectors])
        return radial(products, total.norms[:samples], self.norms, self.gamma) @ self.dual


@dataclass(frozen=True)
class SVM(Model):
    """The kernel is exp(-svm_gamma * mean squared difference of standardised SNPs).

    The defaults are those of R's e1071, whose gamma is `svm_gamma` over the number of SNPs.
    """

    name: ClassVar[str] = "svm"
    svm_cost: float = 1.0
    svm_gamma: float = 1.0

    def __post_init__(self) -> None:
        require_cost(self.svm_cost)
        require_between("--svm-gamma", self.svm_gamma, 1e-6, 1e6)

    def check(self, cohort: Cohort, task: Task) -> None:
        super().check(cohort, task)
        require_square_memory(cohort, len(task.y), "Model svm")

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        """Its inner folds share the kernel."""
        return True

    def fit_task(self, cohort: Cohort, task: Task, need: Need) -> Fit:
        train, others, features = np.flatnonzero(task.train), np.flatnonzero(~task.train), Features(cohort, task.snps)
        norms, gamma = features.squared_lengths, self.svm_gamma / features.count

        def kernel(rows: np.ndarray) -> np.ndarray:
            return radial(features.products(rows, train), norms[rows], norms[train], gamma)

        problem = KernelProblem(cohort, task, self.svm_cost, kernel(train))
        dual, fixed = problem.solve()
        design, score = cohort.design(task.train), np.empty(len(norms))
        score[train], score[others] = problem.kernel_dot(dual) - problem.columns @ fixed[1:], kernel(others) @ dual
        additive = LinearScore.of(task.using(np.empty(0, int)), design, np.empty(0), fixed)
        if task.binary:
            additive.link, additive.calibration = "logit", problem.calibration(cohort)
        additive, fit = centred_fit(cohort, task, additive, score)
        fit.summary["support_vectors"] = np.count_nonzero(dual)
        if need >= Need.PREDICTOR:
            vectors = train[dual != 0]
            support = _encoded(features.geno.subset(samples=vectors))
            fit.predictor = KernelMachine(
                task.snps, design.encoding, support, norms[vectors], dual[dual != 0], features.scales, gamma, additive
            )
        return fit


def _encoded(geno: Genotypes) -> np.ndarray:
    size = geno.n_snps * decode.missing_calls(1, geno.n_samples, geno.hard_calls).nbytes
    require_memory(3 * size, f"Keeping the genotypes of {geno.n_samples:,} support vectors", FEWER_SNPS)
    return geno.stream.source.rows(geno.stream.index)
