"""The three genotype products, for one tile. X is samples by SNPs, decoded through `table`."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from .compiling import jit
from .decode import SAMPLES_PER_WORD, decode, decode_by_sample, is_packed, missing_calls
from .operand import operand
from .precision import cpu_barrier, matmul, matmul_rows
from .tiling import apart


def xt_u(calls: jax.Array, table: jax.Array, u: jax.Array) -> jax.Array:
    """X'U (SNPs, k) for U (padded samples, k)."""
    return operand(calls, table).t_dot(u)


def add_x_v(total: jax.Array, calls: jax.Array, table: jax.Array, v: jax.Array) -> jax.Array:
    """Add (XV)' (k, padded samples) for V (SNPs, k)."""
    return total + operand(calls, table).dot(v)


def _width(calls: jax.Array, samples: int) -> int:
    return samples // SAMPLES_PER_WORD if is_packed(calls) else samples


def _strips(calls: jax.Array, samples: int) -> jax.Array:
    """(strips, SNPs, ...) with this many samples in each, padded with missing calls."""
    width, filler = _width(calls, samples), missing_calls(1, 1, is_packed(calls))[0, 0]
    padded = jnp.pad(calls, ((0, 0), (0, -calls.shape[1] % width)), constant_values=filler)
    return cpu_barrier(padded.reshape(len(calls), -1, width).swapaxes(0, 1))


def add_x_xt_u(total: jax.Array, calls: jax.Array, table: jax.Array, u: jax.Array, used: Any = True) -> jax.Array:
    """Add (X X'U)' (strips, k, width) for U (strips, width, k), decoding a strip of samples at a time."""
    if len(u) == 1:
        x = operand(calls, table, linear=True)
        return total + x.dot(x.t_dot(u[0]) * used)
    strips, v = _strips(calls, u.shape[1]), jnp.zeros((len(calls), u.shape[2]), u.dtype)

    def collect(k: jax.Array, v: jax.Array) -> jax.Array:
        return v + apart(k >= 0, xt_u, v, strips[k], table, u[k])

    def spread(k: jax.Array, total: jax.Array) -> jax.Array:
        part = apart(k >= 0, add_x_v, total[k], total[k], strips[k], table, v)
        return lax.dynamic_update_index_in_dim(total, part, k, 0)

    v = lax.fori_loop(0, len(u), collect, v) * used
    return lax.fori_loop(0, len(u), spread, total)


def add_x_xt_u_apart(
    total: jax.Array, calls: jax.Array, table: jax.Array, groups: jax.Array, u: jax.Array, left_out: jax.Array
) -> jax.Array:
    """`add_x_xt_u`, where each column leaves out a group of SNPs."""
    return add_x_xt_u(total, calls, table, u, groups[:, None] != left_out)


@partial(jax.jit, static_argnums=(0, 1))
def decode_strip(snps: int, side: int, calls: jax.Array, table: jax.Array, corner: tuple) -> jax.Array:
    """Values (side, snps) from a chunk. The `corner` is the first SNP and the number of the strip of samples."""
    width, filler = _width(calls, side), missing_calls(1, 1, is_packed(calls))[0, 0]
    first = corner[0]
    tile = lax.dynamic_slice_in_dim(calls, first, snps)
    tile = jnp.pad(tile, ((0, 0), (0, -calls.shape[1] % width)), constant_values=filler)
    strip = lax.dynamic_slice_in_dim(tile, corner[1] * width, width, axis=1)
    return decode_by_sample(*cpu_barrier((strip, lax.dynamic_slice_in_dim(table, first, snps))))


@partial(jit, static_argnums=0, donate_argnums=1)
def add_block(
    tile: int, total: jax.Array, rows: jax.Array, columns: jax.Array, scales: jax.Array, common: tuple
) -> jax.Array:
    """Add the products between two strips, a tile at a time, times the scale of the SNP whose number is in `common`."""

    def add(number: jax.Array | int, total: jax.Array) -> jax.Array:
        parts = (lax.dynamic_slice_in_dim(values, number * tile, tile, axis=1) for values in (rows, columns))
        return total + scales[common[0]] * matmul_rows(*parts)

    return add(0, total) if rows.shape[1] == tile else lax.fori_loop(0, rows.shape[1] // tile, add, total)


def add_x_xt_rows(total: jax.Array, calls: jax.Array, table: jax.Array, samples: jax.Array) -> jax.Array:
    """Add the rows of X X' that belong to a few `samples`."""
    values = decode(calls, table)
    return total + matmul(values[:, samples].T, values)


def add_squares(total: jax.Array, calls: jax.Array, table: jax.Array) -> jax.Array:
    """Add the diagonal of X X'."""
    return total + matmul(jnp.ones((1, len(calls)), table.dtype), decode(calls, table) ** 2)[0]


def add_table_sums(total: jax.Array, calls: jax.Array, tables: jax.Array) -> jax.Array:
    """Add each sample's sum over SNPs of its looked-up values, for `tables` (SNPs, k, 4)."""
    ones = jnp.ones((1, len(calls)), tables.dtype)
    return total + jnp.concatenate([matmul(ones, decode(calls, table)) for table in tables.swapaxes(0, 1)])
