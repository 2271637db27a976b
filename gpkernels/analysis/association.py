"""What every genome scan shares: its result, and the sums that its tests are made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.genotypes import Genotypes, centred_table
from ..kernels import association as kernels
from ..kernels.tiling import Kernel
from ..runtime import memory_budget
from .cohort import Cohort, Task, group_by
from .p_values import chi_square_of, neg_log10_p

LEAST_FREE_VARIANCE = 3e-5  # a SNP's share left by the fixed effects; any less could be float32 rounding
LEAST_UNEXPLAINED = 1e-7  # share of the response's variance; float32 cannot tell less from a perfect fit
SADDLEPOINT_BEYOND = 2.0  # standard deviations; nearer the mean, the usual approximation is good


class Status(IntEnum):
    OK = 0
    SPA = 1
    SPA_FAILED = 2
    LRT = 3
    FIRTH = 4
    NO_VARIANCE = 5
    COLLINEAR = 6
    NOT_CONVERGED = 7


class Counts(NamedTuple):
    """Per SNP, among the training samples."""

    called: np.ndarray
    frequency: np.ndarray
    spread: np.ndarray  # the sum of squares about the mean, and exactly 0 where all calls agree

    @classmethod
    def from_sums(cls, called: np.ndarray, total: np.ndarray, squares: np.ndarray, tolerance: float) -> "Counts":
        mean = np.divide(total, called, out=np.full(len(called), np.nan), where=called > 0, dtype=float)
        spread = squares - mean * total
        spread = np.where(spread > tolerance * squares, spread, 0)
        return cls(called.astype(np.int32), (mean / 2).astype(np.float32), spread.astype(np.float32))

    def at(self, snps: np.ndarray) -> "Counts":
        return Counts._make(column[snps] for column in self)


class Sifted(NamedTuple):
    """What is known of all SNPs, when a result holds only some."""

    snps: np.ndarray  # those held
    others: np.ndarray  # how many of the rest have each status
    median: float  # of the statistics


@dataclass
class Association:
    """One task's tests of every SNP, with NaN where there is no test."""

    task: Task
    counts: Counts
    beta: np.ndarray
    se: np.ndarray
    statistic: np.ndarray  # t^2; for infinite `dof`, the z^2 that has the same p-value
    status: np.ndarray
    dof: float = np.inf
    null: dict[str, Any] = field(default_factory=dict)  # what the summary says of the model without a SNP
    sifted: Sifted | None = None

    def places(self, rows: Any) -> Any:
        return rows if self.sifted is None else self.sifted.snps[rows]

    def at(self, snps: np.ndarray) -> "Association":
        arrays = {name: getattr(self, name)[snps] for name in ("beta", "se", "statistic", "status")}
        return replace(self, counts=self.counts.at(snps), **arrays)

    def neg_log10_p(self, snps: np.ndarray | slice | int = slice(None)) -> np.ndarray:
        return neg_log10_p(self.statistic[snps], self.dof)

    @cached_property
    def inflation(self) -> float:
        """The median chi-square over its expectation."""
        tested = self.statistic[~np.isnan(self.statistic)]
        if not len(tested):
            return np.nan
        tested.partition(middle := len(tested) // 2)
        median = self.sifted.median if self.sifted else (tested[middle] + tested[: len(tested) - middle].max()) / 2
        return float(chi_square_of(-np.log(10) * neg_log10_p(median, self.dof)) / chi_square_of(np.log(0.5)))


class Information(NamedTuple):
    value: np.ndarray  # x'Px per SNP, NaN where it cannot be tested
    status: np.ndarray

    @classmethod
    def of(cls, value: np.ndarray, free: np.ndarray, counts: Counts) -> "Information":
        """`free` marks the SNPs that the fixed effects do not determine."""
        status = np.zeros(len(value), np.uint8)
        status[~free], status[counts.spread == 0] = Status.COLLINEAR, Status.NO_VARIANCE
        return cls(np.where(status == 0, value, np.float32("nan")), status)


def t_tests(
    task: Task, counts: Counts, score: np.ndarray, information: Information, length: float, dof: int
) -> Association:
    """With the residual variance refitted beside each SNP. `score` is x'Py over `length`, the root of y'Py."""
    beta = score / information.value
    explained = beta * score
    variance = np.maximum(1 - explained, LEAST_UNEXPLAINED) / (dof - 1)
    se = np.sqrt(variance / information.value) * length
    return Association(task, counts, beta * length, se, explained / variance, information.status.copy(), dof - 1)


def scanned(cohort: Cohort, snps: np.ndarray | None, frequencies: np.ndarray) -> tuple[Genotypes, np.ndarray]:
    """These SNPs, and a table that centres them on the scan's own samples.

    Any other mean would make a missing call a genotype, and whatever makes calls fail an association.
    """
    geno = cohort.geno if snps is None or len(snps) == cohort.geno.n_snps else cohort.geno.subset(snps=snps)
    return geno, centred_table(np.nan_to_num(frequencies)).astype(np.float32)


def batches(tasks: Sequence[Task], snps: int, bytes_each: int, bytes_per_mask: int = 32) -> Iterator[list[Task]]:
    """As many consecutive tasks as can share a pass, at these costs per SNP."""
    room = min(memory_budget() // 4, 2**29) / snps
    batch: list[Task] = []
    masks: set[bytes] = set()
    for task in tasks:
        masks.add(mask := task.train.tobytes())
        if batch and (len(batch) + 1) * bytes_each + len(masks) * bytes_per_mask > room:
            yield batch
            batch, masks = [], {mask}
        batch.append(task)
    if batch:
        yield batch


def by_column(geno: Genotypes, label: str, kernel: Kernel, *arguments: Any) -> list[np.ndarray]:
    """The results of a pass, each as (columns, SNPs) so that a task's values are contiguous."""
    results: list[np.ndarray] = []
    for snps, parts in geno.stream.map_chunks(label, kernel, *arguments):
        results = results or [np.empty((part.shape[1], geno.n_snps), part.dtype) for part in parts]
        for result, part in zip(results, parts):
            for start in range(0, len(part), 1024):  # a transpose is quick only within the cache
                result[:, snps][:, start : start + 1024] = part[start : start + 1024].T
    return results


def count_calls(geno: Genotypes, tasks: Sequence[Task]) -> list[Counts]:
    """Each task's counts, from one pass for all training sets."""
    sets = group_by(task.train for task in tasks)
    masks = np.column_stack([tasks[same[0]].train for same in sets])
    if masks.all():
        sums = list(geno.sums[:, None])
    else:
        sums = by_column(geno, "Counting alleles", kernels.masked_call_sums, (), (geno.pad_samples(masks),))
    result: dict[int, Counts] = {}
    for same, (called, total, squares) in zip(sets, zip(*sums)):
        result |= dict.fromkeys(same, Counts.from_sums(called, total, squares, 1e-10 if geno.hard_calls else 1e-5))
    return [result[i] for i in range(len(tasks))]


def score_columns(geno: Genotypes, residuals: Sequence[np.ndarray], bases: Sequence[np.ndarray]) -> tuple:
    """The `columns` and `owner` that the kernels take."""
    owner = np.repeat(np.eye(len(bases), dtype=np.float32), [basis.shape[1] for basis in bases], axis=0)
    return geno.pad_samples(np.vstack([*residuals, *(basis.T for basis in bases)], dtype=np.float32).T), owner


def informations(explained: np.ndarray, total: np.ndarray, counts: Sequence[Counts]) -> list[Information]:
    """Overwrites `explained`."""
    left = np.subtract(total, explained, out=explained)
    return [Information.of(v, v > LEAST_FREE_VARIANCE * t, c) for v, t, c in zip(left, total, counts)]


def score_sums(
    geno: Genotypes,
    kernel: Kernel,
    per_snp: Sequence[np.ndarray],
    residuals: Sequence[np.ndarray],
    bases: Sequence[np.ndarray],
    counts: Sequence[Counts],
    shared: Sequence[Any] = (),
    tile: int | None = None,
) -> tuple[np.ndarray, list[Information]]:
    """x'Py (tasks, SNPs) for each of `residuals`, and x'Px for each of `bases` and its `counts`."""
    arguments = per_snp, (*score_columns(geno, residuals, bases), *shared), tile
    score, explained, total = by_column(geno, "Testing SNPs", kernel, *arguments)
    return score, informations(explained, total, counts)
