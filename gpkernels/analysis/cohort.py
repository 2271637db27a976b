"""What methods are given: a `Cohort`, which holds no phenotypes, and `Task`s, which hold only training ones."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.checkpoint import fingerprint
from ..data.covariates import Encoding, independent_columns, is_factor
from ..data.frames import align
from ..data.gcta import Grm
from ..data.genotypes import Genotypes, centred_table
from ..data.joining import HasSamples
from ..data.missing_codes import MissingCodes
from ..data.traits import label
from ..data.transforms import normal_scores
from ..errors import InputError
from ..runtime import log
from .duplicates import find_individuals
from .groups import group_codes, merged
from .relationship import Relationships


@dataclass(frozen=True, eq=False)
class Task:
    """One training job. Held-out phenotypes are not in it, so no method can use them."""

    trait: str
    y: np.ndarray  # per sample of the cohort; NaN outside the training set
    binary: bool
    seed: int
    snps: np.ndarray | None = None  # the SNPs a model may use, best first; None for all
    ranked: bool = False  # y holds normal scores
    calibrate: bool = True  # False where the caller will replace the model's probabilities

    @cached_property
    def train(self) -> np.ndarray:
        return ~np.isnan(self.y)

    def without(self, held_out: np.ndarray, *labels: object) -> Task:
        """The same job with fewer training samples. Without `labels` it keeps its seed, as a fit to them would."""
        y = np.where(held_out, np.nan, self.y)
        # Ranks among all samples would carry a trace of the held-out ones.
        seed = derive_seed(self.seed, *labels) if labels else self.seed
        return replace(self, y=normal_scores(y) if self.ranked else y, seed=seed)

    def using(self, snps: np.ndarray | None) -> Task:
        return replace(self, snps=snps)


def derive_seed(seed: int, *labels: object) -> int:
    """A seed that depends on what the job is, and not on which other jobs run beside it."""
    return zlib.crc32("\0".join(map(str, (seed, *labels))).encode()) >> 1


def among_all(values: np.ndarray, train: np.ndarray, dtype: type = float) -> np.ndarray:
    """Rows of the training samples among rows of zeros for the rest."""
    result: np.ndarray = np.zeros((len(train), *values.shape[1:]), dtype)
    result[train] = values
    return result


def group_by(arrays: Iterable[np.ndarray | None]) -> list[list[int]]:
    """Positions of equal arrays, such as the tasks that share training samples or SNPs."""
    groups: dict[bytes | None, list[int]] = {}
    for position, array in enumerate(arrays):
        groups.setdefault(None if array is None else array.tobytes(), []).append(position)
    return list(groups.values())


@dataclass
class Design:
    """Fixed effects of full rank on one training set, with a row for every sample of the cohort."""

    encoding: Encoding
    matrix: np.ndarray  # intercept, covariates, then PCs
    pcs: np.ndarray  # which PCs are in it

    @property
    def n_covariates(self) -> int:
        """Columns before the PCs, the intercept included."""
        return self.matrix.shape[1] - self.pcs.sum()

    @property
    def names(self) -> list[str]:
        return self.encoding.names + [f"PC{k + 1}" for k in np.flatnonzero(self.pcs)]

    def to_original_units(self) -> np.ndarray:
        transform = np.eye(self.matrix.shape[1])
        transform[: self.n_covariates, : self.n_covariates] = self.encoding.to_original_units()
        return transform


@dataclass(eq=False)
class Cohort:
    """Genotypes, covariates and whatever derives from them alone, which folds may therefore share."""

    data: Genotypes | Grm
    covariates: pd.DataFrame
    weights: np.ndarray  # residual variance is ve / weight
    n_pcs: int = 0
    solver: str = "auto"
    seed: int = 1
    group_labels: Any = None  # as `group_codes` takes them
    _shared: dict[Hashable, Any] = field(default_factory=dict)
    _origin: Cohort | None = None  # what `with_pcs` made it from

    @property
    def geno(self) -> Genotypes:
        if isinstance(self.data, Grm):
            raise InputError("This needs genotypes; a ready GRM serves only G-BLUP on all SNPs, without --pcs.")
        return self.data

    @property
    def samples(self) -> pd.DataFrame:
        return self.data.samples

    def once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    @cached_property
    def groups(self) -> np.ndarray | None:
        """A number per sample. No fold, outer or inner, should divide the samples that share one."""
        return merged(group_codes(self.group_labels, self.data), self.individuals)

    @property
    def individuals(self) -> np.ndarray | None:
        """A number per sample that its duplicates share, or None if there are none."""

        def find() -> np.ndarray | None:
            if (found := find_individuals(self.data)) is not None:
                copies = np.flatnonzero(np.bincount(found)[found] > 1)
                example = " = ".join(self.samples["IID"][found == found[copies[0]]][:3])
                log.info(f"{len(copies):,} samples have duplicates, such as {example}")
            return found

        return (self._origin or self).once("individuals", find)

    @cached_property
    def relationships(self) -> Relationships:
        return Relationships(self.data)

    @cached_property
    def frequencies(self) -> np.ndarray:
        """What genotypes are centred and imputed with. For a new cohort, those of the training one."""
        return self.geno.frequencies

    def view(self, snps: np.ndarray | None) -> tuple[Genotypes, np.ndarray]:
        """These SNPs, and the table that centres them."""
        if snps is None:
            return self.geno, self.once("centred", lambda: centred_table(self.frequencies).astype(np.float32))
        return self.geno.subset(snps=snps), centred_table(self.frequencies[snps])

    @cached_property
    def _axes(self) -> Any:
        from .pca import principal_axes

        return principal_axes(self.geno, self.n_pcs, self.relationships, seed=self.seed)

    @cached_property
    def pc_loadings(self) -> np.ndarray:
        """(SNPs, PCs) per copy of A1, so that the centred genotypes times these are `pc_scores`."""
        return self._axes.loadings * np.sqrt(len(self.samples)) if self.n_pcs else np.empty((self.geno.n_snps, 0))

    @cached_property
    def pc_scores(self) -> np.ndarray:
        """(samples, PCs) with unit variance in the training cohort."""
        return self._axes.scores * np.sqrt(len(self.samples)) if self.n_pcs else np.empty((len(self.samples), 0))

    def with_pcs(self, count: int) -> Cohort:
        """The same cohort with another number of PCs among its fixed effects."""

        def build() -> Cohort:
            other = Cohort(self.data, self.covariates, self.weights, count, self.solver, self.seed, self.group_labels)
            other.relationships, other.frequencies = self.relationships, self.frequencies
            other._origin = self
            return other

        return self if count == self.n_pcs else self.once(("pcs", count), build)

    @cached_property
    def fingerprint(self) -> str:
        """Changes if the genotypes, their order, the covariates or the weights do."""
        geno = self.geno
        ordered = geno.stream.source.rows(geno.stream.index[:: max(1, geno.n_snps // 256)])
        covariates = pd.util.hash_pandas_object(self.covariates.reset_index()).to_numpy()
        return fingerprint(geno.sums, ordered, covariates, self.weights, self.n_pcs, self.solver)

    def design(self, train: np.ndarray) -> Design:
        def build() -> Design:
            encoding = Encoding.learn(self.covariates[train])
            matrix = np.hstack([encoding.matrix(self.covariates), self.pc_scores])
            used = independent_columns(matrix[train]) if self.n_pcs else np.ones(matrix.shape[1], bool)
            used[: len(encoding.names)] = True
            return Design(encoding, matrix[:, used], used[len(encoding.names) :])

        # Folds and traits come back to the same few training sets, but a design can be large.
        designs: dict[bytes, Design] = self.once("designs", dict)
        if (key := train.tobytes()) not in designs:
            if sum(design.matrix.size for design in designs.values()) > 2**24:
                designs.clear()
            designs[key] = build()
        return designs[key]

    @classmethod
    def to_predict(
        cls,
        aligned: Genotypes,
        covariates: Any,
        frequencies: np.ndarray,
        pc_loadings: np.ndarray | None,
        codes: MissingCodes,
    ) -> Cohort:
        """New samples, described with a training cohort's frequencies and PCs so that none affects another."""
        cohort = cls(aligned, covariate_table(covariates, aligned, codes), np.ones(aligned.n_samples))
        cohort.frequencies = frequencies
        if pc_loadings is not None and pc_loadings.size:
            cohort.n_pcs, cohort.pc_loadings = pc_loadings.shape[1], pc_loadings
            cohort.pc_scores = aligned.dot(pc_loadings, cohort.view(None)[1])
        return cohort


def without_codes(column: pd.Series, codes: MissingCodes, what: str) -> pd.Series:
    """A Python caller's column, with NaN for the codes that were named. Any other that stands out is refused."""
    if is_factor(column):
        return column.mask(column.astype(object).map(label).str.lower().isin(codes.words)) if codes.given else column
    values = codes.blank(column.to_numpy(float, na_value=np.nan), f"{what} {column.name!r}", from_file=False)
    return column.mask(np.isnan(values))


def covariate_table(covariates: Any, data: HasSamples, codes: MissingCodes) -> pd.DataFrame:
    table = pd.DataFrame(index=range(len(data.samples))) if covariates is None else align(covariates, data, "covariate")
    if np.isinf(table.select_dtypes("number").astype(float)).any(axis=None):
        raise InputError("A covariate has an infinite value. Use NaN for missing.")
    for name, column in table.items():
        table[name] = without_codes(column, codes, "Covariate")
    return table
