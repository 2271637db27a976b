"""Weighted products of samples on a CPU, without a multiplication per genotype.

With t = x - 1, a call is -1, 0 or 1, and a missing call counts as 0 until `add_missing` corrects for it. Every kernel
takes strips, (SNPS, words) of packed calls for a few hundred samples, so none depends on the size of the cohort.
Consecutive SNPs share an integer weight, and the sums are exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .decode import LOW_BITS, SAMPLES_PER_WORD, by_sample, missing_bits, signed_calls, signed_values
from .instructions import ONE_THREAD, WIDE_VECTORS, counts_bits
from .tiling import add_up

SNPS = 15_360  # a multiple of every size of group
LARGEST_WEIGHT = 2**17  # so that a sum over SNPS fits in int32
LEAST_SIDE = 256  # samples in a strip
SEGMENT, SEGMENTS_AT_ONCE, STEPS_PER_PAGE = 16, 64, 32

_compiled = partial(jax.jit, compiler_options=ONE_THREAD | WIDE_VECTORS)
_barrier = lax.optimization_barrier


def _take(array: jax.Array, index: Any) -> jax.Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Weights(NamedTuple):
    of_groups: jax.Array  # (SNPS / group,) int32
    snps: jax.Array  # how many places are in use; the rest have no weight


class Strip(NamedTuple):
    signed: jax.Array  # (SNPS, words) as `signed_calls` gives them
    operand: jax.Array  # what the product needs besides


@dataclass(frozen=True)
class Counting:
    """Counts bits: where a is homozygous, its code and b's differ in 1 - t_a t_b of their two bits."""

    group: int  # SNPs that share a weight
    strips_at_once: ClassVar[int] = 1
    _SNPS_AT_ONCE: ClassVar[int] = 128

    @staticmethod
    def operand(signed: jax.Array, words: jax.Array) -> jax.Array:
        return words

    @staticmethod
    def blank_operand(side: int) -> Any:
        return np.zeros((SNPS // SAMPLES_PER_WORD, side), np.uint32)

    def products(self, rows: list[Strip], count: jax.Array, column: Strip, weights: Weights) -> list[jax.Array]:
        words, steps = self.group // SAMPLES_PER_WORD, SNPS // self._SNPS_AT_ONCE
        by_step = [a.reshape(steps, -1, *a.shape[1:]) for a in (rows[0].operand, column.operand, weights.of_groups)]

        def weighted(bits: list[jax.Array], weights: jax.Array) -> jax.Array:
            counts = list(map(lax.population_count, bits))
            return add_up([w * add_up(counts[k * words :][:words]).astype(np.int32) for k, w in enumerate(weights)])

        def add(step: jax.Array, totals: tuple) -> tuple:
            ours, theirs, weights = (_take(array, step) for array in by_step)
            ours, theirs, masks = _barrier((ours, theirs, 3 * (~(ours ^ (ours >> 1)) & LOW_BITS)))
            differing = [(a ^ b) & mask for a, mask, b in zip(ours[..., None], masks[..., None], theirs[:, None])]
            return totals[0] + weighted(list(masks & LOW_BITS), weights), totals[1] + weighted(differing, weights)

        side, used = column.operand.shape[1], (weights.snps + self._SNPS_AT_ONCE - 1) // self._SNPS_AT_ONCE
        zeros = jnp.zeros(side, np.int32), jnp.zeros((side, side), np.int32)
        homozygous, differing = lax.fori_loop(np.uint32(0), used, add, zeros)
        return [homozygous[:, None] - differing]


@dataclass(frozen=True)
class Lookup:
    """Adds rows of tables (the method of four Russians), for CPUs that can neither count bits nor multiply bytes.

    A sample's calls at five SNPs make one of 243 codes. Row c of a table holds the products of pattern c with other
    samples, and up to 127 SNPs can be summed in int8.
    """

    group: int
    strips_at_once: ClassVar[int] = 8  # which share the building of each table
    _TABLES: ClassVar[int] = 8  # of this many samples, stay in the second-level cache
    _SAMPLES: ClassVar[int] = 128

    @staticmethod
    def operand(signed: jax.Array, words: jax.Array) -> jax.Array:
        digits = _barrier(signed_values(signed)).reshape(SNPS // 5, 5, -1) + 1
        return add_up([digits[:, k].astype(np.uint8) * np.uint8(3**k) for k in range(5)])

    @staticmethod
    def blank_operand(side: int) -> Any:
        return np.zeros((SNPS // 5, side), np.uint8)

    def _tables(self, values: jax.Array) -> jax.Array:
        """(tables * 243, samples) from (tables, 5, samples), by outer sums."""
        t = [values[:, k, None] * (lax.iota(np.int8, 3) - 1)[:, None] for k in range(5)]
        low = t[1][:, :, None] + t[0][:, None]
        high = t[4][:, :, None, None] + t[3][:, None, :, None] + t[2][:, None, None]
        low, high = _barrier((low.reshape(self._TABLES, 1, 9, -1), high.reshape(self._TABLES, 27, 1, -1)))
        return (high + low).reshape(-1, self._SAMPLES)

    def products(self, rows: list[Strip], count: jax.Array, column: Strip, weights: Weights) -> list[jax.Array]:
        side, groups = column.operand.shape[1], SNPS // self.group
        codes = jnp.stack([row.operand.reshape(groups, -1, self._TABLES, side) for row in rows], axis=2)
        values = _barrier(signed_values(column.signed)).reshape(groups, -1, self._TABLES, 5, side)
        shape, used = (len(rows), side, self._SAMPLES), (weights.snps + self.group - 1) // self.group

        def each_strip(change: Any, sums: jax.Array) -> jax.Array:
            return lax.fori_loop(
                np.uint32(0),
                count,
                lambda r, sums: lax.dynamic_update_index_in_dim(sums, change(r, sums[r]), r, 0),
                sums,
            )

        def look_up(sums: jax.Array, step: tuple) -> tuple[jax.Array, None]:
            codes, tables = step[0], self._tables(step[1])

            def add(r: jax.Array, old: jax.Array) -> jax.Array:
                own = _barrier(codes[r].astype(np.int32) + 243 * lax.iota(np.int32, self._TABLES)[:, None])
                return old + add_up([_take(tables, index) for index in own])

            return each_strip(add, sums), None

        def add_group(by_group: tuple, number: jax.Array, total: jax.Array) -> jax.Array:
            codes, values, weight = (_take(array, number) for array in by_group)
            sums = lax.scan(look_up, jnp.zeros(shape, np.int8), (codes, values))[0]
            return each_strip(lambda r, old: old + weight * sums[r].astype(np.int32), total)

        def band(start: jax.Array) -> jax.Array:
            own = lax.dynamic_slice_in_dim(values, start, self._SAMPLES, axis=4)
            add = partial(add_group, (codes, own, weights.of_groups))
            return lax.fori_loop(np.uint32(0), used, add, jnp.zeros(shape, np.int32))

        bands = lax.map(band, jnp.arange(0, side, self._SAMPLES, dtype=np.uint32))
        return list(bands.transpose(1, 2, 0, 3).reshape(len(rows), side, side))


Product = Counting | Lookup


@partial(_compiled, static_argnums=0)
def prepare(kind: type[Product], calls: jax.Array) -> tuple[Strip, jax.Array]:
    """The strip, and words (samples, SNPS / 16) with a bit for each missing call."""
    signed, words = signed_calls(calls), _barrier(by_sample(calls))
    return Strip(signed, kind.operand(signed, words)), missing_bits(words).T


@partial(_compiled, static_argnums=0)
def products(product: Product, rows: list[Strip], count: jax.Array, column: Strip, weights: Weights) -> list:
    """The sum of weight * t_i * t_k, for i in each of the first `count` strips of `rows` and k in `column`."""
    return product.products(rows, count, column, weights)


class Page(NamedTuple):
    """Missing calls, in segments that each belong to one sample. Unused places have a factor of zero."""

    steps: jax.Array  # how many are in use
    samples: jax.Array  # (STEPS_PER_PAGE, SEGMENTS_AT_ONCE)
    snps: jax.Array  # (STEPS_PER_PAGE, SEGMENT, SEGMENTS_AT_ONCE)
    factors: jax.Array  # likewise
    fills: jax.Array  # likewise


@jax.jit
def _missing_term(words: jax.Array, factors: jax.Array, fills: jax.Array) -> jax.Array:
    t = (words[:, None] << 30 - 2 * lax.iota(np.int32, SAMPLES_PER_WORD)[:, None]) >> 30
    return jnp.where(t == -2, fills[:, None, None], t.astype(np.float32)) * factors[:, None, None]


@partial(_compiled, donate_argnums=0)
def add_missing(total: jax.Array, page: Page, signed: jax.Array) -> jax.Array:
    """To each sample's row, add factor * t at the SNPs where it has no call. A missing t is the SNP's fill.

    `total` is (samples, 16, words), so that the loop runs along words.
    """

    def add(step: jax.Array, total: jax.Array) -> jax.Array:
        samples, snps, factors, fills = (_take(array, step) for array in page[1:])
        terms = map(_missing_term, *map(jnp.unstack, _barrier((_take(signed, snps), factors, fills))))
        sums = _barrier(add_up(list(terms)))
        return total.at[samples].add(sums, mode="promise_in_bounds", wrap_negative_indices=False)

    return lax.fori_loop(np.uint32(0), page.steps, add, total)


def zero_planes(side: int) -> jax.Array:
    """A `total` for `add_missing`."""
    return jax.device_put(np.zeros((side, SAMPLES_PER_WORD, side // SAMPLES_PER_WORD), np.float32))


def costs() -> dict[Product, float]:
    """This CPU's products, quickest first, with their time over float32's. Small groups match their weights better."""
    return {Counting(32): 0.11, Counting(16): 0.13} if counts_bits() else {Lookup(120): 0.25, Lookup(80): 0.3}


def idle_calls(product: Product, side: int) -> list[Callable[[], object]]:
    """A call of each program that does no work, so that they can be compiled early and side by side."""
    calls, none = np.zeros((SNPS, side // SAMPLES_PER_WORD), np.uint32), np.uint32(0)
    shape = STEPS_PER_PAGE, SEGMENT, SEGMENTS_AT_ONCE
    page, strip, weights = jax.device_put(
        (
            Page._make([none, np.zeros(shape[::2], np.int32), np.zeros(shape, np.int32), *np.zeros((2, *shape), "f")]),
            Strip._make([calls.view(np.int32), product.blank_operand(side)]),
            Weights._make([np.zeros(SNPS // product.group, np.int32), none]),
        )
    )
    return [
        partial(prepare, type(product), calls),
        partial(add_missing, zero_planes(side), page, strip.signed),
        partial(products, product, [strip] * product.strips_at_once, none, strip, weights),
    ]
