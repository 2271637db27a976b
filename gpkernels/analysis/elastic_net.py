"""The genome-wide elastic net (Zou and Hastie 2005), on glmnet's scale.

    minimise  mean loss + penalty * (l1_ratio * |b| + (1 - l1_ratio) * b^2 / (2 s))

The loss is half the deviance, b is per standard deviation of a SNP, and s is the standard deviation of a
quantitative trait about its fixed effects, or 1. Only a working set of SNPs is ever decoded. One pass of X'U then
checks the optimality conditions of all the others, for a whole batch of folds, mixings or penalties at once.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.special import expit

from ..data.genotypes import centred_table
from ..data.stream import pad_rows
from ..errors import InputError, require_between
from ..kernels.precision import float64
from ..kernels.proximal import MAX_ITERATIONS, Problems, decode_predictors, descend
from ..runtime import log, progress, require_memory
from .cohort import Cohort, Task
from .features import inverse_root
from .logistic import fit_logistic
from .spectrum import round_up

TOLERANCE = 1e-3  # of the optimality conditions, as a share of the L1 penalty
BATCH = 16  # problems solved together
_MAX_ROUNDS = 100


class Path(NamedTuple):
    """Solutions, with a column per penalty."""

    penalties: np.ndarray
    l1_ratio: float
    snps: np.ndarray  # positions in the cohort of the SNPs that enter anywhere
    effects: np.ndarray  # (those SNPs, penalties) per copy of A1, for centred genotypes
    fixed: np.ndarray  # (columns of the cohort's design, penalties)
    pull: np.ndarray  # per SNP of the cohort, at the last penalty: |gradient| over the L1 penalty; 1 to enter
    converged: bool


def _padded_rows(wanted: int, samples: int) -> int:
    """Few shapes to compile, unless the padding would cost more than that."""
    doubled = 512 if wanted <= 512 else max(2048, 1 << (wanted - 1).bit_length())
    return doubled if doubled * samples < 2**25 else round_up(wanted, doubled // 4)


class Solver:
    """The solutions of a batch of problems on one task. Each `solve` starts from the last."""

    def __init__(self, cohort: Cohort, task: Task) -> None:
        self.cohort, self.task = cohort, task
        self.snps = np.arange(cohort.geno.n_snps) if task.snps is None else np.sort(task.snps)
        self.geno = cohort.geno if task.snps is None else cohort.geno.subset(snps=self.snps)
        self.scale = inverse_root(cohort.geno.variances[self.snps])
        self.table = centred_table(cohort.frequencies[self.snps], self.scale).astype(np.float32)

        self.y = np.nan_to_num(task.y)
        self.weights = weights = np.where(task.train, cohort.weights, 0) / cohort.weights[task.train].sum()
        # Orthonormal covariates suit the same step size as standardised SNPs.
        design = cohort.design(task.train).matrix
        self.to_design = np.linalg.inv(np.linalg.qr(design * np.sqrt(weights)[:, None], mode="r"))
        self.basis = design @ self.to_design
        self.null = fit_logistic(self.basis, self.y, weights=weights) if task.binary else weights * self.y @ self.basis
        self.spread = 1.0 if task.binary else np.sqrt(weights @ (self.y - self.basis @ self.null) ** 2) or 1.0
        self.restart()
        self.null_gradient = self.gradient = self._gradient(weights[:, None])
        # The floor serves a trait that the covariates explain entirely.
        self.largest_l1 = max(float(self.null_gradient.max()), 1e-5 * self.spread)

    def restart(self) -> None:
        """Go back to the model without SNPs."""
        self.working, self.effects = np.empty(0, int), np.empty((0, BATCH))
        self.fixed = np.tile(self.null[:, None], BATCH)
        self.eta = self.basis @ self.fixed
        self.l1, self.step = np.full(BATCH, np.inf), np.ones(BATCH)
        self.converged = True
        self._decoded: jax.Array | None = None
        self._earlier = self.working, self.effects, self.fixed

    def continue_from(self, column: int) -> None:
        """Start every problem from the solution of one."""
        same = np.full(BATCH, column)
        self.effects, self.fixed, self.l1 = self.effects[:, same], self.fixed[:, same], self.l1[same]
        self.gradient = self.gradient[:, [column]]

    def extrapolate(self, share: float) -> None:
        """Go on by this share of the change since the last call, as paths are nearly straight."""
        working, effects, fixed = self._earlier
        self._earlier = self.working, self.effects, self.fixed
        _, here, there = np.intersect1d(self.working, working, assume_unique=True, return_indices=True)
        ahead = (1 + share) * self.effects
        ahead[here] -= share * effects[there]
        self.effects, self.fixed = ahead * (ahead * self.effects > 0), self.fixed + share * (self.fixed - fixed)

    def losses(self, eta: np.ndarray) -> np.ndarray:
        """Half the deviance of predictions (..., samples)."""
        return np.logaddexp(0, eta) - self.y * eta if self.task.binary else (self.y - eta) ** 2 / 2

    def _gradient(self, weights: np.ndarray) -> np.ndarray:
        fitted = expit(self.eta) if self.task.binary else self.eta
        return np.abs(self.geno.t_dot(weights * (self.y[:, None] - fitted), self.table))

    def _pull(self, l1: np.ndarray) -> np.ndarray:
        return (self.gradient / l1.astype(np.float32)).max(axis=1)

    def _choose_working_set(self, pull: np.ndarray, threshold: float) -> None:
        """Keep the SNPs in use, add those whose pull passes the threshold, and fill the padding with the next."""
        used = self.effects.any(axis=1)
        active, n_fixed = self.working[used], len(self.fixed)
        priority = pull.copy()
        priority[active] = np.inf
        # Far from the solution most SNPs can pass, so the set grows by at most a half at a time.
        wanted = n_fixed + min(int(np.sum(priority > threshold)), 1.5 * len(active) + 256)
        rows = _padded_rows(int(wanted), len(self.y))
        count = min(rows - n_fixed, len(pull))
        working = np.sort(np.argpartition(-priority, count - 1)[:count])
        if self._decoded is not None and np.array_equal(working, self.working):
            return
        advice = "Raise --penalty or --l1-ratio, or use fewer SNPs with --select."
        require_memory(12 * rows * len(self.y), f"An elastic net with {count:,} SNPs in play", advice)
        effects = np.zeros((count, BATCH))
        effects[np.searchsorted(working, active)] = self.effects[used]
        others, stream = (n_fixed, rows - n_fixed - count), self.geno.stream
        calls = stream.source.rows(stream.index[np.pad(working, others)])
        self._decoded = decode_predictors(calls, np.pad(self.table[working], (others, (0, 0))), self.basis.T)
        self.working, self.effects = working, effects

    def _descend(self, problems: Problems, tolerance: float) -> bool:
        assert self._decoded is not None
        rows, n_fixed = len(self._decoded), len(self.fixed)
        start = pad_rows(np.vstack([self.fixed, self.effects]), rows)
        result = float64(descend)(self._decoded, np.arange(rows) >= n_fixed, problems, start, self.step, tolerance)
        coefficients = np.asarray(result.coefficients)
        self.fixed, self.effects = coefficients[:n_fixed], coefficients[n_fixed : n_fixed + len(self.working)]
        self.eta, self.step = np.asarray(result.eta), np.asarray(result.step)
        return int(result.iterations) < MAX_ITERATIONS

    def solve(self, weights: np.ndarray, penalties: np.ndarray, l1_ratios: np.ndarray, tolerance: float) -> None:
        """`weights` has a column per problem. Copies of the last problem fill the batch."""
        batch = np.minimum(np.arange(BATCH), len(penalties) - 1)
        weights = weights[:, batch]
        l1, l2 = (penalties * l1_ratios)[batch], (penalties * (1 - l1_ratios) / self.spread)[batch]
        problems = Problems(self.y, self.task.binary, weights, l1, l2)  # type: ignore[arg-type]
        # The sequential strong rule (Tibshirani et al. 2012): |gradient| > 2 l1 - previous l1.
        threshold = max(0.0, 2 - np.max(np.minimum(self.l1, self.largest_l1) / l1))
        pull, self.l1 = self._pull(l1), l1
        for _ in range(_MAX_ROUNDS):
            self._choose_working_set(pull, min(threshold, 1.0))
            # While SNPs outside are still pulling hard, an exact solution would be wasted.
            accuracy = max(tolerance, 0.03 * min(self._excess(pull), 1.0))
            finished = self._descend(problems, accuracy)
            self.gradient = self._gradient(weights)
            pull, threshold = self._pull(l1), 1.0
            if not finished:
                break
            if accuracy == tolerance and self._excess(pull) <= tolerance:
                return
        self.converged = False

    def _excess(self, pull: np.ndarray) -> float:
        """By how much the SNPs outside the working set break the optimality conditions."""
        return float(np.delete(pull, self.working).max(initial=0)) - 1

    def path(self, penalties: np.ndarray, l1_ratio: float, tolerance: float) -> Path:
        self.restart()
        self.gradient = self.null_gradient
        weights = np.tile(self.weights[:, None], BATCH)
        blocks, fixed = [], []
        with progress("Elastic-net path", len(penalties)) as advance:
            for start in range(0, len(penalties), BATCH):
                some = penalties[start : start + BATCH]
                self.solve(weights, some, np.full(len(some), l1_ratio), tolerance)
                used = self.effects.any(axis=1)
                blocks.append((start, self.working[used], self.effects[used, : len(some)]))
                fixed.append(self.to_design @ self.fixed[:, : len(some)])
                self.continue_from(len(some) - 1)
                advance(len(some))
        if not self.converged:
            log.warning(f"The elastic net for {self.task.trait} did not converge. Try a larger --penalty.")
        entered = np.unique(np.concatenate([snps for _, snps, _ in blocks]))
        effects = np.zeros((len(entered), len(penalties)))
        for start, snps, values in blocks:
            effects[np.searchsorted(entered, snps), start : start + BATCH] = values * self.scale[snps, None]
        pull = np.zeros(self.cohort.geno.n_snps)
        pull[self.snps] = self._pull(self.l1[:1])
        return Path(penalties, l1_ratio, self.snps[entered], effects, np.hstack(fixed), pull, self.converged)


def check_settings(penalty: float | None, l1_ratio: float | None) -> None:
    require_between("--l1-ratio", l1_ratio, 0.001, 1)
    if penalty is not None and not 0 < penalty < np.inf:
        raise InputError(f"--penalty must be above 0; got {penalty:g}. Leave it out to have it chosen.")


def elastic_net_path(
    cohort: Cohort, task: Task, penalties: np.ndarray, l1_ratio: float, tolerance: float = TOLERANCE
) -> Path:
    """Solutions at the given penalties (glmnet's lambda, quickest when falling) and mixing (its alpha)."""
    penalties = np.array(penalties, float, ndmin=1)
    check_settings(penalties.min(), l1_ratio)
    return Solver(cohort, task).path(penalties, l1_ratio, tolerance)
