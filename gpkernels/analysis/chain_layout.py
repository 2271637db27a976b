"""Spreading Bayes C chains over cores or devices."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import numpy as np

from ..data.genotypes import Genotypes
from ..kernels import bayesc, mesh, sweep
from ..kernels.fused import Fused
from ..kernels.precision import float64
from ..runtime import cores, in_threads

LONGEST_STRIDE = 50  # iterations between exact recomputations of the residual
_CHAINS_WORTH_DECODING = 4  # per core
_CALLS_WORTH_THREADS = 2_000_000  # per tile


def _on_one_cpu() -> bool:
    return mesh.on_cpu() and mesh.is_alone()


def choose_products(geno: Genotypes, chains: int) -> sweep.Products:
    if _on_one_cpu() and geno.hard_calls and chains < _CHAINS_WORTH_DECODING * cores():
        return Fused(complete=bool(np.all(geno.sums[0] == geno.n_samples)))
    return sweep.Unpacking()


def _advance(program: bayesc.Program, problem: bayesc.Problem, state: Any, sums: Any, common: tuple) -> tuple:
    tiles, window, start, count, adapt = common
    state, sums, trace = bayesc.advance(
        tiles, problem, state, sums, window, start, count, adapt, LONGEST_STRIDE, program
    )
    return state, sums, trace.swapaxes(0, 1)


@cache
def _compiled(threaded: bool) -> Callable[..., tuple]:
    """A small tile's steps take microseconds, and handing them to XLA's threads takes longer."""
    options = None if threaded else {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    return jax.jit(_advance, static_argnums=0, compiler_options=options)


class Layout:
    """Chains in equal shares, which each make one pass over the genotypes. Spare places rerun the first chains."""

    def __init__(
        self, program: bayesc.Program, problem: bayesc.Problem, tiles: sweep.Tiles, window: np.ndarray | None
    ) -> None:
        self._program, self._chains = program, len(problem.y)
        self._common = mesh.copy_to_all((tiles, window))
        count = min(cores(), self._chains) if _on_one_cpu() else jax.device_count()
        count = self._chains if isinstance(program.products, Fused) else count
        self._shares = np.resize(np.arange(self._chains), (count, -(-self._chains // count)))
        self._threaded = count < cores() and tiles.diagonal.shape[1] * len(tiles.weights) > _CALLS_WORTH_THREADS
        self._problems = self._deal(problem)

    def _deal(self, by_chain: Any) -> Any:
        def share(k: int) -> Any:
            return jax.tree.map(lambda array: array[self._shares[k]], by_chain)

        return [share(k) for k in range(len(self._shares))] if _on_one_cpu() else mesh.deal(share)

    def advance(self, state: bayesc.State, sums: bayesc.Sums, where: tuple, wanted: np.ndarray) -> tuple:
        """The chains' new state, sums and trace. Chains that are not `wanted` may stand still."""
        dealt, common = self._deal((state, sums)), (*self._common, *mesh.copy_to_all(where))

        @float64
        def run_share(k: int) -> tuple:
            return jax.device_get(_compiled(self._threaded)(self._program, self._problems[k], *dealt[k], common))

        if _on_one_cpu():
            busy = np.flatnonzero(wanted[self._shares].any(axis=1))
            done = dict(zip(busy, in_threads(run_share, zip(busy), most=len(busy))))
            no_trace = np.zeros_like(done[busy[0]][2])
            shares = (done.get(k, (*unchanged, no_trace)) for k, unchanged in enumerate(dealt))
            results = jax.tree.map(lambda *parts: np.stack(parts), *shares)
        else:
            results = mesh.gather(mesh.run(_compiled(True), (self._program,), (self._problems, *dealt), common))
        return jax.tree.map(lambda shares: np.concatenate(shares)[: self._chains], results)
