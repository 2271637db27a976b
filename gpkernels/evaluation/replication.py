"""A second cohort, which every fold's model predicts and which never influences training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.cohort import Cohort
from ..analysis.duplicates import find_individuals
from ..analysis.groups import group_codes, merged
from ..analysis.study import Study
from ..data.coverage import variance_shares
from ..data.frames import align
from ..data.genotypes import Genotypes
from ..data.joining import locate_exactly
from ..data.matching import MIN_OVERLAP, match_variants
from ..data.pairing import Wanted
from ..errors import InputError, some
from ..models.fitted import report_covariates
from ..runtime import log
from .folds import MIN_TEST_SAMPLES


@dataclass
class Replication:
    """`phenotypes` and `covariates` have the training ones' column names. `groups` are resampled whole."""

    genotypes: Any
    phenotypes: Any
    covariates: Any = None
    groups: Any = None
    min_overlap: float = MIN_OVERLAP
    trust_coding: bool = False


class ReplicationCohort:
    def __init__(self, given: Replication, study: Study) -> None:
        training = study.cohort
        labelled = isinstance(given.genotypes, pd.DataFrame) and not isinstance(given.genotypes.index, pd.RangeIndex)
        named = labelled or isinstance(given.genotypes, Genotypes)
        shares = variance_shares(training.geno.variances > 0)
        own = float((1 - training.geno.missing_rates) @ shares[:, 0])
        wanted = Wanted(training.geno.variants, training.frequencies, shares, training.geno.coding, own)
        match = match_variants(wanted, given.genotypes, given.min_overlap, given.trust_coding)
        geno, sparse = match.genotypes, match.coverage(shares, given.min_overlap * own, "are left out")[1][:, 0]
        self.matching, self.samples = match.report, geno.samples
        self._aligned, self._covariates, self._codes = match.genotypes, given.covariates, study.missing_codes
        self._cohorts: dict[int, Cohort] = {}
        plain = self.cohort(training.with_pcs(0))
        if len(training.covariates.columns) and not len(plain.covariates.columns):
            raise InputError(f"The replication cohort needs the covariates {some(training.covariates.columns)}.")
        report_covariates(plain, [training.with_pcs(0).design(task.train).encoding for task in study.tasks])
        individuals = find_individuals(training.geno, geno)
        if individuals is None:
            individuals = np.arange(training.geno.n_samples + geno.n_samples)
        at_home, here = np.split(individuals, [training.geno.n_samples])
        groups = merged(group_codes(given.groups, geno.samples), here)
        self.groups = here if groups is None else groups

        table = align(given.phenotypes, geno, "trait")
        if len(table.columns) == len(study.traits) == 1:
            table.columns = list(study.traits)
        known = np.full(geno.n_samples, -1)
        if named:
            known = locate_exactly(
                training.samples, list(geno.samples["IID"]), list(geno.samples["FID"]), "Replication"
            )
        complete = ~sparse & plain.covariates.notna().all(axis=1)
        self.test: dict[str, np.ndarray] = {}
        self.observed: dict[str, np.ndarray] = {}
        self.in_training: dict[str, int] = {}
        for task in study.tasks:
            name = task.trait
            if name not in table:
                raise InputError(f"The replication phenotypes have no trait {name!r}; found {some(table.columns)}.")
            values = study.observed_elsewhere(name, table[name], geno.samples["IID"])
            trained = ((known >= 0) & task.train[known] | np.isin(here, at_home[task.train])) & ~np.isnan(values)
            if trained.any():
                log.info(f"{name}: {trained.sum():,} replication samples are also in training, and are left out")
            self.in_training[name] = int(trained.sum())
            self.test[name] = np.flatnonzero(~np.isnan(values) & ~trained & complete)
            self.observed[name] = values[self.test[name]]
            if len(self.test[name]) < MIN_TEST_SAMPLES:
                raise InputError(
                    f"Only {len(self.test[name])} replication samples have trait {name!r} and the covariates, "
                    f"after leaving out {trained.sum():,} whose IDs or genotypes are also in training."
                )

    def cohort(self, training: Cohort) -> Cohort:
        """These samples as seen through a training cohort's frequencies and PCs."""
        if training.n_pcs not in self._cohorts:
            self._cohorts[training.n_pcs] = Cohort.to_predict(
                self._aligned, self._covariates, training.frequencies, training.pc_loadings, self._codes
            )
        return self._cohorts[training.n_pcs]
