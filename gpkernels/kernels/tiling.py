"""Loops that run a per-tile kernel over a chunk of SNPs in one compiled call.

On a CPU, tiles are small enough to be decoded within the cache, and their number is a run-time value, so that the
short last chunk and any subset of SNPs reuse the same program. A GPU would stop for the host at every turn of such a
loop, and at every branch, so there all loops have a fixed length.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .compiling import jit
from .instructions import on_cpu

Kernel = Callable[..., Any]


def _tile(arrays: tuple, index: jax.Array | int, rows: int) -> tuple:
    return jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, index * rows, rows), arrays)


def add_up(terms: list[jax.Array]) -> jax.Array:
    """Unrolled, since XLA vectorises this and not a fused reduction; in pairs, so that the additions overlap."""
    return terms[0] if len(terms) == 1 else add_up(terms[::2]) + add_up(terms[1::2])


def repeat_while[T](unfinished: Callable[[T], jax.Array], improve: Callable[[T], T], start: T, most: int) -> T:
    """A loop within a tile, which must end after `most` turns at the latest."""
    if on_cpu():
        return lax.while_loop(unfinished, improve, start)
    return lax.fori_loop(
        0, most, lambda _, old: jax.tree.map(partial(jnp.where, unfinished(old)), improve(old), old), start
    )


def _count(tiles: jax.Array, rows: int, per_snp: tuple) -> jax.Array | int:
    return tiles if on_cpu() else len(per_snp[0]) // rows


def apart(always: jax.Array, kernel: Kernel, unchanged: Any, *arguments: Any) -> Any:
    """`kernel(*arguments)`, compiled apart from the surrounding loop. `always` is true but only at run time.

    Left in the loop body, decoding is fused with the slicing and loses its constants to the loop state.
    XLA then no longer vectorises it on a CPU, and it runs six times slower.
    """
    return lax.cond(always, lambda: kernel(*arguments), lambda: unchanged) if on_cpu() else kernel(*arguments)


@partial(jit, static_argnames=("kernel", "rows"))
def map_tiles(kernel: Kernel, rows: int, tiles: jax.Array, per_snp: tuple, shared: tuple) -> Any:
    """Stack `kernel(*per_snp, *shared)` over tiles; its results have one row per SNP."""
    kernel = jax.jit(kernel, inline=True)  # traced once, for both the shapes and the loop
    shapes = jax.eval_shape(lambda: kernel(*_tile(per_snp, 0, rows), *shared))
    empty = jax.tree.map(lambda s: jnp.zeros((len(per_snp[0]), *s.shape[1:]), s.dtype), shapes)

    def fill(index: jax.Array, results: Any) -> Any:
        place = partial(lax.dynamic_update_slice_in_dim, start_index=index * rows, axis=0)
        blank = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
        part = apart(index < tiles, kernel, blank, *_tile(per_snp, index, rows), *shared)
        return jax.tree.map(place, results, part)

    return lax.fori_loop(0, _count(tiles, rows, per_snp), fill, empty)


@partial(jit, static_argnames=("kernel", "rows"), donate_argnames="total")
def sum_tiles(kernel: Kernel, rows: int, tiles: jax.Array, total: Any, per_snp: tuple, shared: tuple) -> Any:
    """Add up tiles with `total = kernel(total, *per_snp, *shared)`."""

    def add(index: jax.Array, total: Any) -> Any:
        return apart(index < tiles, kernel, total, total, *_tile(per_snp, index, rows), *shared)

    return lax.fori_loop(0, _count(tiles, rows, per_snp), add, total)
