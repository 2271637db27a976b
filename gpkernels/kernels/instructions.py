"""What the device is quick at, which decides between kernels that give the same result."""

import jax
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[attr-defined]

# Steps of microseconds take longer to hand to XLA's threads than to run, so callers run whole kernels in threads.
ONE_THREAD = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# LLVM otherwise leaves half of each AVX-512 register unused. Other CPUs ignore it.
WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}


def _cpu_has(*names: str) -> bool:
    return any(__cpu_features__.get(name, False) for name in names)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def on_one_cpu() -> bool:
    return on_cpu() and jax.device_count() == 1


def on_one_gpu() -> bool:
    return not on_cpu() and jax.device_count() == 1


def multiplies_bytes() -> bool:
    """Whether int8 products have instructions of their own."""
    return not on_cpu() or _cpu_has("AVX512VNNI", "ASIMDDP")


def counts_bits() -> bool:
    """Whether one instruction counts the set bits in every word of a vector."""
    return _cpu_has("AVX512VPOPCNTDQ")


def vector_words() -> int:
    """How many 32-bit words a register holds, with WIDE_VECTORS."""
    return 16 if _cpu_has("AVX512F") else 8
