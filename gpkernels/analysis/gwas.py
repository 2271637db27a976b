"""Genome-wide association scans."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..data.filters import filter_genotypes
from ..errors import InputError, require_choice, some
from ..kernels.instructions import on_one_gpu
from ..runtime import in_threads
from . import scan_glmm, scan_lmm
from .association import Association, Status
from .chromosomes_out import Genome
from .cohort import Cohort, Task
from .p_values import least_statistic
from .scan_linear import scan_grammar, scan_linear
from .scan_logistic import scan_logistic
from .scan_mixed import scan_mixed
from .scan_sifted import scan_sifted
from .study import Study, StudyOptions, prepare_study

MODELS = ("lmm", "glmm", "grammar", "linear", "logistic")
GENOME_WIDE_P = 5e-8
_SIFTED_BELOW, _TRAITS_TO_SIFT = 0.01, 32  # otherwise fetching every score takes less time than compiling the sieve
_BINARY_MODELS, _MIXED = ("glmm", "logistic"), {"lmm": scan_lmm, "glmm": scan_glmm}
_STATUS = pd.CategoricalDtype([status.name for status in Status])

type Chromosomes = str | Iterable[object] | None


@dataclass
class Gwas:
    table: pd.DataFrame  # the rows of a .gwas.tsv file
    summary: dict[str, dict[str, Any]]  # per trait
    failures: dict[str, str]  # why each failed trait has no rows


@dataclass
class Scans:
    """A checked GWAS. Iterating runs it and yields a trait at a time, so results need not fit in memory."""

    study: Study
    model: str | None
    genome: Genome | None  # if mixed models leave its groups out
    snps: np.ndarray  # those to test
    pfilter: float | None
    summary: dict[str, dict[str, Any]] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls,
        genotypes: Any,
        phenotypes: Any,
        model: str | None,
        loco: bool | None,
        pfilter: float | None,
        chromosomes: Chromosomes,
        options: Any,
    ) -> "Scans":
        require_choice("GWAS model", model or "lmm", MODELS)
        if loco and model not in (None, *_MIXED):
            raise InputError(f"--loco applies to the models lmm and glmm, not to {model}.")
        if pfilter is not None and not 0 < pfilter <= 1:
            raise InputError(f"--pfilter must be above 0 and at most 1; got {pfilter:g}.")
        study = prepare_study(genotypes, phenotypes, options)
        geno, genome = study.cohort.geno, Genome(study.cohort)
        snps = np.flatnonzero(np.isin(geno.stream.index, filter_genotypes(geno, chr=chromosomes).stream.index))
        leaves_out = loco is not False and model in (None, *_MIXED) and genome.has_groups
        if loco and not leaves_out:
            raise InputError(
                "--loco tests each chromosome against a GRM of the others, but nearly every SNP that varies is on "
                f"chromosome {some(geno.variants['CHROM'].mode(), 1)}. Include more chromosomes, or leave out --loco."
            )
        scans = cls(study, model, genome if leaves_out else None, snps, pfilter)
        study.check(scans._check)
        return scans

    @cached_property
    def _tested(self) -> Cohort:
        """Only the SNPs to test, with the PCs of all."""
        whole = self.study.cohort
        if len(self.snps) == whole.geno.n_snps:
            return whole
        part = Cohort(whole.geno.subset(snps=self.snps), whole.covariates, whole.weights, whole.n_pcs)
        part.pc_scores = whole.pc_scores
        return part

    @property
    def variants(self) -> pd.DataFrame:
        return self._tested.geno.variants

    def _scan(self, model: str, tasks: list[Task]) -> Iterator[Association]:
        if model in _MIXED:
            return scan_mixed(_MIXED[model], self.study.cohort, tasks, self.snps, self.genome)
        if model == "grammar":
            return (grammar.tests.at(self.snps) for grammar in scan_grammar(self.study.cohort, tasks))
        if model == "logistic":
            return scan_logistic(self._tested, tasks)
        if self.pfilter and self.pfilter <= _SIFTED_BELOW and len(tasks) >= _TRAITS_TO_SIFT and on_one_gpu():
            return scan_sifted(self._tested, tasks, max(self.pfilter, GENOME_WIDE_P))
        return scan_linear(self._tested, tasks)

    def with_every_snp(self, results: list[Association]) -> Iterable[Association]:
        return scan_linear(self._tested, [tests.task for tests in results]) if results[0].sifted else results

    def _model_for(self, task: Task) -> str:
        return self.model or ("glmm" if task.binary else "lmm")

    def _check(self, cohort: Cohort, task: Task) -> None:
        if (model := self._model_for(task)) not in _BINARY_MODELS:
            return
        if not task.binary:
            raise InputError(f"Model {model} needs a binary trait, but {task.trait!r} is quantitative. Try lmm.")
        if np.any(cohort.weights[task.train] != 1):
            raise InputError(f"Model {model} has no residual variance for --weights to scale. Try --model lmm.")

    def __iter__(self) -> Iterator[Association]:
        by_model: dict[str, list[Task]] = {}
        for task in self.study.tasks:
            by_model.setdefault(self._model_for(task), []).append(task)
        for model, tasks in by_model.items():
            scanned = zip(self._scan(model, tasks))
            for tests, summary in in_threads(lambda tests: (tests, self._summarise(tests)), scanned):
                self.summary[tests.task.trait] = {"model": model, "loco": self.genome is not None, **summary}
                yield tests

    def _summarise(self, tests: Association) -> dict[str, Any]:
        task, flagged = tests.task, np.bincount(tests.status[tests.status > 0], minlength=len(Status))
        flagged[Status.OK] = len(tests.status) - flagged.sum()
        flagged += tests.sifted.others if tests.sifted else 0
        summary = {
            **self.study.facts(task),
            **({"cases": int(np.sum(task.y == 1))} if task.binary else {}),
            **tests.null,
            "inflation": tests.inflation,
            "snps_tested": int(flagged[: Status.NO_VARIANCE].sum()),
            "status": {status.name: int(flagged[status]) for status in Status if flagged[status]},
            "genome_wide_hits": len(_hits(tests, GENOME_WIDE_P)),
        }
        if summary["snps_tested"]:
            top = int(np.argmax(tests.statistic == np.fmax.reduce(tests.statistic)))
            variant = self.variants.iloc[tests.places(top)]
            summary["top"] = {**variant[["CHROM", "POS", "ID"]], "NEG_LOG10_P": float(tests.neg_log10_p(top))}
        return summary

    def rows(self, tests: Association) -> pd.DataFrame:
        """A trait's part of the table."""
        snps = slice(None) if self.pfilter is None else _hits(tests, self.pfilter)
        variants, score = self.variants.iloc[tests.places(snps)], tests.neg_log10_p(snps)
        columns = {
            "trait": pd.Categorical.from_codes(np.zeros(len(score), np.int8), [tests.task.trait]),
            **{name: variants[name].array for name in ("CHROM", "POS", "ID", "A1", "A2")},
            "A1_FREQ": tests.counts.frequency[snps],
            "N": tests.counts.called[snps],
            "BETA": tests.beta[snps],
            "SE": tests.se[snps],
            "P": np.exp(-np.log(10) * score),
            "NEG_LOG10_P": score.astype(np.float32),
            "STATUS": pd.Categorical.from_codes(tests.status[snps], dtype=_STATUS),
        }
        return pd.DataFrame(columns, copy=False)


def _hits(tests: Association, p: float) -> np.ndarray:
    near = np.flatnonzero(tests.statistic >= least_statistic(p, tests.dof))
    return near[tests.neg_log10_p(near) >= -np.log10(p)]


def gwas(
    genotypes: Any,
    phenotypes: Any,
    *,
    model: str | None = None,
    loco: bool | None = None,
    chr: Chromosomes = None,
    pfilter: float | None = None,
    **options: Unpack[StudyOptions],
) -> Gwas:
    """Test every SNP for association with every trait.

    model: `lmm`, `glmm`, `grammar`, `linear` or `logistic`; by default `lmm`, or `glmm` for a binary trait.
    loco: leave each SNP's own chromosome out of the GRM; by default wherever there are several.
    chr: test only these chromosomes. The GRM and PCs still come from all SNPs.
    pfilter: keep only the rows with at most this p-value. The summary still covers all SNPs.
    """
    scans = Scans.prepare(genotypes, phenotypes, model, loco, pfilter, chr, options)
    table = pd.concat([scans.rows(tests) for tests in scans], ignore_index=True)
    return Gwas(table, scans.summary, scans.study.failures)
