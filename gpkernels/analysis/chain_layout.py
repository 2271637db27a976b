"""Spreading Bayes C chains over cores or devices."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from ..data.genotypes import Genotypes
from ..kernels import bayesc, mesh, sweep
from ..kernels.compiling import jit
from ..kernels.fused import Fused
from ..kernels.instructions import ONE_THREAD, WIDE_VECTORS, on_one_cpu
from ..kernels.precision import float64
from ..runtime import cores, in_threads

LONGEST_STRIDE = 50  # iterations between exact recomputations of the residual
_CHAINS_WORTH_DECODING = 4  # per core
_CALLS_WORTH_THREADS = 2_000_000  # per tile


def choose_products(geno: Genotypes, chains: int) -> sweep.Products:
    if on_one_cpu() and geno.hard_calls and chains < _CHAINS_WORTH_DECODING * cores():
        return Fused(complete=bool(np.all(geno.sums[0] == geno.n_samples)))
    return sweep.Unpacking()


def _run_stride(program: bayesc.Program, problem: bayesc.Problem, stride: Any, place: Any, count: jax.Array) -> Any:
    start = bayesc.refreshed(program, stride, place)
    return jax.lax.fori_loop(0, count, lambda i, old: bayesc.iterate(program, problem, old, place, i), start)


@cache
def _compiled_stride(threaded: bool) -> Callable[..., bayesc.Stride]:
    return jax.jit(_run_stride, static_argnums=0, compiler_options=WIDE_VECTORS | ({} if threaded else ONE_THREAD))


_refreshed = jit(bayesc.refreshed, static_argnums=0)


@partial(jit, static_argnums=0)
def _iterate(program: bayesc.Program, problem: bayesc.Problem, stride: bayesc.Stride, common: tuple) -> bayesc.Stride:
    return bayesc.iterate(program, problem, stride, *common)


class Layout:
    """Chains in equal shares, which each make one pass over the genotypes. Spare places rerun the first chains.

    Their state stays on the devices from `load` to `collect`.
    """

    def __init__(
        self, program: bayesc.Program, problem: bayesc.Problem, tiles: sweep.Tiles, window: np.ndarray | None
    ) -> None:
        self._program, self._chains = program, len(problem.y)
        self._common = mesh.copy_to_all((tiles, window))
        count = min(cores(), self._chains) if on_one_cpu() else jax.device_count()
        count = self._chains if isinstance(program.products, Fused) else count
        self._shares = np.resize(np.arange(self._chains), (count, -(-self._chains // count)))
        self._threaded = count < cores() and tiles.diagonal.shape[1] * len(tiles.weights) > _CALLS_WORTH_THREADS
        self._problems = self._deal(problem)
        self._traced = len(bayesc.TRACED) + problem.probes.shape[1]

    @float64
    def _deal(self, by_chain: Any) -> Any:
        def share(k: int) -> Any:
            return jax.tree.map(lambda array: array[self._shares[k]], by_chain)

        return jax.device_put([share(k) for k in range(len(self._shares))]) if on_one_cpu() else mesh.deal(share)

    def _gather(self, part: Callable[[bayesc.Stride], Any]) -> Any:
        if on_one_cpu():
            shares = jax.tree.map(lambda *parts: np.stack(parts), *map(part, self._strides))
        else:
            shares = mesh.gather(part(self._strides))
        return jax.tree.map(lambda array: np.concatenate(array)[: self._chains], shares)

    def load(self, state: Sequence, sums: Sequence) -> None:
        trace = np.zeros((self._chains, LONGEST_STRIDE, self._traced))
        self._strides = self._deal(bayesc.Stride._make([bayesc.State(*state), bayesc.Sums(*sums), trace]))

    def collect(self) -> tuple[bayesc.State, bayesc.Sums]:
        return self._gather(lambda stride: stride[:2])

    def advance(self, start: int, count: int, adapt: bool, wanted: np.ndarray) -> np.ndarray:
        """The trace (count, chains, quantities). Chains that are not `wanted` may stand still."""
        place = bayesc.Place._make([*self._common, *mesh.copy_to_all((np.int64(start), np.float64(adapt)))])

        @float64
        def run_share(k: int) -> None:
            arguments = self._program, self._problems[k], self._strides[k], place, np.int64(count)
            self._strides[k] = jax.block_until_ready(_compiled_stride(self._threaded)(*arguments))

        if on_one_cpu():
            busy = np.flatnonzero(wanted[self._shares].any(axis=1))
            list(in_threads(run_share, zip(busy), most=len(busy)))
        else:
            # The host queues the iterations, since a loop of unknown length would make a GPU wait for it anyway.
            self._strides = mesh.run(_refreshed, (self._program,), (self._strides,), place)
            for i in np.arange(count):
                self._strides = mesh.run(_iterate, (self._program,), (self._problems, self._strides), (place, i))
        return self._gather(lambda stride: stride.trace).swapaxes(0, 1)[:count]
