"""X X' over all the SNPs of a `Genotypes`, by the quickest product that is accurate enough."""

import numpy as np

from ..kernels.algebra import Array, fetch_to_change
from ..kernels.instructions import multiplies_bytes, on_cpu
from .blocks import Grid, Triangle, added, product_triangle, whole
from .genotypes import Genotypes, centred_table
from .gram_int8 import int8_triangle
from .gram_ternary import plan_ternary

# The standard deviation of the rounding error allowed in a typical entry of a GRM with unit diagonal.
_TYPICAL_ERROR = 1e-6
# Below this many multiplications, preparing an integer product takes longer than it saves.
_INTEGER_WORTHWHILE, _GPU_SPEED = 1e11, 500
# The time of an int8 product over that of a float32 one, on a CPU with and without instructions for it.
_INT8_COST = {True: 0.3, False: 0.7}


def _float_triangle(geno: Genotypes, weights: np.ndarray, snps: np.ndarray) -> Triangle:
    part = geno if len(snps) == geno.n_snps else geno.subset(snps=np.sort(snps))
    return product_triangle(part, centred_table(part.frequencies, np.sqrt(weights[np.sort(snps)])))


def centred_triangle(
    geno: Genotypes, weights: np.ndarray, mean_diagonal: float | None = None, in_all: int = 0
) -> Triangle:
    """The sum over SNPs of weight * (x_i - 2p)(x_k - 2p), with missing calls at the mean.

    Rounding errors are judged against `mean_diagonal`, if the result is only part of a larger sum. `in_all`
    counts the SNPs of all the parts that will be asked for, which share their compiling.
    """
    used = np.flatnonzero(weights)
    worthwhile = _INTEGER_WORTHWHILE * (1 if on_cpu() else _GPU_SPEED)
    if not geno.hard_calls or not len(used) or geno.n_samples**2 * max(len(used), in_all) < worthwhile:
        return _float_triangle(geno, weights, used)
    # Sorted by weight, neighbours can share a scale.
    order = used[np.argsort(weights[used], kind="stable")]
    error = _TYPICAL_ERROR * (mean_diagonal or weights @ geno.variances)
    int8_cost = _INT8_COST[multiplies_bytes()] * on_cpu()
    ternary = plan_ternary(geno, weights, order, error)
    if ternary is not None and ternary.cost <= int8_cost:
        return ternary.compute
    integer, rest = int8_triangle(geno, weights, order, error)
    if ternary is not None and ternary.cost <= int8_cost + (1 - int8_cost) * len(rest) / len(order):
        return ternary.compute
    if integer is None:
        return _float_triangle(geno, weights, used)
    return added(integer, _float_triangle(geno, weights, rest)) if len(rest) else integer


def gram(geno: Genotypes, table: np.ndarray) -> np.ndarray:
    return fetch_to_change(whole(product_triangle(geno, table)(Grid(geno.n_samples).strips), geno.n_samples))


def centred_gram(geno: Genotypes, weights: np.ndarray, mean_diagonal: float | None = None) -> Array:
    """On the device."""
    return whole(centred_triangle(geno, weights, mean_diagonal)(Grid(geno.n_samples).strips), geno.n_samples)
