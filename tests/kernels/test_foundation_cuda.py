from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

from gpkernels.kernels import decode, products, quantize, tiling
from tests.support import lower_for_cuda

SNPS, SAMPLES = 8, 32


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def genotype_kernels(packed):
    calls, table, tiles = decode.missing_calls(SNPS, SAMPLES, packed), ones(SNPS, 4), np.int32(2)
    block, index, corner = np.zeros((16, 16)), ones(16, dtype=np.int32), (np.int32(0), np.int32(1))
    total = np.zeros((1, SAMPLES))
    kernels = {
        "decode": (decode.decode, calls, table),
        "decode_by_sample": (decode.decode_by_sample, calls, table),
        "call_sums": (decode.call_sums, calls),
        "take_samples": (decode.take_samples, calls, index),
        "xt_u": (partial(tiling.map_tiles, products.xt_u, 4), tiles, (calls, table), (ones(SAMPLES, 1),)),
        "add_x_v": (partial(tiling.sum_tiles, products.add_x_v, 4), tiles, total, (calls, table, ones(SNPS, 1)), ()),
        "decode_strip": (partial(products.decode_strip, 4, 16), calls, table, corner),
        "add_block": (partial(products.add_block, 2), block, ones(16, 4), ones(16, 4), np.ones(SNPS), corner[:1]),
        "add_x_xt_u": (products.add_x_xt_u, np.zeros((2, 3, 16)), calls, table, ones(2, 16, 3)),
        "add_squares": (products.add_squares, total[0], calls, table),
        "add_x_xt_rows": (products.add_x_xt_rows, total, calls, table, index[:1]),
        "add_table_sums": (products.add_table_sums, total, calls, ones(SNPS, 1, 4)),
    }
    if packed:
        strip = ones(16, 4, dtype=np.int8)
        kernels["int8 add_block"] = (partial(products.add_block, 2), block, strip, strip, np.ones(SNPS), corner[:1])
    return {f"{name}, {'calls' if packed else 'dosages'}": kernel for name, kernel in kernels.items()}


KERNELS = {
    **genotype_kernels(packed=True),
    **genotype_kernels(packed=False),
    "factor_weights": (quantize.factor_weights, *np.ones((4, 2, SNPS))),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_lowers_for_cuda_without_tf32(name):
    assert "stablehlo" in lower_for_cuda(*KERNELS[name])


def default_product(calls, table):
    return decode.decode(calls, table) @ jnp.ones((SAMPLES, 2), jnp.float32)


def test_the_check_finds_a_default_precision_product_inside_the_tile_loop():
    per_snp = decode.missing_calls(SNPS, SAMPLES, True), ones(SNPS, 4)
    with pytest.raises(AssertionError, match="default precision"):
        lower_for_cuda(partial(tiling.map_tiles, default_product, 4), np.int32(2), per_snp, ())
