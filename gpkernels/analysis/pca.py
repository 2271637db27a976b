"""Principal components: the leading eigenvectors of the standardised GRM."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.archive import read_archive, write_archive
from ..data.call_coding import CallCoding
from ..data.coverage import variance_shares, without_calls
from ..data.genotypes import Genotypes, as_genotypes, centred_table
from ..data.matching import MIN_OVERLAP, match_variants
from ..data.outputs import PathLike
from ..data.pairing import Wanted
from ..data.plan import algebra_budget, require_device_memory
from ..errors import InputError, require_between, require_choice, some
from ..runtime import log
from .eigenpairs import Eigenpairs, block_width, dense_eigenpairs, krylov_bytes, krylov_eigenpairs
from .grm import GRM_BYTES_PER_ENTRY, require_variation, snp_weights
from .projection import LEAST_COVERAGE, Projector
from .relationship import Relationships

METHODS = ("auto", "exact", "randomized")
TOLERANCE = 1e-4
_SAMPLES_PER_COLUMN = 250  # a GRM costs about as much as the iteration at this many samples per block column
_NULL_EIGENVALUE = 1e-6  # relative to the largest
_SAME_SCORE = 0.1  # standard deviations of a PC


@dataclass
class Axes:
    geno: Genotypes
    scores: np.ndarray  # (samples, PCs), each of unit length, with its largest entry positive
    eigenvalues: np.ndarray
    summary: dict[str, Any]  # the route taken and the accuracy reached

    @cached_property
    def loadings(self) -> np.ndarray:
        """(SNPs, PCs) per copy of A1, so that `geno.dot(loadings)` gives the scores."""
        return self.geno.t_dot(self.scores / self.eigenvalues) * snp_weights(self.geno)[:, None]

    @property
    def total_variance(self) -> float:
        """The trace of the GRM."""
        return float(self.geno.n_samples * snp_weights(self.geno) @ self.geno.variances)

    def projector(self) -> Projector:
        geno = self.geno
        left_out = max(geno.n_samples - 1 - len(self.eigenvalues), 1)
        noise = max(self.total_variance - self.eigenvalues.sum(), 0) / left_out
        return Projector(geno.frequencies, snp_weights(geno), self.loadings.astype(np.float32), self.eigenvalues, noise)


def _without_grm(geno: Genotypes, count: int, seed: int) -> Eigenpairs:
    require_device_memory(krylov_bytes(geno.n_samples, count), f"Finding {count} PCs of {geno}", "Ask for fewer PCs.")
    table = centred_table(geno.frequencies, np.sqrt(snp_weights(geno))).astype(np.float32)
    multiply = partial(geno.gram_dot, table=table, label="Principal components")
    return krylov_eigenpairs(multiply, geno.n_samples, count, TOLERANCE, seed)


def available_axes(
    geno: Genotypes, count: int, relationships: Relationships | None = None, method: str = "auto", seed: int = 1
) -> Axes:
    """The top `count` PCs, or as many as the genotypes have."""
    require_choice("method", method, METHODS)
    require_variation(geno)
    relationships, count = relationships or Relationships(geno), min(count, geno.n_samples - 1)
    if method == "auto":
        quicker = geno.n_samples <= min(_SAMPLES_PER_COLUMN * block_width(count), max(4 * geno.n_snps, 1000))
        fits = GRM_BYTES_PER_ENTRY * geno.n_samples**2 <= algebra_budget()
        method = "exact" if relationships.has_full("standardized") or (quicker and fits) else "randomized"
    pairs = dense_eigenpairs(relationships.matrix(), count) if method == "exact" else _without_grm(geno, count, seed)
    real = pairs.values > _NULL_EIGENVALUE * pairs.values[0]
    scores = pairs.vectors[:, real]
    scores = scores * np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(scores.shape[1])])
    summary = {"method": method, "passes": pairs.products, "residual": pairs.residual}
    return Axes(geno, scores, pairs.values[real], summary)


def principal_axes(
    geno: Genotypes, count: int, relationships: Relationships | None = None, method: str = "auto", seed: int = 1
) -> Axes:
    """Exactly `count` PCs. The exact route shares its GRM through `relationships`."""
    require_variation(geno)
    require_between("--pcs", count, 1, geno.n_samples - 1)
    axes = available_axes(geno, count, relationships, method, seed)
    if (rank := len(axes.eigenvalues)) < count:
        raise InputError(f"{count} PCs were asked for, but these genotypes vary along only {rank}. Lower --pcs.")
    return axes


def _score_table(samples: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    columns = pd.DataFrame(scores, columns=[f"PC{k + 1}" for k in range(scores.shape[1])])
    return pd.concat([samples[["FID", "IID"]], columns], axis=1)


@dataclass
class PCA:
    """`scores` has FID, IID and a unit-length eigenvector per PC. The axes can place other samples."""

    scores: pd.DataFrame
    variants: pd.DataFrame
    projector: Projector
    total_variance: float
    summary: dict[str, Any]

    def __repr__(self) -> str:
        return f"PCA({len(self.eigenvalues)} PCs, {len(self.scores):,} samples, {len(self.variants):,} SNPs)"

    @property
    def eigenvalues(self) -> np.ndarray:
        return self.projector.eigenvalues

    @property
    def loadings(self) -> np.ndarray:
        """(SNPs, PCs) per copy of A1."""
        return self.projector.loadings

    @property
    def variance_explained(self) -> np.ndarray:
        return self.eigenvalues / self.total_variance

    def project(
        self, genotypes: Any, correct: bool = True, min_overlap: float = MIN_OVERLAP, *, trust_coding: bool = False
    ) -> pd.DataFrame:
        """Scores of other samples, on the scale of `scores`. No sample affects another.

        `correct` undoes the shrinkage towards zero. A plain matrix must have the same SNPs, in order. A sample
        with hardly any calls gets NaN.
        """
        importance = self.projector.importance()
        coding = CallCoding(a2_is_ref=self.summary.get("a2_is_ref") is True)
        wanted = Wanted(self.variants, self.projector.frequencies, importance, coding)
        match = match_variants(wanted, genotypes, min_overlap, trust_coding)
        genotypes = match.genotypes
        scores = self.projector.plain(match.genotypes)
        known = self._in_reference(genotypes.samples, scores)
        if correct:
            if known.any():
                log.info(f"{known.sum():,} samples helped to define the axes, so they need no correction")
            scores[~known] = self.projector.corrected(match.genotypes, scores)[~known]
        shares = variance_shares(importance).mean(axis=1, keepdims=True)
        scores[match.coverage(shares, min(min_overlap, LEAST_COVERAGE), "get NA")[1][:, 0]] = np.nan
        table = _score_table(genotypes.samples, scores)
        table.attrs.update(matching=match.report, samples_in_reference=int(known.sum()))
        return table

    def _in_reference(self, samples: pd.DataFrame, plain: np.ndarray) -> np.ndarray:
        """An IID may recur by chance, so the scores must agree too."""
        pairs = samples[["IID"]].reset_index().merge(self.scores, on="IID")
        rows = pairs["index"].to_numpy()
        gap = np.abs(pairs[self.scores.columns[2:]].to_numpy() - plain[rows]).max(axis=1)
        return np.isin(np.arange(len(samples)), rows[gap * np.sqrt(len(self.scores)) < _SAME_SCORE])

    def save(self, path: PathLike) -> None:
        write_archive(path, "pca", {**vars(self), "projector": self.projector._asdict()})


def pca(genotypes: Any, pcs: int = 10, method: str = "auto", seed: int = 1) -> PCA:
    """Principal components of the standardised genotypes, with missing calls at the mean.

    method: `exact` decomposes the GRM; `randomized` never forms it, and iterates until each eigenvalue is
        within a relative 1e-4; `auto` takes the quicker one that fits in memory.
    """
    geno = as_genotypes(genotypes)
    axes = principal_axes(geno, pcs, method=method, seed=seed)
    if (uncalled := without_calls(geno)).any():
        log.warning(f"{uncalled.sum():,} samples ({some(geno.samples['IID'][uncalled], 3)}) have no calls, and get NA")
    scores = _score_table(geno.samples, np.where(uncalled[:, None], np.nan, axes.scores))
    summary = {**axes.summary, "a2_is_ref": geno.coding.a2_is_ref}
    return PCA(scores, geno.variants, axes.projector(), axes.total_variance, summary)


def load_pca(path: PathLike) -> PCA:
    """Read a .pca file."""
    return read_archive(path, "pca", build=lambda saved: PCA(**{**saved, "projector": Projector(**saved["projector"])}))
