"""Bayes C (Habier et al. 2011): most SNPs have no effect, and the rest share one variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from ..analysis.chain_layout import choose_products
from ..analysis.cohort import Cohort, Task, derive_seed, group_by
from ..analysis.mcmc import Posterior, Sampler, Schedule, diagnose, has_converged, load_tiles, tile_size
from ..data.checkpoint import Checkpoint, fingerprint
from ..data.genotypes import Genotypes
from ..data.plan import algebra_budget, require_device_memory
from ..data.stream import pad_rows
from ..errors import InputError, require_between
from ..kernels.bayesc import TRACED, Prior, Problem, State
from ..kernels.decode import padded
from ..runtime import log
from .base import Fit, Model, Need, describe_fixed
from .score import LinearScore

_PROBES = 16
_MAX_CHAINS_TOGETHER = 64
_BYTES_PER_CHAIN_AND_SNP = 64
# Samples that a chain lacks are imputed, which slows its mixing. Past this share it runs apart.
_MAX_IMPUTED = 0.35


@dataclass(frozen=True)
class BayesC(Model):
    """Bayes C by Gibbs sampling; a binary trait has a probit liability. See docs/bayes-c.md for the priors.

    pi: the share of SNPs in the model; estimated if None.
    iterations, burn_in: per chain. By default chains run until they converge, or to `max_iterations`.
    chains: by default 4, or 2 for each fold of a cross-validation.
    """

    name: ClassVar[str] = "bayesc"
    advances_together: ClassVar[bool] = True
    pi: float | None = None
    iterations: int | None = None
    burn_in: int | None = None
    chains: int | None = None
    max_iterations: int = 20_000
    prior_h2: float = 0.5
    residual_df: float = 5.0
    residual_scale: float | None = None
    effect_df: float = 5.0
    effect_scale: float | None = None
    pi_prior: tuple[float, float] = (1.0, 1.0)
    standardize: bool = False
    window_kb: float = 1000.0

    def __post_init__(self) -> None:
        require_between("--pi", self.pi, 1e-9, 1)
        require_between("--prior-h2", self.prior_h2, 0.001, 0.999)
        require_between("--chains", self.chains, 1)
        require_between("--iterations", self.iterations, 4)
        require_between("--max-iterations", self.max_iterations, 4)
        require_between("--burn-in", self.burn_in, 0, (self.iterations or self.max_iterations // 2 + 1) - 1)
        for name in ("residual_df", "residual_scale", "effect_df", "effect_scale", "window_kb"):
            require_between(f"--{name.replace('_', '-')}", getattr(self, name), 1e-30)
        if len(self.pi_prior) != 2 or min(self.pi_prior) <= 0:
            raise InputError(f"--pi-prior needs the two positive counts of a Beta distribution; got {self.pi_prior}.")

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        """Its probabilities are those of the posterior."""
        return True

    def fit_tasks(self, cohort: Cohort, tasks: list[Task], need: Need) -> Iterator[tuple[int, Fit]]:
        chains = self.chains or (4 if need == Need.EVERYTHING else 2)
        for same in group_by(task.snps for task in tasks):
            geno, table = cohort.view(tasks[same[0]].snps)
            shared = geno.n_snps * (4 * tile_size(geno.n_snps) + geno.n_samples * (0.5 if geno.hard_calls else 8))
            per_task = chains * geno.n_snps * _BYTES_PER_CHAIN_AND_SNP
            require_device_memory(shared + per_task, f"Bayes C on {geno}", "Use fewer SNPs or chains.")
            together = int(max(1, min(_MAX_CHAINS_TOGETHER // chains, (algebra_budget() - shared) // per_task)))
            for group in _share_samples(tasks, same):
                for start in range(0, len(group), together):
                    batch = group[start : start + together]
                    run = _Run(self, cohort, geno, table, [tasks[i] for i in batch], chains, need)
                    for k, posterior in run.sampler().run():
                        yield batch[k], run.summarise(tasks[batch[k]], posterior)


def _share_samples(tasks: list[Task], positions: list[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    for i in positions:
        for group in groups:
            trains = np.array([tasks[k].train for k in (*group, i)])
            if trains.sum(axis=1).min() >= (1 - _MAX_IMPUTED) * trains.any(axis=0).sum():
                group.append(i)
                break
        else:
            groups.append([i])
    return groups


@dataclass
class _Run:
    """Tasks that advance together, in one pass over the genotypes."""

    model: BayesC
    cohort: Cohort
    geno: Genotypes
    centred: np.ndarray
    tasks: list[Task]
    chains: int
    need: Need

    def __post_init__(self) -> None:
        frequencies, varies = self.geno.frequencies, self.geno.variances > 0
        spread = np.sqrt(2 * frequencies * (1 - frequencies)) if self.model.standardize else 1
        self.scale = np.divide(1, spread, out=np.zeros(len(varies)), where=varies)
        self.windows = _windows(self.geno.variants, self.model.window_kb) if self.need == Need.EVERYTHING else None

    def _basis(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Fixed effects made orthonormal under the weights, and the matrix that turns coordinates back."""
        fixed = self.cohort.design(task.train).matrix * task.train[:, None]
        triangle = np.linalg.cholesky((fixed.T * self.cohort.weights) @ fixed).T
        back = solve_triangular(triangle, np.eye(len(triangle)))
        return (fixed @ back).T, back

    def _prior(self, task: Task) -> Prior:
        """Scales put the modes at `prior_h2` of the training variance that the fixed effects leave."""
        model, weights = self.model, self.cohort.weights * task.train
        y, basis = np.nan_to_num(task.y), self._basis(task)[0]
        residual = y - (basis @ (weights * y)) @ basis
        dof = task.train.sum() - len(basis)
        total = 1 / (1 - model.prior_h2) if task.binary else residual @ residual / dof
        per_effect = model.prior_h2 * total / max(self.geno.variances @ self.scale**2, 1e-12)
        values = (
            model.residual_df,
            model.residual_scale or (1 - model.prior_h2) * (weights @ residual**2 / dof) * (model.residual_df + 2),
            model.effect_df,
            model.effect_scale or per_effect * (model.effect_df + 2),
            model.effect_scale is None,
            *model.pi_prior,
        )
        return Prior(*map(np.float64, values), np.bool_(model.pi is None))  # type: ignore[arg-type,call-arg]

    def _chains(self, task: Task, columns: int, shape: tuple[int, ...]) -> Iterator[tuple[Problem, State]]:
        def pad(values: np.ndarray, dtype: type) -> np.ndarray:
            return pad_rows(values.astype(dtype), padded(self.geno.n_samples))

        prior = self._prior(task)
        basis = pad_rows(pad(self._basis(task)[0].T, float).T, columns)
        probes = np.random.default_rng(task.seed).choice(np.flatnonzero(task.train), _PROBES)
        y, train = pad(np.nan_to_num(task.y), float), pad(task.train, bool)
        ve = 1.0 if task.binary else prior.residual_scale / (prior.residual_df + 2)
        # Chains start far apart, or R-hat would prove little.
        shares = np.geomspace(min(0.5, max(0.005, 5 / self.geno.n_snps)), 0.5, self.chains + 2)[1:-1]
        for chain, share in enumerate(shares):
            pi = self.model.pi or share
            vb = prior.effect_scale / pi**prior.tied / (prior.effect_df + 2)
            key = np.array([task.seed, derive_seed(task.seed, chain)], np.uint32)
            start = np.zeros(shape, np.float32), 0 * y, np.zeros(columns), ve, vb, float(pi), 0.1
            yield Problem(key, y, train, basis, task.binary, probes, prior), State(*start)  # type: ignore[arg-type]

    def sampler(self) -> Sampler:
        cohort, model, tasks = self.cohort, self.model, self.tasks
        members = np.any([task.train for task in tasks], axis=0)
        size, products = tile_size(self.geno.n_snps), choose_products(self.geno, len(tasks) * self.chains)
        tiles = load_tiles(self.geno, self.centred * self.scale[:, None], cohort.weights * members, size, products)
        columns = max(cohort.design(task.train).matrix.shape[1] for task in tasks)
        rows = [chain for task in tasks for chain in self._chains(task, columns, tiles.diagonal.shape)]
        problem, start = jax.tree.map(lambda *values: np.array(values), *rows)
        window = None
        if self.windows is not None:
            window = pad_rows(self.windows[0], tiles.diagonal.size).reshape(tiles.diagonal.shape)
        schedule = Schedule.of(model.iterations, model.burn_in, model.max_iterations)
        name = fingerprint(cohort.fingerprint, self.geno.stream.index, model, self.need, *jax.tree.leaves(problem))
        return Sampler(tiles, products, problem, start, self.chains, schedule, window, Checkpoint(name))

    def summarise(self, task: Task, posterior: Posterior) -> Fit:
        design, back, snps = self.cohort.design(task.train), self._basis(task)[1], self.geno.n_snps
        means, draws = posterior.means, posterior.trace[posterior.burn_in :]
        fixed = back @ np.asarray(means.fixed)[: len(back)]
        effects = np.asarray(means.effects).ravel()[:snps] * self.scale
        score = LinearScore.of(task, design, effects, fixed)
        report = diagnose(draws)
        summary: dict[str, Any] = {}
        for k, name in enumerate(TRACED):
            summary[name], summary[f"{name}_interval"] = (
                draws[..., k].mean(),
                np.quantile(draws[..., k], [0.025, 0.975]),
            )
        summary.update(
            h2_se=draws[..., 0].std(),
            iterations=len(posterior.trace),
            burn_in=posterior.burn_in,
            chains=self.chains,
            converged=has_converged(report),
        )
        if task.binary:
            # Uncertainty in a genetic value widens the liability, and so tempers the probability.
            uncertainty = draws[..., len(TRACED) :].var(axis=(0, 1)).mean()
            score.link, score.calibration = "probit", (0.0, 1 / np.sqrt(1 + uncertainty))
        fit = Fit(score, None, summary)
        if self.windows is not None:
            if not summary["converged"]:
                log.warning(f"{task.trait}: the chains have not converged after {len(posterior.trace):,} iterations")
            summary.update(
                diagnostics=report, prior=self._prior(task)._asdict(), fixed_effects=describe_fixed(design, fixed)
            )
            fit.snp_columns["PIP"] = np.asarray(means.inside).ravel()[:snps]
            fit.tables["windows"] = self.windows[1].assign(PIP=means.windows)
            fit.tables["trace"] = _trace_table(posterior)
        return fit


def _windows(variants: pd.DataFrame, kilobases: float) -> tuple[np.ndarray, pd.DataFrame]:
    """Each SNP's window, and a row per window. An unplaced SNP is a window of its own."""
    placed = (variants["POS"] > 0) & (variants["CHROM"] != "0")
    place = np.where(placed, (variants["POS"] - 1) // (1000 * kilobases), -1 - np.arange(len(variants)))
    groups = variants.groupby([variants["CHROM"].rename("chromosome"), place], sort=False)
    table = groups.agg(CHROM=("CHROM", "first"), BP1=("POS", "min"), BP2=("POS", "max"), NSNPS=("POS", "size"))
    return groups.ngroup().to_numpy(np.int32), table.reset_index(drop=True)


def _trace_table(posterior: Posterior) -> pd.DataFrame:
    iterations, chains, _ = posterior.trace.shape
    chain, iteration = np.indices((chains, iterations)).reshape(2, -1) + 1
    values = {name: posterior.trace[..., k].T.ravel().astype(np.float32) for k, name in enumerate(TRACED)}
    return pd.DataFrame({"chain": chain, "iteration": iteration, "kept": iteration > posterior.burn_in, **values})
