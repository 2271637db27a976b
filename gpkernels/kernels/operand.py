"""A tile of genotypes as one side of a product, in the form that suits the device.

A CPU multiplies decoded float32 values. A GPU's tensor cores would round those to TF32, so there hard calls
become int8 indicators and the other side is cut into int8 limbs. Those products are exact, and are combined
in float64, so the result is at least as accurate as the CPU's.
"""

from functools import cached_property
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .decode import decode, is_packed
from .instructions import on_cpu
from .precision import matmul


class Decoded:
    def __init__(self, calls: jax.Array, table: jax.Array) -> None:
        self._values = decode(calls, table)

    def t_dot(self, u: jax.Array) -> jax.Array:
        """X'U (SNPs, k) for U (samples, k). U may stop short of the last samples."""
        return matmul(self._values[:, : len(u)], u)

    def squares_t_dot(self, u: jax.Array) -> jax.Array:
        return matmul(self._values**2, u)

    def dot(self, v: jax.Array) -> jax.Array:
        """(XV)' (k, samples) for V (SNPs, k)."""
        return matmul(v.T, self._values)


def to_limbs(xp: ModuleType, values: Any, count: int) -> tuple[list, Any]:
    """int8 digits in base 256, lowest first, and each column's unit: 2^(2 - 8 count) of its largest entry."""
    unit = xp.maximum(xp.abs(values).max(axis=0), 1e-200) / 2 ** (8 * count - 2)
    # With 128 added to each of the lower bytes, they are digits from -128 to 127 plus 128.
    shifted = xp.round(values / unit).astype(np.int32) + 0x808080 // 256 ** (4 - count)
    limbs = [(shifted >> 8 * k & 255) - 128 for k in range(count - 1)] + [shifted >> 8 * (count - 1)]
    return [limb.astype(np.int8) for limb in limbs], unit


class Indicators:
    """Each value is its table's first entry, plus a step if the call is of one of the three other kinds."""

    _PLANES: tuple = ((0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))
    _LIMBS = 4

    def __init__(self, calls: jax.Array, table: jax.Array) -> None:
        self._calls, self._table = calls, table.astype(jnp.float64)

    @staticmethod
    def _steps(table: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The value (SNPs, 1) where every plane is zero, and what each plane (planes, SNPs, 1) adds."""
        return table[:, :1], (table[:, 1:] - table[:, :1]).T[:, :, None]

    @cached_property
    def _planes(self) -> jax.Array:
        tables = (jnp.broadcast_to(jnp.int8(plane), self._table.shape) for plane in self._PLANES)
        return jnp.vstack([decode(self._calls, table) for table in tables])

    def _multiply(self, planes: jax.Array, values: jax.Array) -> jax.Array:
        limbs, unit = to_limbs(jnp, values.astype(jnp.float64), self._LIMBS)
        parts = jnp.split(matmul(planes, jnp.hstack(limbs)), self._LIMBS, axis=1)
        return unit * sum(part.astype(jnp.float64) * 256.0**k for k, part in enumerate(parts))

    def t_dot(self, u: jax.Array) -> jax.Array:
        base, steps = self._steps(self._table)
        sums = self._multiply(self._planes[:, : len(u)], u).reshape(*steps.shape[:2], -1)
        return (base * u.sum(axis=0, dtype=jnp.float64) + jnp.sum(steps * sums, axis=0)).astype(u.dtype)

    def squares_t_dot(self, u: jax.Array) -> jax.Array:
        return Indicators(self._calls, self._table**2).t_dot(u)

    def dot(self, v: jax.Array) -> jax.Array:
        base, steps = self._steps(self._table)
        total = self._multiply(self._planes.T, (steps * v).reshape(-1, v.shape[1])) + jnp.sum(base * v, axis=0)
        return total.T.astype(v.dtype)


class Lines(Indicators):
    """Half the work, for tables that are a line in the count and products that need only float32's precision."""

    _PLANES = (-1, 0, 1, 0), (0, 0, 0, 1)
    _LIMBS = 3

    @staticmethod
    def _steps(table: jax.Array) -> tuple[jax.Array, jax.Array]:
        none, one, two, missing = table.T[:, :, None]
        return one, jnp.stack([(two - none) / 2, missing - one])


def operand(calls: jax.Array, table: jax.Array, linear: bool = False) -> Decoded | Indicators:
    if on_cpu() or not is_packed(calls):
        return Decoded(calls, table)
    return (Lines if linear else Indicators)(calls, table)
