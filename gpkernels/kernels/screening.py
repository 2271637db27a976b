"""Which nearby SNPs are correlated above a threshold, from a single count of bits for each pair.

With x the count of the minor allele, and 0 for a missing call, the sum of x y over all samples equals that over the
samples called at both SNPs. The other sums in r2 are each SNP's own, less a few samples. That bounds r2 closely enough
to settle nearly every pair.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .compiling import jit
from .decode import LOW_BITS, missing_bits
from .instructions import ONE_THREAD, WIDE_VECTORS, on_cpu
from .precision import cpu_barrier
from .tiling import add_up

BLOCK, SPAN = 16, 64  # each block of SNPs meets a span of those that follow
LAGS = SPAN - BLOCK + 1  # that all SNPs of a block then reach
UNLINKED, LINKED, UNSURE = range(3)
_WORDS_AT_ONCE = 8
_MARGIN = 1e-6  # of the terms that float32 subtracts


class Snps(NamedTuple):
    """Calls, and sums of x over the called samples in float32."""

    calls: jax.Array
    flipped: jax.Array  # whether A2 is the minor allele
    missing: jax.Array
    total: jax.Array
    spread: jax.Array  # the sum of squares about the mean
    heterozygous: jax.Array


def _minor_words(snps: Snps) -> jax.Array:
    """(steps, words, SNPs) that count the minor allele, with missing calls as the common homozygote."""
    calls = jnp.pad(snps.calls, ((0, 0), (0, -snps.calls.shape[1] % _WORDS_AT_ONCE)), constant_values=LOW_BITS)
    homozygous = 3 * (~(calls ^ (calls >> 1)) & LOW_BITS)
    words = (calls ^ jnp.where(snps.flipped[:, None], homozygous, 0)) | 3 * missing_bits(calls)
    return cpu_barrier(cpu_barrier(words).T.reshape(-1, _WORDS_AT_ONCE, len(calls)))


def _blocks(values: jax.Array) -> jax.Array:
    return values.reshape(*values.shape[:-1], -1, BLOCK, 1)


def _spans(values: jax.Array) -> jax.Array:
    by_block, parts = values.reshape(*values.shape[:-1], -1, 1, BLOCK), SPAN // BLOCK
    count = by_block.shape[-3] - parts + 1
    return jnp.concatenate([by_block[..., k : k + count, :, :] for k in range(parts)], axis=-1)


def _screen(left: Snps, right: Snps, samples: jax.Array, threshold: jax.Array) -> jax.Array:
    def add(total: jax.Array, words: tuple) -> tuple[jax.Array, None]:
        masks = 3 * (~(words[0] ^ (words[0] >> 1)) & LOW_BITS)
        ours, masks, theirs = cpu_barrier((_blocks(words[0]), _blocks(masks), _spans(words[1])))
        return total + add_up([lax.population_count((a ^ b) & mask) for a, mask, b in zip(ours, masks, theirs)]), None

    words = _minor_words(left), _minor_words(right)
    differing = lax.scan(add, jnp.zeros((len(left.calls) // BLOCK, BLOCK, SPAN), np.uint32), words)[0]
    (lost_x, x, spread_x, heterozygous), (lost_y, y, spread_y, _) = cpu_barrier(
        (tuple(map(_blocks, left[2:])), tuple(map(_spans, right[2:])))
    )
    # The count is the homozygotes less the sum of (x - 1)(y - 1), in which padding samples cancel.
    xy = x + y - heterozygous - differing.astype(np.int32).astype(np.float32)

    # Leaving out k samples takes at most 2k from a sum, and at most k (2 - mean)^2 n / (n - k) from a spread.
    fewest, most = jnp.maximum(samples - lost_x - lost_y, 1), jnp.maximum(samples - jnp.maximum(lost_x, lost_y), 1)
    slack = _MARGIN * (x + y + 1) * 4
    low = xy - x * y / fewest - slack
    high = xy - jnp.maximum(x - 2 * lost_y, 0) * jnp.maximum(y - 2 * lost_x, 0) / most + slack
    least_x, least_y = (
        jnp.maximum(spread - lost * (2 - total / samples) ** 2 * samples / fewest, 0)
        for spread, total, lost in ((spread_x, x, lost_y), (spread_y, y, lost_x))
    )
    linked = jnp.maximum(jnp.maximum(low, -high), 0) ** 2 > threshold * (1 + _MARGIN) * spread_x * spread_y
    possible = jnp.maximum(high, -low) ** 2 >= threshold * (1 - _MARGIN) * least_x * least_y
    varies = (spread_x > 0) & (spread_y > 0)
    return jnp.where(varies & possible, jnp.where(linked, LINKED, UNSURE), UNLINKED).astype(np.int8)


@cache
def _compiled(cpu: bool) -> Callable:
    return jax.jit(_screen, compiler_options=ONE_THREAD | WIDE_VECTORS) if cpu else jit(_screen)


def screen(left: Snps, right: Snps, samples: int, threshold: float) -> jax.Array:
    """Verdicts (blocks, BLOCK, SPAN) on SNP BLOCK b + i of `left` with SNP BLOCK b + j of `right`.

    `right` has SPAN - BLOCK more SNPs than `left`.
    """
    return _compiled(on_cpu())(left, right, np.float32(samples), np.float32(threshold))
