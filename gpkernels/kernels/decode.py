"""The only code that knows how calls are stored.

A tile of `calls` has one row per SNP, in one of two encodings:

- uint32 words, each holding 16 of PLINK's two-bit codes, lowest bits first;
- float32 dosages of A1, with NaN for missing.

Either way a row spans a multiple of 16 samples, and the padding is missing. A `table` (SNPs, 4) gives
the value wanted for 0, 1 and 2 copies of A1 and for a missing call, so centring, scaling, imputation
and indicators are all the same lookup.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .precision import float64

SAMPLES_PER_WORD = 16
MISSING = 3  # column of a table
LOW_BITS = np.uint32(0x55555555)  # also a word of missing calls
COLUMN_OF_CODE = (2, MISSING, 1, 0)
_SHIFTS = np.arange(0, 32, 2, dtype=np.uint32)


class CallSums(NamedTuple):
    called: jax.Array  # (SNPs,) samples with a call
    total: jax.Array  # (SNPs,) sum of their A1 counts
    squares: jax.Array  # (SNPs,) sum of their squared A1 counts


def padded(samples: int) -> int:
    return -(-samples // SAMPLES_PER_WORD) * SAMPLES_PER_WORD


def is_packed(calls: jax.Array | np.ndarray) -> bool:
    return calls.dtype == np.uint32


def _shifts() -> jax.Array:
    """Computed, since a captured array becomes an argument of enclosing loops, and decoding is then not vectorised."""
    return 2 * lax.iota(np.uint32, SAMPLES_PER_WORD)


def _look_up(codes: jax.Array, table: jax.Array) -> jax.Array:
    """`table` has its four values first, and the rest broadcasts against `codes`."""
    values = [table[column] for column in COLUMN_OF_CODE]
    if table.dtype == jnp.int8:
        # Four bytes in a word make the lookup one shift.
        word = sum(v.astype(jnp.uint8).astype(jnp.uint32) << (8 * code) for code, v in enumerate(values))
        return (lax.optimization_barrier(word) >> (codes * 8)).astype(jnp.int8)
    low, high = jnp.where(codes == 0, values[0], values[1]), jnp.where(codes == 2, values[2], values[3])
    return jnp.where(codes < 2, low, high)


def decode(calls: jax.Array, table: jax.Array) -> jax.Array:
    """Values (SNPs, padded samples) in the table's dtype. Dosages interpolate between its entries."""
    if is_packed(calls):
        codes = (calls[:, :, None] >> _shifts()) & 3
        return _look_up(codes, table.T[:, :, None, None]).reshape(len(calls), -1)
    none, one, two, missing = table.T[:, :, None]
    values = none + (one - none) * jnp.minimum(calls, 1) + (two - one) * jnp.maximum(calls - 1, 0)
    return jnp.where(jnp.isnan(calls), missing, values).astype(table.dtype)


decode_tile = float64(jax.jit(decode))


def decode_by_sample(calls: jax.Array, table: jax.Array) -> jax.Array:
    """`decode(...).T`, transposing while the calls are still packed."""
    if not is_packed(calls):
        return decode(calls, table).T
    words, columns = lax.optimization_barrier((calls.T, table.T))
    codes = (words[:, None, :] >> _shifts()[:, None]) & 3
    return _look_up(codes, columns[:, None, None, :]).reshape(-1, len(calls))


def counts_of_a2(calls: jax.Array) -> jax.Array:
    """Words whose two-bit fields hold the copies of A2, or 3 for a missing call."""
    return ((calls ^ (calls >> 1)) & LOW_BITS) | ((calls & LOW_BITS) << 1)


def call_sums(calls: jax.Array) -> CallSums:
    if not is_packed(calls):
        dosages = calls.astype(float)
        called = jnp.sum(~jnp.isnan(calls), axis=1)
        return CallSums(called, jnp.nansum(dosages, axis=1), jnp.nansum(dosages**2, axis=1))
    low, high = calls & LOW_BITS, (calls >> 1) & LOW_BITS
    none, one, two = (
        lax.population_count(bits).sum(axis=1, dtype=jnp.int32)
        for bits in (low & high, high & ~low, LOW_BITS & ~(low | high))
    )
    return CallSums(none + one + two, one + 2 * two, one + 4 * two)


@jax.jit
def take_samples(calls: jax.Array, index: jax.Array) -> jax.Array:
    """The samples at `index`, still encoded. `index` is padded with -1."""
    if not is_packed(calls):
        return jnp.where(index >= 0, calls[:, index], jnp.nan)
    # With samples as rows, the gather copies contiguous memory.
    words = lax.optimization_barrier(calls.T)
    result = jnp.uint32(0)
    for shift, chosen in zip(_SHIFTS, index.reshape(-1, SAMPLES_PER_WORD).T):
        offset = (2 * (chosen % SAMPLES_PER_WORD)).astype(jnp.uint32)
        codes = (words[chosen // SAMPLES_PER_WORD] >> offset[:, None]) & 3
        result |= jnp.where(chosen[:, None] >= 0, codes, 1) << shift
    return lax.optimization_barrier(result).T


def missing_calls(snps: int, samples: int, packed: bool) -> np.ndarray:
    if packed:
        return np.full((snps, padded(samples) // SAMPLES_PER_WORD), LOW_BITS)
    return np.full((snps, padded(samples)), np.nan, np.float32)


def from_bed_rows(rows: np.ndarray, samples: int) -> np.ndarray:
    """Words from the bytes of a .bed file, whose own padding would read as homozygous."""
    calls = np.empty((len(rows), padded(samples) // SAMPLES_PER_WORD), np.uint32)
    calls.view(np.uint8)[:, : rows.shape[1]] = rows
    used = np.uint32((1 << 2 * (samples % SAMPLES_PER_WORD or SAMPLES_PER_WORD)) - 1)
    calls[:, -1] = (calls[:, -1] & used) | (LOW_BITS & ~used)
    return calls


def encode(dosages: np.ndarray, packed: bool) -> np.ndarray:
    """Calls from A1 counts (SNPs, samples) with NaN for missing. When packing, any count above 2 is missing too."""
    snps, samples = dosages.shape
    if not packed:
        calls = missing_calls(snps, samples, packed=False)
        calls[:, :samples] = dosages
        return calls
    codes = np.ones((snps, padded(samples)), np.uint8)
    codes[:, :samples] = (dosages < 2).view(np.uint8) * 2 + ((dosages != 1) & (dosages != 2))
    return (codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6).view(np.uint32)


def swap_alleles(calls: np.ndarray) -> np.ndarray:
    """The same genotypes, counting A2."""
    if not is_packed(calls):
        return 2 - calls
    homozygous = ~(calls ^ (calls >> 1)) & LOW_BITS
    return calls ^ (homozygous | homozygous << 1)
