"""The only code that knows how calls are stored.

A tile of `calls` has one row per SNP, in one of two encodings:

- uint32 words, each holding 16 of PLINK's two-bit codes, lowest bits first;
- float32 dosages of A1, with NaN for missing.

Either way a row spans a multiple of 16 samples, and the padding is missing. A `table` (SNPs, 4) gives
the value wanted for 0, 1 and 2 copies of A1 and for a missing call, so centring, scaling, imputation
and indicators are all the same lookup.
"""

from functools import partial, reduce
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .instructions import on_cpu
from .precision import cpu_barrier, float64

SAMPLES_PER_WORD = 16
MISSING = 3  # column of a table
LOW_BITS = np.uint32(0x55555555)  # also a word of missing calls
HETEROZYGOUS = np.uint32(0xAAAAAAAA)  # a word of them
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
        return (cpu_barrier(word) >> (codes * 8)).astype(jnp.int8)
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
    words, columns = cpu_barrier((calls.T, table.T))
    codes = (words[:, None, :] >> _shifts()[:, None]) & 3
    return _look_up(codes, columns[:, None, None, :]).reshape(-1, len(calls))


def counts_of_a2(calls: jax.Array) -> jax.Array:
    """Words whose two-bit fields hold the copies of A2, or 3 for a missing call."""
    return ((calls ^ (calls >> 1)) & LOW_BITS) | ((calls & LOW_BITS) << 1)


def missing_bits(calls: jax.Array) -> jax.Array:
    """Words with the low bit of each missing call set."""
    return calls & ~(calls >> 1) & LOW_BITS


def signed_calls(calls: jax.Array) -> jax.Array:
    """int32 words whose two-bit fields hold x - 1 in two's complement, or -2 for a missing call."""
    return lax.bitcast_convert_type((~(calls ^ (calls >> 1)) & LOW_BITS) | ((calls & LOW_BITS) << 1), np.int32)


def signed_values(signed: jax.Array) -> jax.Array:
    """x - 1 (SNPs, padded samples) in int8 from `signed_calls`, with 0 for a missing call."""
    fields = (signed[:, :, None] << (30 - _shifts().astype(np.int32))) >> 30
    return jnp.where(fields == -2, 0, fields).astype(np.int8).reshape(len(signed), -1)


def by_sample(calls: jax.Array) -> jax.Array:
    """(SNPs / 16, padded samples): the same codes, with a word holding 16 SNPs of one sample."""
    groups = calls.reshape(-1, SAMPLES_PER_WORD, calls.shape[1], 1)
    fields = [((groups[:, k] >> _shifts()) & 3) << shift for k, shift in enumerate(_SHIFTS)]
    return reduce(jnp.bitwise_or, fields).reshape(len(groups), -1)


def call_sums(calls: jax.Array) -> CallSums:
    if not is_packed(calls):
        dosages = calls.astype(float)
        called = jnp.sum(~jnp.isnan(calls), axis=1)
        return CallSums(called, jnp.nansum(dosages, axis=1), jnp.nansum(dosages**2, axis=1))
    return packed_sums(jnp, calls)


def _low_bits(calls: Any) -> Any:
    return calls.dtype.type(2 ** (8 * calls.dtype.itemsize) // 3)


def genotype_bits(calls: Any) -> tuple:
    """For words of any width, a bit for each call with 0, with 1 and with 2 copies of A1."""
    low, high = calls & _low_bits(calls), (calls >> 1) & _low_bits(calls)
    return low & high, high & ~low, (low | high) ^ _low_bits(calls)


def packed_sums(xp: ModuleType, calls: Any) -> CallSums:
    """For words of any width, in NumPy or JAX."""
    low = calls & _low_bits(calls)
    lows, highs, none = (
        xp.bitwise_count(bits).sum(axis=1, dtype=np.int32) for bits in (low, calls ^ low, low & (calls >> 1))
    )
    one, called = highs - none, 4 * calls.dtype.itemsize * calls.shape[1] - (lows - none)
    two = called - one - none
    return CallSums(called, one + 2 * two, one + 4 * two)


@jax.jit
def take_samples(calls: jax.Array, index: jax.Array) -> jax.Array:
    """The samples at `index`, still encoded. `index` is padded with -1."""
    if not is_packed(calls):
        return jnp.where(index >= 0, calls[:, index], jnp.nan)
    if not on_cpu():
        codes = (calls[:, index // SAMPLES_PER_WORD] >> (2 * (index % SAMPLES_PER_WORD)).astype(jnp.uint32)) & 3
        fields = jnp.where(index >= 0, codes, 1).reshape(len(calls), -1, SAMPLES_PER_WORD) << _shifts()
        return fields.sum(axis=2, dtype=jnp.uint32)
    # With samples as rows, the gather copies contiguous memory.
    words = cpu_barrier(calls.T)
    result = jnp.uint32(0)
    for shift, chosen in zip(_SHIFTS, index.reshape(-1, SAMPLES_PER_WORD).T):
        offset = (2 * (chosen % SAMPLES_PER_WORD)).astype(jnp.uint32)
        codes = (words[chosen // SAMPLES_PER_WORD] >> offset[:, None]) & 3
        result |= jnp.where(chosen[:, None] >= 0, codes, 1) << shift
    return cpu_barrier(result).T


def missing_calls(snps: int, samples: int, packed: bool) -> np.ndarray:
    if packed:
        return np.full((snps, padded(samples) // SAMPLES_PER_WORD), LOW_BITS)
    return np.full((snps, padded(samples)), np.nan, np.float32)


@partial(jax.jit, static_argnums=(0, 1, 2))
def missing_on_device(snps: int, samples: int, packed: bool) -> jax.Array:
    row = missing_calls(1, samples, packed)
    return jnp.full((snps, row.shape[1]), row[0, 0])


@partial(jax.jit, donate_argnums=0)
def take_snps(result: jax.Array, calls: jax.Array, index: jax.Array) -> jax.Array:
    """Row `index[j]` of `calls` in place of row j of `result`, wherever there is such a row."""
    return jnp.where(((index >= 0) & (index < len(calls)))[:, None], calls[index.clip(0, len(calls) - 1)], result)


def with_missing_padding(calls: np.ndarray, samples: int) -> np.ndarray:
    """Mend words filled from a .bed file, whose own padding would read as homozygous."""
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
