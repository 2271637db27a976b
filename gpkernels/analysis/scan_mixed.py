"""Mixed-model scans: which route they take, and leaving chromosomes out."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..data.plan import algebra_budget, require_device_memory
from ..kernels.instructions import on_cpu
from ..runtime import log, progress, show_progress
from .association import Association, Counts, batches
from .chromosomes_out import IN_EVERY_GRM, Genome, Part, Pieces
from .cohort import Cohort, Task
from .mixed import choose_solver
from .spectrum import Kernel

_QUICK_SAMPLES = 500  # up to which every chromosome's null model is fitted from the start
_LEAST_LEFT_TO_SHARE = 0.8  # of the SNPs, if a chromosome's null model is to have the whole genome's variances


def _join(parts: list[Part], tests: Sequence[Association], whole: dict[str, Any]) -> Association:
    """Results by chromosome as one, in file order."""
    order = np.argsort(np.concatenate([part.snps for part in parts]))

    def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays)[order]

    counts = Counts(*map(joined, zip(*(own.counts for own in tests))))
    beta, se, statistic, status = map(joined, zip(*((t.beta, t.se, t.statistic, t.status) for t in tests)))
    null = whole | {"without_chromosome": {part.name: own.null for part, own in zip(parts, tests)}}
    return Association(tests[0].task, counts, beta, se, statistic, status, tests[0].dof, null)


def _in_turn(parts: list[Part], scan: Any, wholes: Sequence[dict[str, Any]]) -> list[Association]:
    results = []
    with progress("Chromosomes", sum(len(part.snps) for part in parts)) as advance:
        for part in parts:
            with show_progress(None):
                results.append(scan(part))
            advance(len(part.snps))
    return [_join(parts, tests, whole) for tests, whole in zip(zip(*results), wholes)]


def _dense(model: ModuleType, pieces: Pieces, parts: list[Part], tasks: list[Task]) -> list[Association]:
    wholes, starts = zip(*model.fit_whole(pieces.without(IN_EVERY_GRM), tasks, dense=True))
    if len(tasks[0].y) <= _QUICK_SAMPLES:
        return _in_turn(parts, lambda part: model.exact(pieces.without(part.group), part.snps, tasks), wholes)
    return _in_turn(parts, lambda part: model.nearby(pieces.without(part.group), part.snps, tasks, starts), wholes)


def _matrix_free(model: ModuleType, genome: Genome, parts: list[Part], tasks: list[Task]) -> list[Association]:
    if min(map(genome.share_left, np.unique(genome.groups))) < _LEAST_LEFT_TO_SHARE:
        wholes = [summary for summary, _ in model.fit_whole(genome.without(IN_EVERY_GRM), tasks, dense=False)]
        return _in_turn(parts, lambda part: model.iterative(genome.without(part.group), part.snps, tasks), wholes)
    results = {i: _join(parts, tests, whole) for i, whole, tests in model.all_at_once(genome, parts, tasks)}
    return [results[i] for i in range(len(tasks))]


def _is_exact(cohort: Cohort, tasks: Sequence[Task], loco: bool) -> bool:
    """The exact scan costs n^2 per SNP, however few the SNPs."""
    n = cohort.geno.n_samples
    needed = (72 if loco else 48) * n**2
    if cohort.solver == "exact":
        require_device_memory(needed, f"An exact mixed-model scan of {n:,} samples", "Use --solver iterative.")
    elif cohort.solver == "iterative" or needed > algebra_budget() or n > (10_000 if on_cpu() else 20_000):
        return False
    return cohort.solver == "auto" or choose_solver(Kernel(cohort), list(tasks)) == "exact"


def scan_mixed(
    model: ModuleType, cohort: Cohort, tasks: Sequence[Task], snps: np.ndarray, genome: Genome | None
) -> Iterator[Association]:
    """Test `snps` by `scan_lmm` or `scan_glmm`, leaving the groups of a `genome` out of the GRM."""
    if not (exact := _is_exact(cohort, tasks, genome is not None)):
        log.info("Mixed model: iterative solver; each SNP's variance is an approximation, calibrated on random SNPs")
    parts = genome.parts(snps) if genome else []
    for batch in batches(tasks, len(snps), 48):
        if genome is None:
            yield from (model.exact if exact else model.iterative)(Kernel(cohort), snps, batch)
        elif exact:
            pieces = cohort.once("pieces", lambda: Pieces(genome, {part.group for part in parts}))
            yield from _dense(model, pieces, parts, batch)
        else:
            yield from _matrix_free(model, genome, parts, batch)
