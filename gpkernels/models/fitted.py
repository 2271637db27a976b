"""A trained model for one or more traits, and its file."""

from __future__ import annotations

import copy
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.cohort import Cohort, Task
from ..analysis.study import Study
from ..data.archive import Migrations, read_archive, write_archive
from ..data.call_coding import CallCoding
from ..data.covariates import Encoding
from ..data.coverage import has_sparse_samples, sample_coverage, too_sparse, variance_shares
from ..data.genotypes import Genotypes
from ..data.matching import MIN_OVERLAP, match_variants
from ..data.missing_codes import MissingCodes
from ..data.outputs import PathLike
from ..data.pairing import Wanted
from ..data.transforms import with_scale
from ..errors import InputError, some
from ..runtime import log
from .base import Fit, Model, Prediction, Predictor, predict_all
from .hsq import gcta_loglik_shift, has_reml
from .liability import Prevalence, liability_factor, odds_factor, prevalence_by_trait, scale_odds
from .registry import stored_class
from .score import LinearScore

VARIANT_COLUMNS = ["CHROM", "POS", "ID", "A1", "A2", "A1_FREQ"]
_LEAST_COVERAGE = 1e-6  # it is divided by


def prediction_table(
    samples: pd.DataFrame, trait: str, values: Prediction, reliability: np.ndarray | None = None
) -> pd.DataFrame:
    optional = {"reliability": reliability, "probability": values.probability, "cluster": values.cluster}
    present = {name: column for name, column in optional.items() if column is not None}
    return samples[["FID", "IID"]].assign(
        trait=trait, genetic_value=values.genetic_value, prediction=values.prediction, **present
    )


def with_coverage(table: pd.DataFrame, coverage: np.ndarray, withheld: np.ndarray) -> pd.DataFrame:
    """Both arrays are (samples, traits). Missing calls draw a value to the mean, unnoticed unless withheld."""
    values = table.columns.intersection(["genetic_value", "prediction", "probability", "reliability"])
    blanked = {name: table[name].mask(withheld.ravel("F")) for name in values}
    return table.assign(**blanked, coverage=coverage.ravel("F"))


def _summarise(study: Study, task: Task, fit: Fit) -> dict[str, Any]:
    summary = study.facts(task, fit.predictor.snps if fit.predictor else None) | fit.summary
    if task.binary:
        summary["case_share"] = float(task.y[task.train].mean())
    if has_reml(summary):
        summary["gcta_loglik_shift"] = gcta_loglik_shift(study.cohort.design(task.train), task.train)
    return summary


def _on_liability_scale(trait: str, found: dict[str, Any]) -> dict[str, Any]:
    factor = liability_factor(found["prevalence"], found["case_share"])
    error = None if found["h2_se"] is None else factor * found["h2_se"]
    converted = {"h2_liability": factor * found["h2"], "h2_liability_se": error}
    if "h2_interval" in found:
        converted["h2_liability_interval"] = [factor * end for end in found["h2_interval"]]
    if converted["h2_liability"] > 1:
        log.warning(f"{trait}: liability-scale h2 exceeds 1. Check --prevalence; relatives also inflate it")
    return converted


@dataclass
class FittedModel:
    """`summary` holds each trait's estimates, and `fitted` the predictions for the training cohort."""

    model: str
    settings: dict[str, Any]
    summary: dict[str, dict[str, Any]]
    predictors: dict[str, Predictor]  # empty after a fit that gives no SNP effects
    variants: pd.DataFrame  # the training variants, with A1_FREQ
    snp_columns: dict[str, dict[str, np.ndarray]]  # per trait, over all variants
    pc_loadings: np.ndarray | None = None
    coding: CallCoding = field(default_factory=CallCoding)  # of the training genotypes
    coverage: dict[str, float] = field(default_factory=dict)  # per trait, the mean among its training samples
    odds_factors: dict[str, float] = field(default_factory=dict)  # from `with_prevalence`, per trait
    # The rest describes the training run, and is not saved.
    fitted: pd.DataFrame = field(default_factory=pd.DataFrame, init=False, repr=False)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)
    failures: dict[str, str] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"FittedModel({self.model}, traits {some(self.summary)}, {len(self.variants):,} SNPs)"

    @classmethod
    def assemble(cls, model: Model, study: Study, fits: dict[str, Fit]) -> FittedModel:
        cohort = study.cohort
        summary = {task.trait: _summarise(study, task, fits[task.trait]) for task in study.tasks}
        trained = {name: fit.predictor for name, fit in fits.items() if fit.predictor is not None}
        predictors = {name: predictor.standalone(cohort) for name, predictor in trained.items()}
        variants = cohort.geno.variants.assign(A1_FREQ=cohort.frequencies) if trained else pd.DataFrame()
        snp_columns = {
            name: {key: predictor.spread(column, len(variants)) for key, column in fits[name].snp_columns.items()}
            for name, predictor in trained.items()
        }
        loadings = cohort.pc_loadings if any(predictor.uses_pcs for predictor in predictors.values()) else None
        result = cls(model.name, asdict(model), summary, predictors, variants, snp_columns, loadings)  # type: ignore[call-overload]
        rows = [
            prediction_table(cohort.samples, name, fit.predictions(cohort), fit.reliability)
            for name, fit in fits.items()
        ]
        result.fitted, result.failures = with_scale(pd.concat(rows, ignore_index=True), summary), study.failures
        result.tables["samples"] = study.sample_table()
        if isinstance(cohort.data, Genotypes):
            result.coding = cohort.data.coding
            result._note_coverage(cohort.geno, study.tasks)
        for key in dict.fromkeys(key for fit in fits.values() for key in fit.tables):
            parts = {name: fit.tables[key] for name, fit in fits.items() if key in fit.tables}
            result.tables[key] = pd.concat(parts, names=["trait"]).reset_index("trait").reset_index(drop=True)
        return result

    def require_predictors(self) -> None:
        if not self.predictors:
            raise InputError("A fit on a ready or IBS relationship matrix has no SNP effects to apply or save.")

    def one_trait(self, trait: str | None) -> str:
        """The trait named, or else the only one."""
        if trait is None and len(self.summary) == 1:
            return next(iter(self.summary))
        if trait is None or trait not in self.summary:
            raise InputError(f"Name one of the model's traits ({some(self.summary)}); got {trait!r}.")
        return trait

    def with_prevalence(self, prevalence: Prevalence) -> FittedModel:
        """A copy for a population with this share of cases, given for all binary traits or for each.

        Its probabilities are that population's, and its summary has `h2_liability` if h2 is from REML.
        """
        binary = [trait for trait, found in self.summary.items() if "case_share" in found]
        result = copy.copy(self)
        result.summary, result.odds_factors = dict(self.summary), dict(self.odds_factors)
        for trait, share in prevalence_by_trait(prevalence, binary).items():
            found = self.summary[trait] | {"prevalence": share}
            result.odds_factors[trait] = odds_factor(share, found["case_share"])
            result.summary[trait] = found | (_on_liability_scale(trait, found) if has_reml(found) else {})
        changes = {trait: new / self.odds_factors.get(trait, 1) for trait, new in result.odds_factors.items()}
        result.fitted = scale_odds(self.fitted, changes)
        return result

    def trait_effects(self, trait: str) -> pd.DataFrame:
        """One trait's SNPs. BETA is per copy of A1, and missing for a model that is not additive."""
        self.require_predictors()
        predictor, count = self.predictors[trait], len(self.variants)
        beta = predictor.spread(predictor.effects, count) if isinstance(predictor, LinearScore) else np.nan
        table = self.variants[VARIANT_COLUMNS].assign(BETA=beta, **self.snp_columns[trait])
        table.insert(0, "trait", trait)
        return table if predictor.snps is None else table.iloc[np.sort(predictor.snps)]

    @property
    def effects(self) -> pd.DataFrame:
        return pd.concat(map(self.trait_effects, self.summary), ignore_index=True)

    @property
    def covariates(self) -> dict[str, bool]:
        """The covariates used in training, and whether each is a factor."""
        encodings = [predictor.encoding for predictor in self.predictors.values()]
        return {name: levels is not None for encoding in encodings for name, levels in encoding.covariates.items()}

    def _shares(self) -> np.ndarray:
        """Each variant's share (variants, traits) in each trait's predictions."""
        frequencies = self.variants["A1_FREQ"].to_numpy()
        parts = (variance_shares(predictor.importance(frequencies)) for predictor in self.predictors.values())
        return np.column_stack([shares.mean(axis=1) for shares in parts])

    def _note_coverage(self, geno: Genotypes, tasks: list[Task]) -> None:
        """Record the training samples' coverage, and withhold the values of candidates that fall far short of it."""
        plain = variance_shares(geno.variances > 0)
        shares = self._shares() if self.predictors else np.tile(plain, len(self.summary))
        own = (1 - geno.missing_rates) @ shares
        if geno.missing_rates.any() and has_sparse_samples(geno):
            train = {task.trait: task.train for task in tasks}
            trained = np.column_stack([train[name] for name in self.summary])
            with_plain = np.column_stack([shares, plain])
            coverage, call_rate = np.split(sample_coverage(geno, geno.sums[0], with_plain), [-1], axis=1)
            own = coverage.mean(axis=0, where=trained)
            few_calls = too_sparse(call_rate, MIN_OVERLAP * call_rate[trained.any(axis=1)].mean())
            if (sparse := few_calls & too_sparse(coverage, MIN_OVERLAP * own)).any():
                self.fitted = with_coverage(self.fitted, coverage, withheld := sparse & ~trained)
                log.warning(
                    f"{sparse.any(axis=1).sum():,} samples have far fewer calls than the rest (see coverage). "
                    f"The {withheld.any(axis=1).sum():,} that are not in training get NA. Impute them for whole values."
                )
        self.coverage = dict(zip(self.predictors, own.clip(_LEAST_COVERAGE, 1).tolist()))

    def predict(
        self,
        genotypes: Any,
        covariates: Any = None,
        min_overlap: float = MIN_OVERLAP,
        *,
        trust_coding: bool = False,
        missing_value: Any = None,
    ) -> pd.DataFrame:
        """A row per sample and trait. `attrs["matching"]` says how the variants were matched.

        A plain matrix must have the training SNPs, in order. Its frequencies, and a marker table's, must fit those
        in training, unless `trust_coding`. A sample whose `coverage` is below `min_overlap` times that of the
        training samples gets NaN. Without `covariates`, or for a missing value or unseen level, `prediction` takes
        the training average, and the column `covariates` says so. `missing_value` names their codes, as in training.
        """
        self.require_predictors()
        frequencies = self.variants["A1_FREQ"].to_numpy()
        predictors = list(self.predictors.values())
        importance = np.column_stack([predictor.importance(frequencies) for predictor in predictors])
        if self.pc_loadings is not None:
            importance = np.column_stack(
                [importance, (self.pc_loadings**2).sum(axis=1) * frequencies * (1 - frequencies)]
            )
        own = np.array([self.coverage[trait] for trait in self.predictors])
        wanted = Wanted(self.variants, frequencies, importance, self.coding, own.min())
        match = match_variants(wanted, genotypes, min_overlap, trust_coding)
        cohort = Cohort.to_predict(
            match.genotypes, covariates, frequencies, self.pc_loadings, MissingCodes.of(missing_value)
        )
        averaged = report_covariates(cohort, [predictor.encoding for predictor in predictors])
        values = predict_all(predictors, cohort)
        table = pd.concat([prediction_table(cohort.samples, *pair) for pair in zip(self.predictors, values)])
        coverage, sparse = match.coverage(self._shares(), min_overlap * own, "get NA")
        table = with_scale(scale_odds(table.reset_index(drop=True), self.odds_factors), self.summary)
        table = with_coverage(table, coverage, sparse)
        if averaged.any():
            table["covariates"] = np.tile(np.where(averaged, "average", "given"), len(predictors))
        table.attrs.update(
            matching=match.report,
            samples_at_average_covariates=int(averaged.sum()),
            samples_with_few_calls=int(sparse.any(axis=1).sum()),
        )
        return table

    @property
    def holds_genotypes(self) -> bool:
        """Whether its file would disclose training samples' genotypes, as a kernel SVM's does."""
        return any(predictor.holds_genotypes for predictor in self.predictors.values())

    def save(self, path: PathLike, *, with_genotypes: bool = False) -> None:
        """Write a .model file. One that `holds_genotypes` is written only if `with_genotypes` allows it."""
        self.require_predictors()
        if self.holds_genotypes and not with_genotypes:
            raise InputError(
                f"{path} would hold the genotypes of training samples, which model {self.model} needs to predict, "
                "so sharing it would disclose them. To write it all the same, give with_genotypes=True."
            )
        write_archive(path, "model", {part.name: getattr(self, part.name) for part in fields(self) if part.init})


def report_covariates(cohort: Cohort, encodings: list[Encoding]) -> np.ndarray:
    """Check a new cohort's covariates, and mark the samples that get the average effect of one."""
    needed = dict.fromkeys(name for encoding in encodings for name in encoding.covariates)
    absent = [name for name in needed if name not in cohort.covariates]
    if absent and len(cohort.covariates.columns):
        raise InputError(f"The model needs the covariates {some(absent)}; found {some(cohort.covariates.columns)}.")
    averaged = np.array([encoding.unknown(cohort.covariates) for encoding in encodings]).any(axis=0)
    if absent:
        log.info(f"No covariates given, so predictions are at the training average of {some(needed)}")
    elif averaged.any():
        log.info(f"{averaged.sum():,} samples with a missing covariate or an unseen level get its average effect")
    return averaged


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """It recorded neither, so its coding is unknown and its training samples count as fully called."""
    return {**content, "coding": CallCoding(), "coverage": dict.fromkeys(content["predictors"], 1.0)}


def _from_version_2(content: dict[str, Any]) -> dict[str, Any]:
    """A prevalence in its summary did not reach its probabilities, which stay as they were."""
    return {**content, "odds_factors": {}}


def load_model(path: PathLike) -> FittedModel:
    """Read a .model file."""
    migrations: Migrations = {1: _from_version_1, 2: _from_version_2}
    return read_archive(path, "model", stored_class, lambda content: FittedModel(**content), migrations)
