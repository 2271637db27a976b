"""The GRAMMAR scan that four selectors start from, and the steps that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched

import numpy as np

from ..analysis.association import Association
from ..analysis.cohort import Cohort, Task, group_by
from ..analysis.conditional import Groups, conditional_scores
from ..analysis.positions import genome_coordinates, median_interval, window_leads
from ..analysis.scan_linear import Regression, scan_grammar
from ..runtime import memory_budget
from .base import Ranking, candidates

_TASKS_AT_ONCE = 16  # in the conditional fits, whose memory grows with tasks times SNPs
_HARMLESS_SHIFT = 0.5  # of a z statistic, if every sample without a call had a residual of one standard deviation


@dataclass
class _Scan:
    ranking: Ranking  # of all SNPs that can be tested
    regression: Regression
    correction: float
    frequencies: np.ndarray | None  # of the training samples, where the cohort's would fill missing calls badly


def _own_frequencies(cohort: Cohort, tests: Association) -> np.ndarray | None:
    """Folds are random parts of a cohort, so they can nearly always share its table, and with it their products."""
    own, missing = np.nan_to_num(tests.counts.frequency), tests.task.train.sum() - tests.counts.called
    shift = 2 * np.abs(own - cohort.frequencies) * missing / np.sqrt(np.maximum(tests.counts.spread, 1))
    return own if shift.max() > _HARMLESS_SHIFT else None


def _scans(cohort: Cohort, tasks: list[Task]) -> list[_Scan]:
    """Each task's scan. It depends on the training phenotypes alone, so they are the key that selectors share."""
    known: dict[bytes, _Scan] = cohort.once("grammar scans", dict)
    wanted = {task.y.tobytes(): task for task in tasks}
    if len(known.keys() | wanted) * 16 * cohort.geno.n_snps > min(memory_budget() // 16, 2**28):
        for key in known.keys() - wanted:
            del known[key]
    new = {key: task for key, task in wanted.items() if key not in known}
    for key, scan in zip(new, scan_grammar(cohort, list(new.values()))):
        ranking = Ranking.by_score(np.arange(cohort.geno.n_snps), scan.tests.neg_log10_p())
        known[key] = _Scan(ranking, scan.regression, scan.correction, _own_frequencies(cohort, scan.tests))
    return [known[task.y.tobytes()] for task in tasks]


def gwas_rankings(cohort: Cohort, tasks: list[Task]) -> list[Ranking]:
    rankings = []
    for task, scan in zip(tasks, _scans(cohort, tasks)):
        allowed = np.isin(scan.ranking.order, candidates(cohort, task), kind="table")
        rankings.append(Ranking(scan.ranking.order[allowed], scan.ranking.score[allowed]))
    return rankings


def coordinates(cohort: Cohort) -> np.ndarray:
    return cohort.once("coordinates", lambda: genome_coordinates(cohort.geno.variants))


def windows(cohort: Cohort, order: np.ndarray) -> np.ndarray:
    """For SNPs in GWAS order, where in that order each one's window has its lead."""
    distance = cohort.once("median interval", lambda: median_interval(coordinates(cohort)))
    return window_leads(coordinates(cohort)[order], distance)


def conditional_rankings(cohort: Cohort, tasks: list[Task], group: Callable[[np.ndarray], np.ndarray]) -> list[Ranking]:
    """Rank by conditional p-value within the groups that `group` gives to SNPs in GWAS order."""
    scans, orders = _scans(cohort, tasks), [ranking.order for ranking in gwas_rankings(cohort, tasks)]
    rankings = {}
    for same in group_by(scan.frequencies for scan in scans):
        for batch in batched(same, _TASKS_AT_ONCE):
            fits, corrections = zip(*((scans[i].regression, scans[i].correction) for i in batch))
            groups = [Groups(orders[i], group(orders[i])) for i in batch]
            scores = conditional_scores(
                cohort, fits, groups, coordinates(cohort), corrections, scans[same[0]].frequencies
            )
            for i, score in zip(batch, scores):
                best = np.argsort(-score, kind="stable")  # SNPs explained by others tie, and keep their GWAS order
                rankings[i] = Ranking(orders[i][best], score[best])
    return [rankings[i] for i in range(len(tasks))]
