"""Joint genotype counts of nearby SNPs, by counting bits, and the measures of LD built on them.

A table (3, 3, pairs) counts the samples with 0, 1 or 2 copies of A1 at the first SNP and at the second.
Pairs lie along the last axis throughout, so that every operation is elementwise on long vectors.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .algebra import Array, algebra
from .compiling import jit
from .decode import LOW_BITS, genotype_bits
from .precision import cpu_barrier, float64
from .tiling import apart

_WORDS_PER_STEP = 6  # with more, the operands no longer stay in registers


def _bit_planes(calls: jax.Array) -> jax.Array:
    """(steps, words, 3, SNPs): one bit per sample for each number of copies, 32 samples to a word."""
    steps = -(-calls.shape[1] // (2 * _WORDS_PER_STEP))
    words = jnp.pad(calls, ((0, 0), (0, -calls.shape[1] % (2 * steps))), constant_values=LOW_BITS)
    first, second = cpu_barrier(words.T).reshape(2, steps, -1, len(calls))
    low = (first & LOW_BITS) | ((second & LOW_BITS) << 1)
    high = ((first >> 1) & LOW_BITS) | (second & ~LOW_BITS)
    return jnp.stack([low & high, high & ~low, ~(low | high)], axis=2)


def _add_counts(table: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    # Written out word by word: XLA vectorises a chain of additions on a CPU, but not a reduction.
    for word in range(len(left)):
        table += lax.population_count(left[word, :, None] & right[word, None])
    return table


@float64
@partial(jit, static_argnames="judge")
def scan_band(judge: Callable[..., Any], left: jax.Array, right: jax.Array, lags: jax.Array, *settings: Any) -> Any:
    """`judge(table, *settings)` for SNP i of `left` with SNP i + lag of `right`, stacked over lags.

    Both are packed calls. The result has room for as many lags as `right` allows; the first `lags` are filled.
    """
    rows, room = len(left), len(right) - len(left) + 1
    ours, theirs = _bit_planes(left), _bit_planes(right)
    empty = jnp.zeros((3, 3, rows), jnp.uint32)
    blank = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(judge, empty, *settings))

    def fill(lag: jax.Array, results: Any) -> Any:
        def add(step: jax.Array, table: jax.Array) -> jax.Array:
            shifted = lax.dynamic_slice_in_dim(theirs[step], lag, rows, axis=2)
            return apart(lag < lags, _add_counts, table, table, ours[step], shifted)

        verdict = apart(lag < lags, judge, blank, lax.fori_loop(0, len(ours), add, empty), *settings)
        return jax.tree.map(lambda whole, part: lax.dynamic_update_index_in_dim(whole, part, lag, 0), results, verdict)

    return lax.fori_loop(0, lags, fill, jax.tree.map(lambda part: jnp.zeros((room, *part.shape), part.dtype), blank))


def r2_exceeds(table: Array, threshold: Array | float) -> Array:
    """Whether the squared correlation of allele counts, over samples called at both SNPs, is above `threshold`."""
    table = table.astype(np.float64)
    x, y = table[:, 0] + table[:, 1] + table[:, 2], table[0] + table[1] + table[2]
    n, sum_x, sum_y = x[0] + x[1] + x[2], x[2] - x[0], y[2] - y[0]
    covariance = n * (table[0, 0] + table[2, 2] - table[0, 2] - table[2, 0]) - sum_x * sum_y
    variances = (n * (x[0] + x[2]) - sum_x**2) * (n * (y[0] + y[2]) - sum_y**2)
    # The margin keeps an exact tie from being decided by rounding.
    return covariance**2 > threshold * (1 + 1e-13) * variances


@algebra
def pairs_exceed(xp: ModuleType, first: Array, second: Array, threshold: float) -> Array:
    """`r2_exceeds` for pairs of rows of packed calls."""
    ours, theirs = (xp.stack(genotype_bits(calls)) for calls in (first, second))
    return r2_exceeds(xp.bitwise_count(ours[:, None] & theirs).sum(axis=-1, dtype=np.uint32), threshold)
