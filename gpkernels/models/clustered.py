"""A separate model for each ancestry cluster (Arshadi, Chang and Kustra 2009)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from ..analysis.cohort import Cohort, Task
from ..analysis.medoids import Partition, nearest, partitions
from ..analysis.pca import available_axes
from ..analysis.projection import Projector
from ..analysis.study import check_task
from ..errors import InputError, require_between
from .base import Fit, Model, Need, Prediction, Predictor, predict_all
from .score import LinearScore

_LEAST_PER_CLASS = 5  # models tune and calibrate themselves on inner folds, each of which needs both classes


def _coordinates(projector: Projector, cohort: Cohort) -> np.ndarray:
    """PCs scaled by their singular values, so that an axis of noise counts for less than one of ancestry."""
    return projector.corrected(cohort.geno, projector.plain(cohort.geno)) * np.sqrt(projector.eigenvalues)


def _combine(parts: list[Prediction], labels: np.ndarray, offsets: np.ndarray) -> Prediction:
    """Each sample's values from its own cluster's model."""

    def routed(columns: list) -> np.ndarray:
        return np.array(columns)[labels, np.arange(len(labels))]

    return Prediction(
        routed([part.genetic_value for part in parts]) + offsets[labels],
        routed([part.prediction for part in parts]),
        None if parts[0].probability is None else routed([part.probability for part in parts]),
        cluster=labels + 1,
        observed_scale=parts[0].observed_scale,
    )


@dataclass
class ClusteredPredictor(Predictor):
    stored_as: ClassVar[str] = "clustered"
    predictors: list[Predictor]
    offsets: np.ndarray  # of each cluster's intercept from their mean
    medoids: np.ndarray
    axes: dict | None  # the fields of a `Projector`; None with one cluster

    def predict(self, cohort: Cohort) -> Prediction:
        labels = np.zeros(len(cohort.samples), int)
        if self.axes is not None:
            labels = nearest(_coordinates(Projector(**self.axes), cohort), self.medoids)
        return _combine(predict_all(self.predictors, cohort), labels, self.offsets)

    @property
    def uses_pcs(self) -> bool:
        return any(predictor.uses_pcs for predictor in self.predictors)

    @property
    def holds_genotypes(self) -> bool:
        return any(predictor.holds_genotypes for predictor in self.predictors)

    def standalone(self, cohort: Cohort) -> ClusteredPredictor:
        return replace(self, predictors=[predictor.standalone(cohort) for predictor in self.predictors])

    def importance(self, frequencies: np.ndarray) -> np.ndarray:
        """A column for each cluster's model and one for the routing, since each must find its SNPs."""
        routing = [] if self.axes is None else [Projector(**self.axes).importance() @ self.axes["eigenvalues"]]
        return np.column_stack([predictor.importance(frequencies) for predictor in self.predictors] + routing)


@dataclass
class _Ancestry:
    """The axes and candidate partitions of one training set."""

    cohort: Cohort
    projector: Projector | None
    candidates: list[Partition]

    @cached_property
    def coordinates(self) -> np.ndarray:
        assert self.projector is not None
        return _coordinates(self.projector, self.cohort)


class _Plan(NamedTuple):
    task: Task
    ancestry: _Ancestry
    partition: Partition | None  # None for one cluster
    subtasks: list[Task]

    def assemble(self, cohort: Cohort, fits: list[Fit], need: Need) -> Fit:
        task, partition = self.task, self.partition
        sizes = np.array([subtask.train.sum() for subtask in self.subtasks])
        parts = [fit.predictions(cohort) for fit in fits]
        # Ancestry comes from genotypes, so a cluster's level at the average covariates is genetic.
        levels = np.array([np.mean((part.prediction - part.genetic_value)[task.train]) for part in parts])
        offsets = levels - np.average(levels, weights=sizes)
        labels, medoids, axes = np.zeros(len(task.y), int), np.empty((1, 0)), None
        if partition is not None and self.ancestry.projector is not None:
            medoids, axes = partition.medoids, self.ancestry.projector._asdict()
            labels = nearest(self.ancestry.coordinates, medoids)

        summary = {"clusters": len(fits), "silhouette": np.nan if partition is None else partition.silhouette}
        result = Fit(None, _combine(parts, labels, offsets), summary)
        if len(predictors := [fit.predictor for fit in fits if fit.predictor is not None]) == len(fits):
            encoding = cohort.design(task.train).encoding
            result.predictor = ClusteredPredictor(task.snps, encoding, predictors, offsets, medoids, axes)
        if need == Need.EVERYTHING:
            result.summary["by_cluster"] = [{"n": int(size), **fit.summary} for size, fit in zip(sizes, fits)]
            result.tables = _cluster_tables(cohort, fits)
        return result


def _cluster_tables(cohort: Cohort, fits: list[Fit]) -> dict[str, pd.DataFrame]:
    """The clusters' own tables, and their per-SNP columns as a table `clusters`, each with a `cluster` column."""
    tables: dict[str, dict[int, pd.DataFrame]] = {}
    for number, fit in enumerate(fits, 1):
        own = dict(fit.tables)
        if (predictor := fit.predictor) is not None:
            columns = {"BETA": predictor.effects} if isinstance(predictor, LinearScore) else {}
            if columns := columns | fit.snp_columns:
                variants = cohort.geno.subset(snps=predictor.snps).variants
                own["clusters"] = variants[["CHROM", "POS", "ID", "A1", "A2"]].assign(**columns)
        for name, table in own.items():
            tables.setdefault(name, {})[number] = table
    return {name: pd.concat(parts, names=["cluster"]).reset_index("cluster") for name, parts in tables.items()}


@dataclass(frozen=True)
class Clustered(Model):
    """`model`, fitted apart in each cluster of the training samples' top `pcs` PCs.

    The number of clusters, up to `max_clusters`, is the one of best silhouette among those that leave
    every cluster `min_size` samples. Other samples are projected and sent to the nearest medoid.
    """

    name: ClassVar[str] = "clustered"
    model: Model
    pcs: int = 4
    min_size: int = 50
    max_clusters: int = 6

    def __post_init__(self) -> None:
        require_between("The number of PCs to cluster on", self.pcs, 1)
        require_between("The least size of a cluster", self.min_size, 1)
        require_between("The largest number of clusters", self.max_clusters, 1)

    def check(self, cohort: Cohort, task: Task) -> None:
        self.model.check(cohort, task)

    def calibrates_itself(self, cohort: Cohort, task: Task) -> bool:
        """Each cluster's model is calibrated."""
        return True

    def _ancestry(self, cohort: Cohort, train: np.ndarray) -> _Ancestry:
        most = min(self.max_clusters, int(train.sum()) // self.min_size)

        def build() -> _Ancestry:
            geno = cohort.geno.subset(samples=train)
            if most < 2 or not geno.variances.any():
                return _Ancestry(cohort, None, [])
            axes = available_axes(geno, self.pcs)
            return _Ancestry(cohort, axes.projector(), partitions(axes.scores * np.sqrt(axes.eigenvalues), most))

        return cohort.once(("ancestry", self.pcs, most, train.tobytes()), build)

    def _can_learn(self, cohort: Cohort, task: Task) -> bool:
        y = task.y[task.train]
        if len(y) < self.min_size or (task.binary and min(y.sum(), len(y) - y.sum()) < _LEAST_PER_CLASS):
            return False
        try:
            check_task(cohort, task)
            self.model.check(cohort, task)
        except InputError:
            return False
        return True

    def _plan(self, cohort: Cohort, task: Task) -> _Plan:
        ancestry, labels = self._ancestry(cohort, task.train), np.full(len(task.y), -1)
        for partition in ancestry.candidates:
            labels[task.train] = partition.labels
            subtasks = [task.without(labels != k, "cluster", k) for k in range(len(partition.medoids))]
            if all(self._can_learn(cohort, subtask) for subtask in subtasks):
                return _Plan(task, ancestry, partition, subtasks)
        return _Plan(task, ancestry, None, [task])

    def fit_tasks(self, cohort: Cohort, tasks: list[Task], need: Need) -> Iterator[tuple[int, Fit]]:
        """The clusters of all tasks go to the model together, so that it can batch them."""
        plans = [self._plan(cohort, task) for task in tasks]
        owners = [i for i, plan in enumerate(plans) for _ in plan.subtasks]
        finished: dict[int, dict[int, Fit]] = {}
        for k, fit in self.model.train(cohort, [subtask for plan in plans for subtask in plan.subtasks], need):
            i = owners[k]
            finished.setdefault(i, {})[k] = fit
            if len(finished[i]) == len(plans[i].subtasks):
                yield i, plans[i].assemble(cohort, [fit for _, fit in sorted(finished.pop(i).items())], need)
