"""Per-tile sums for single-SNP tests.

Each test needs a score x'Py and its variance x'Px, where P = A - BB' is a precision matrix A with the fixed
effects projected out. The kernels differ only in how they find x'Ax. `columns` (padded samples, k) holds every
task's Py and then every B, and `owner` (columns of all B, number of B) marks which B each column belongs to.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .decode import CallSums, decode
from .operand import Decoded, Indicators, operand
from .precision import cpu_barrier, matmul
from .tiling import add_up

BYTE_SCALE = 127


class ScoreSums(NamedTuple):
    score: jax.Array  # (SNPs, tasks) x'Py
    explained: jax.Array  # (SNPs, number of B) |B'x|^2
    total: jax.Array  # (SNPs, number of B) x'Ax


def _sums(x: Decoded | Indicators, columns: jax.Array, owner: jax.Array, total: jax.Array) -> ScoreSums:
    return _split(x.t_dot(columns), owner, total)


def _split(products: jax.Array, owner: jax.Array, total: jax.Array) -> ScoreSums:
    return ScoreSums(products[:, : -len(owner)], matmul(products[:, -len(owner) :] ** 2, owner), total)


def plain_sums(calls: jax.Array, table: jax.Array, total: jax.Array, columns: jax.Array, owner: jax.Array) -> ScoreSums:
    """A = I, so that x'Ax is known beforehand."""
    return _sums(operand(calls, table, linear=True), columns, owner, total)


def weighted_sums(
    calls: jax.Array, table: jax.Array, columns: jax.Array, owner: jax.Array, weights: jax.Array
) -> ScoreSums:
    """Each A is the diagonal matrix of a column of `weights`, which is zero outside its training set."""
    x = operand(calls, table, linear=True)
    return _sums(x, columns, owner, x.squares_t_dot(weights))


def refilled_sums(
    calls: jax.Array,
    table: jax.Array,
    fills: jax.Array,
    columns: jax.Array,
    owner: jax.Array,
    weights: jax.Array,
    sets: jax.Array,
) -> ScoreSums:
    """`weighted_sums` where a missing call has a value in `fills` for each training set. `sets` are the columns'."""
    x = operand(calls, table, linear=True)
    missing = operand(calls, jnp.broadcast_to(jnp.float32([0, 0, 0, 1]), table.shape), linear=True)
    of_columns, of_weights = jnp.split(missing.t_dot(jnp.hstack([columns, weights])), [len(sets)], axis=1)
    return _split(
        x.t_dot(columns) + fills[:, sets] * of_columns, owner, x.squares_t_dot(weights) + fills**2 * of_weights
    )


def triangular_sums(
    calls: jax.Array, table: jax.Array, columns: jax.Array, owner: jax.Array, strips: list[jax.Array]
) -> ScoreSums:
    """A = TT' for an upper triangle T, given as strips of columns that stop at the diagonal."""
    x = operand(calls, table, linear=True)
    parts = [jnp.sum(x.t_dot(strip) ** 2, axis=1, keepdims=True) for strip in strips]
    return _sums(x, columns, owner, sum(parts[1:], parts[0]))


class ByteStrip(NamedTuple):
    """Columns of a triangle, without its diagonal, as `unit` times two int8 limbs."""

    limbs: jax.Array  # (rows down to the diagonal, 2 * columns), low limbs first
    unit: jax.Array  # (columns,)
    diagonal: jax.Array  # (columns,)
    sums: jax.Array  # (columns,) of what the limbs and the diagonal stand for


def byte_triangular_sums(
    calls: jax.Array, table: jax.Array, codes: jax.Array, columns: jax.Array, owner: jax.Array, strips: list[ByteStrip]
) -> ScoreSums:
    """`triangular_sums` by int8 products. `codes` is the centred `table` plus a shift, times BYTE_SCALE, rounded."""
    x, shift = cpu_barrier(decode(calls, codes)), -table[:, 1:2]
    squares = []
    for limbs, unit, diagonal, sums in strips:
        low, high = jnp.split(matmul(x[:, : len(limbs)], limbs).astype(np.float32), 2, axis=1)
        own = x[:, len(limbs) - len(unit) : len(limbs)].astype(np.float32)
        squares.append((((low + 256 * high) * unit + own * diagonal) * np.float32(1 / BYTE_SCALE) - shift * sums) ** 2)
    total = matmul(add_up(squares), jnp.ones((len(strips[0].unit), 1), np.float32))
    return _sums(operand(calls, table, linear=True), columns, owner, total)


def rotated_sums(
    calls: jax.Array, table: jax.Array, columns: jax.Array, owner: jax.Array, rotation: jax.Array, scales: jax.Array
) -> ScoreSums:
    """Each A is U diag(s) U', for one `rotation` U and a column s of `scales`."""
    x = operand(calls, table, linear=True)
    return _sums(x, columns, owner, matmul(x.t_dot(rotation) ** 2, scales))


def counts_and_called(calls: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A1 counts with 0 for a missing call, and the indicator of a call."""
    counts, called = (
        decode(calls, jnp.broadcast_to(jnp.float32(row), (len(calls), 4))) for row in ([0, 1, 2, 0], [1, 1, 1, 0])
    )
    return counts, called


def masked_call_sums(calls: jax.Array, masks: jax.Array) -> CallSums:
    """Sums (SNPs, masks) over the samples of each mask, exact for hard calls."""
    x, called = counts_and_called(calls)
    return CallSums(matmul(called, masks), matmul(x, masks), matmul(x * x, masks))


def pair_sums(left: jax.Array, right: jax.Array, calls: jax.Array, table: jax.Array, weights: jax.Array) -> jax.Array:
    """x_left' diag(w) x_right (pairs, k) for pairs of rows of `calls` and each column w of `weights`."""
    first, second = cpu_barrier([(calls[side], table[side]) for side in (left, right)])
    return matmul(decode(*first) * decode(*second), weights)
