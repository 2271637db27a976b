"""Ranking SNPs on all samples, for lists to use elsewhere."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from ..analysis.cohort import Cohort
from ..analysis.study import StudyOptions, prepare_study
from ..data.variant_lists import list_names
from ..errors import InputError
from ..runtime import log
from .recipes import ALL, Grid, Recipe


@dataclass
class Selection:
    ranks: pd.DataFrame
    lists: dict[tuple[str, Recipe], pd.Series]  # names for `extract`, per trait and selection
    failures: dict[str, str]


def _rank_table(cohort: Cohort, trait: str, selector: str, order: np.ndarray, score: np.ndarray) -> pd.DataFrame:
    table = cohort.geno.variants[["CHROM", "POS", "ID", "A1", "A2"]].iloc[order].assign(score=score)
    for position, (name, value) in enumerate(
        {"trait": trait, "selector": selector, "rank": 1 + np.arange(len(order))}.items()
    ):
        table.insert(position, name, value)
    return table


def select(
    genotypes: Any,
    phenotypes: Any,
    *,
    select: Any = "pvalue",
    sizes: Any = None,
    p_thresholds: Any = None,
    groups: Any = None,
    **options: Unpack[StudyOptions],
) -> Selection:
    """Rank SNPs on all phenotyped samples. Cross-validating on these lists would overstate accuracy."""
    study = prepare_study(genotypes, phenotypes, options, groups)
    cohort = study.cohort
    grid = Grid.build("gblup", select, sizes, cohort.geno.n_snps, p_thresholds, seed=study.seed)
    if not grid.selectors:
        raise InputError("Name a selector with --select.")
    study.check(grid.check)
    tables, lists, names = [], {}, list_names(cohort.geno)
    for name, selector in grid.selectors.items():
        for task, ranking in zip(study.tasks, selector.rank(cohort, study.tasks)):
            tables.append(_rank_table(cohort, task.trait, name, ranking.order, ranking.score))
            for recipe in grid.recipes:
                if recipe.selector == name and recipe.replicate == 1 and recipe.size != ALL:
                    if (snps := recipe.choose(ranking)) is None:
                        log.warning(f"{task.trait}: {name} offers {len(ranking.order):,} SNPs, not {recipe.size}")
                    else:
                        lists[task.trait, recipe] = names.iloc[snps]
    return Selection(pd.concat(tables, ignore_index=True), lists, study.failures)
