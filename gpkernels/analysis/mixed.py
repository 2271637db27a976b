"""Fitting the mixed model y = X b + u + e with whichever solver suits the size."""

from collections.abc import Iterator

import numpy as np

from ..data.plan import algebra_budget, require_device_memory
from ..errors import InputError
from ..kernels.instructions import on_cpu
from ..runtime import log
from .cohort import Task, group_by
from .exact_reml import fit_exactly
from .iterative_reml import fit_iteratively, probe_count
from .mixed_fit import MixedFit
from .spectrum import Kernel, decomposition_cost, plan_decompositions

_PASSES = 20
_DECODING_COST = 20  # per genotype and pass, in the units of `decomposition_cost`


def _largest_rank() -> int:
    """Eigensolvers index their workspace with 32 bits, and have failed earlier than that on GPUs."""
    return 32_000 if on_cpu() else 20_000


def choose_solver(kernel: Kernel, tasks: list[Task]) -> str:
    """`auto` is exact while that fits in memory, and is either quick or not much slower than iterating."""
    cohort = kernel.cohort
    sizes = [int(np.any([tasks[i].train for i in group], axis=0).sum()) for group in plan_decompositions(kernel, tasks)]
    largest, solver = max(sizes), cohort.solver
    needed, within_limit = kernel.bytes_needed(largest), kernel.rank(largest) <= _largest_rank()
    if solver == "auto":
        columns = len(tasks) + len(group_by(task.train for task in tasks)) * probe_count(largest, False)
        iterative = _PASSES * kernel.entries * (2 * columns + _DECODING_COST)
        exact = sum(decomposition_cost(kernel.rank(size), size) for size in sizes)
        quick = len(sizes) * decomposition_cost(*[5000 if on_cpu() else 15_000] * 2)
        fits = within_limit and needed <= algebra_budget()
        solver = "exact" if fits and exact <= max(quick, 2 * iterative) else "iterative"
    elif solver == "exact":
        advice = f"About {int(largest * (algebra_budget() / needed) ** 0.5):,} would fit. Use --solver iterative."
        require_device_memory(needed, f"Exact REML on {largest:,} samples", advice)
        if not within_limit:
            raise InputError(f"Exact REML takes at most {_largest_rank():,} samples. Use --solver iterative.")
    cohort.once(("solver", solver), lambda: log.info(f"Mixed model: {solver} solver, for {largest:,} samples"))
    return solver


def fit_mixed(kernel: Kernel, tasks: list[Task], detailed: bool = False) -> Iterator[tuple[int, MixedFit]]:
    """Fit every task, yielding its position and its fit in whichever order shares the most work.

    Set `detailed` if reliabilities or the errors of fixed effects will be used.
    """
    if choose_solver(kernel, tasks) == "exact":
        return fit_exactly(kernel, tasks)
    return fit_iteratively(kernel, tasks, detailed)
