"""Products of a tile of hard calls with a single vector, on a CPU.

With one vector, writing out the decoded tile costs more than the product. Here each call is instead masked
out of its word, converted and multiplied in one loop. Vectors over samples are held as planes (16, words),
so that the loops run along words.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .decode import MISSING, SAMPLES_PER_WORD, counts_of_a2
from .instructions import vector_words
from .precision import matmul
from .tiling import add_up

_LANES = vector_words()  # words in a register; what is left over of a row would run one word at a time
_ROWS_AT_ONCE = 8  # more spill out of the registers
_barrier = lax.optimization_barrier


def _fill_lanes(by_word: jax.Array) -> jax.Array:
    return jnp.pad(by_word, [(0, 0)] * (by_word.ndim - 1) + [(0, -by_word.shape[-1] % _LANES)])


@dataclass(frozen=True)
class Fused:
    complete: bool  # no sample that takes part has a missing call, which nearly halves the work

    def store(self, calls: jax.Array, table: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Words and lines: a value is intercept + slope * (copies of A2), and a missing call has `fill` copies.

        So the table's values for 0, 1 and 2 copies must be equally spaced.
        """
        intercept, slope = table[..., 2], (table[..., 0] - table[..., 2]) / 2
        fill = (table[..., MISSING] - intercept) / jnp.where(slope == 0, 1, slope)
        return _fill_lanes(counts_of_a2(calls)), jnp.stack([intercept, slope, fill], axis=-2)

    def arrange(self, row: jax.Array) -> jax.Array:
        return _fill_lanes(row.reshape(-1, SAMPLES_PER_WORD).T)

    def restore(self, planes: jax.Array, samples: int) -> jax.Array:
        return planes.T.reshape(1, -1)[:, :samples]

    def open(self, words: jax.Array, lines: jax.Array) -> tuple[jax.Array, jax.Array]:
        return words, lines

    def _copies(self, words: jax.Array, shift: Any, fill: jax.Array) -> jax.Array:
        """In multiples of `_units`."""
        if self.complete:
            top = (shift // 30).astype(np.uint32)  # the top call alone is shifted, to keep it out of the sign bit
            return ((words >> top) & (np.uint32(3) << (shift - top))).astype(np.int32).astype(fill.dtype)
        copies = ((words >> shift) & 3).astype(np.int32)
        return jnp.where(copies == MISSING, fill, copies.astype(fill.dtype))

    @property
    def _units(self) -> np.ndarray:
        places = np.minimum(2 * np.arange(SAMPLES_PER_WORD), 29) * self.complete
        return (0.5**places)[:, None].astype(np.float32)

    def t_dot(self, tile: tuple[jax.Array, jax.Array], planes: jax.Array) -> jax.Array:
        words, (intercept, slope, fill) = tile
        words, scaled, fill = _barrier((words, planes * self._units, fill[:, None]))
        by_word = add_up([self._copies(words, np.uint32(2 * k), fill) * plane for k, plane in enumerate(scaled)])
        ones = jnp.ones(words.shape[1], planes.dtype)
        return (intercept * matmul(planes, ones).sum() + slope * matmul(by_word, ones))[None]

    def _combine(self, words: jax.Array, lines: jax.Array, v: jax.Array) -> jax.Array:
        intercept, slope, fill = lines
        words, factor, fill = (
            a.reshape(-1, _ROWS_AT_ONCE, 1, a.shape[1]) for a in _barrier((words, (slope * v)[:, None], fill[:, None]))
        )
        shifts = 2 * lax.iota(np.uint32, SAMPLES_PER_WORD)[:, None]
        terms = [self._copies(words[:, k], shifts, fill[:, k]) * factor[:, k] for k in range(_ROWS_AT_ONCE)]
        return add_up(list(_barrier(add_up(terms)))) * self._units + jnp.sum(intercept * v)

    def dot(self, tile: tuple[jax.Array, jax.Array], row: jax.Array) -> jax.Array:
        """If few of the row's entries are not zero, only their SNPs are read."""
        (words, lines), v = tile, row[0]
        few = max(len(v) // 8, _ROWS_AT_ONCE)

        def sparse() -> jax.Array:
            chosen = lax.top_k(jnp.abs(v), few)[1]
            return self._combine(words[chosen], lines[:, chosen], v[chosen])

        return lax.cond(jnp.sum(v != 0, dtype=np.int32) <= few, sparse, lambda: self._combine(words, lines, v))
