"""Joining and checking the inputs of any call that takes phenotypes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..data.covariates import refuse_empty, refuse_measurements_as_text
from ..data.coverage import without_calls
from ..data.frames import align
from ..data.gcta import Grm
from ..data.genotypes import Genotypes, as_genotypes
from ..data.joining import samples_and_left_out
from ..data.missing_codes import MissingCodes
from ..data.traits import Trait, code_trait
from ..data.transforms import TRANSFORMS
from ..errors import InputError, require_between, require_choice, some
from ..runtime import log
from .cohort import Cohort, Task, covariate_table, derive_seed, without_codes
from .grm import require_variation


class StudyOptions(TypedDict, total=False):
    """Options of every call that takes phenotypes. Tables are joined by ID, and arrays are in sample order."""

    covariates: Any  # text and categorical columns are factors
    weights: Any
    pcs: int
    trait_type: str
    case: str | None
    transform: str | None  # "none", "log" or "rank"
    missing_value: Any  # one or several codes for missing
    solver: str
    seed: int


@dataclass
class Study:
    cohort: Cohort
    traits: dict[str, Trait]
    tasks: list[Task]  # one per usable trait, on all its samples
    failures: dict[str, str]
    seed: int
    lacking: np.ndarray  # per sample, what keeps it out of training for every trait, or ""
    missing_codes: MissingCodes

    def observed_elsewhere(self, trait: str, column: pd.Series, ids: pd.Series) -> np.ndarray:
        """Another cohort's records of a trait, on the scale of this study."""
        return self.traits[trait].code_alike(without_codes(column, self.missing_codes, "Trait"), ids).values

    def _reasons(self, task: Task, samples: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.where(np.isnan(self.traits[task.trait].values[samples]), "no phenotype", self.lacking[samples])

    def _filtered(self) -> pd.DataFrame:
        left_out = samples_and_left_out(self.cohort.data)[1]
        return pd.DataFrame(columns=["FID", "IID", "reason"], dtype="str") if left_out is None else left_out

    def sample_table(self) -> pd.DataFrame:
        """A row per genotyped sample and trait: whether it was used, and if not, why."""
        ids, filtered, parts = self.cohort.samples[["FID", "IID"]], self._filtered(), []
        for task in self.tasks:
            own = pd.concat([ids.assign(reason=self._reasons(task)), filtered], ignore_index=True)
            parts.append(own.assign(trait=task.trait, used=own["reason"] == "", reason=own["reason"].replace("", None)))
        return pd.concat(parts, ignore_index=True)[["FID", "IID", "trait", "used", "reason"]]

    def facts(self, task: Task, snps: np.ndarray | None = None) -> dict[str, Any]:
        """What a fit to this task used: the trait's coding, the samples, and how many SNPs of each chromosome."""
        trait, reasons = self.traits[task.trait], self._reasons(task, ~task.train)
        left_out = self.cohort.once("filtered", lambda: Counter(self._filtered()["reason"])) + Counter(
            reasons[reasons != ""]
        )
        facts = {"n": int(task.train.sum()), "case": trait.case, "left_out": dict(left_out)}
        if trait.transform in ("log", "rank"):
            facts["scale"] = trait.transform
        if isinstance(geno := self.cohort.data, Genotypes):
            varying = partial(_snps_by_chromosome, geno, snps)
            facts["chromosomes"] = self.cohort.once("chromosomes", varying) if snps is None else varying()
        return facts

    def fail(self, trait: str, error: InputError) -> None:
        """Go on without this trait, unless it was the last."""
        self.failures[trait] = str(error)
        self.tasks = [task for task in self.tasks if task.trait != trait]
        if not self.tasks:
            raise InputError(" ".join(list(self.failures.values())[:3])) from None

    def check(self, check: Callable[[Cohort, Task], None]) -> None:
        """Drop the traits whose task `check` refuses."""
        for task in self.tasks:
            try:
                check(self.cohort, task)
            except InputError as error:
                self.fail(task.trait, error)


def _snps_by_chromosome(geno: Genotypes, snps: np.ndarray | None) -> dict[str, int]:
    used = np.flatnonzero(geno.variances > 0)
    chromosomes = geno.variants["CHROM"].iloc[used if snps is None else np.intersect1d(used, snps)]
    return chromosomes.value_counts(sort=False).to_dict()


def check_task(cohort: Cohort, task: Task) -> None:
    """Refuse a training set that no method could learn from."""
    y = task.y[task.train]
    if not len(y):
        raise InputError(f"No training sample has trait {task.trait!r} together with every covariate and a weight.")
    if not np.ptp(y):
        raise InputError(f"Trait {task.trait!r} does not vary among {len(y):,} training samples.")
    fixed = cohort.design(task.train).matrix[task.train]
    if len(y) < fixed.shape[1] + 3:
        raise InputError(
            f"Trait {task.trait!r} has {len(y):,} training samples, too few for {fixed.shape[1]:,} fixed effects."
        )
    centred = y - y.mean()
    explained = fixed.T @ centred
    if explained @ np.linalg.solve(fixed.T @ fixed, explained) > (1 - 1e-10) * (centred @ centred):
        raise InputError(f"The covariates determine trait {task.trait!r} exactly. Leave it out of --covar-name.")


def _training_covariates(given: Any, data: Genotypes | Grm, codes: MissingCodes) -> pd.DataFrame:
    covariates = covariate_table(given, data, codes)
    for name, column in covariates.items():
        if column.dtype != "category" and not codes.settled:
            refuse_measurements_as_text(covariates[name], f"Covariate {name!r}", 'give it the dtype "category"')
    refuse_empty(covariates, "Covariates")
    return covariates


def _weights(given: Any, data: Genotypes | Grm, codes: MissingCodes) -> np.ndarray:
    if given is None:
        return np.ones(len(data.samples))
    column = without_codes(align(given, data, "weights").iloc[:, 0], codes, "Column")
    weights = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if (bad := column.notna().to_numpy() & ~((weights >= 0) & (weights < np.inf))).any():
        raise InputError(
            f"Weights must be numbers of at least 0, but {some(data.samples['IID'][bad], 1)} has {column[bad].iloc[0]}."
        )
    return weights


def _lacking(covariates: pd.DataFrame, weights: np.ndarray) -> np.ndarray:
    lacking = np.where(weights > 0, "", "no weight").astype(object)
    for name in covariates.columns[::-1]:
        lacking[covariates[name].isna().to_numpy()] = f"no covariate {name}"
    return lacking


def prepare_study(genotypes: Any, phenotypes: Any, options: StudyOptions, groups: Any = None) -> Study:
    """Join everything to the samples and check it, before any heavy work."""
    if unknown := set(options) - set(StudyOptions.__annotations__):
        raise TypeError(f"Unknown options: {some(unknown)}")
    data = genotypes if isinstance(genotypes, Grm) else as_genotypes(genotypes)
    samples, seed = data.samples, options.get("seed", 1)
    require_choice("solver", solver := options.get("solver", "auto"), ("auto", "exact", "iterative"))
    require_between("--pcs", pcs := options.get("pcs", 0), 0, len(samples) - 1)
    require_choice("transform", (transform := options.get("transform")) or "none", TRANSFORMS)
    codes = MissingCodes.of(options.get("missing_value"))
    covariates = _training_covariates(options.get("covariates"), data, codes)
    weights = _weights(options.get("weights"), data, codes)
    lacking = _lacking(covariates, weights)
    if isinstance(data, Genotypes):
        lacking[without_calls(data)] = "no calls"
    usable = lacking == ""
    cohort = Cohort(data, covariates, np.where(weights > 0, weights, 1), pcs, solver, seed, groups)
    table = align(phenotypes, data, "trait")
    if not len(table.columns):
        raise InputError("The phenotypes have no column left to use as a trait. Name one with --pheno-name.")

    study, problems = Study(cohort, {}, [], {}, seed, lacking, codes), {}
    without_pcs = Cohort(data, covariates, cohort.weights) if pcs else cohort
    for name in table:
        try:
            column = without_codes(table[name], codes, "Trait")
            trait = code_trait(column, options.get("trait_type", "auto"), options.get("case"))
            trait = trait.on_scale(transform, samples["IID"])
            if lost := np.sum(~usable & ~np.isnan(trait.values)):
                log.info(f"{name}: {lost:,} phenotyped samples lack a covariate, a weight or calls, and leave training")
            y = np.where(usable, trait.values, np.nan)
            task = Task(name, y, trait.binary, derive_seed(seed, name), ranked=trait.transform == "rank")
            check_task(without_pcs, task)
        except InputError as error:
            problems[name] = error
        else:
            study.traits[name] = trait
            study.tasks.append(task)
    study.failures = {name: str(error) for name, error in problems.items()}
    for name, problem in problems.items():
        study.fail(name, problem)
    if isinstance(data, Genotypes):
        require_variation(data)
        if skipped := np.sum(data.variances == 0):
            log.info(f"{skipped:,} SNPs without variance are skipped")
    if pcs:
        study.check(check_task)
    report_aliased(without_pcs, study.tasks, "")
    return study


def report_aliased(cohort: Cohort, tasks: list[Task], where: str) -> None:
    if dropped := dict.fromkeys(name for task in tasks for name in cohort.design(task.train).encoding.dropped):
        log.info(f"Dropped {len(dropped):,} constant or collinear covariate columns{where}: {some(dropped, 8)}")
