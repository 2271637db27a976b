"""Block sizes, and what stays on the device, from the memory of the host and the device."""

from functools import cache

import jax

from ..errors import InputError
from ..kernels.decode import SAMPLES_PER_WORD
from ..kernels.instructions import on_cpu
from ..kernels.mesh import least
from ..kernels.ternary import LEAST_SIDE
from ..runtime import memory_budget, require_memory


def power_of_two(limit: float, low: int, high: int) -> int:
    """The largest power of two up to `limit`, kept within [low, high]."""
    return min(high, max(low, 1 << max(int(limit).bit_length() - 1, 0)))


def rung(size: int, least_step: int) -> int:
    """The next size on a ladder with eight rungs per doubling, so that compiled programs serve similar cohorts."""
    step = max(least_step, 1 << max(size.bit_length() - 4, 0))
    return -(-size // step) * step


def row_width(samples: int) -> int:
    """Samples in a row of calls as kernels get it, padding included."""
    return rung(samples, SAMPLES_PER_WORD)


@cache
def _accelerator_bytes() -> int | None:
    stats = [device.memory_stats() for device in jax.local_devices()]
    return least(min(item["bytes_limit"] for item in stats)) if all(stats) else None


def device_budget() -> int:
    """Bytes that each device may plan for."""
    return _accelerator_bytes() or memory_budget() // jax.local_device_count()


def algebra_budget() -> int:
    """Bytes for the matrices that live on a device. An accelerator keeps its other half for the genotypes."""
    return memory_budget() if on_cpu() else device_budget() - resident_bytes()


def require_device_memory(needed: float, job: str, advice: str) -> None:
    if on_cpu():
        require_memory(needed, job, advice)
    elif needed > algebra_budget():
        raise InputError(
            f"{job} needs about {needed / 2**20:,.0f} MB on the GPU, which has "
            f"{algebra_budget() / 2**20:,.0f} MB beside its room for genotypes. {advice} Or use --device cpu."
        )


def chunk_rows(row_bytes: int) -> int:
    """SNPs that go to a device at once. One chunk is read and sent while the one before is computed."""
    room = min(memory_budget() // jax.local_device_count(), device_budget()) // 32
    most_bytes, most_rows = (2**26, 2**14) if on_cpu() else (2**29, 2**16)
    return power_of_two(min(room, most_bytes) / row_bytes, 64, most_rows)


def tile_rows(samples: int, cached_values: int, at_least: int) -> int:
    """SNPs decoded at once: on a CPU, so that about `cached_values` are alive; on a GPU, enough to keep it busy."""
    values = cached_values if on_cpu() else min(256 * cached_values, 2**29, device_budget() // 64)
    return power_of_two(values / samples, at_least, 2**13)


def resident_bytes() -> int:
    """Calls that each device may keep between passes."""
    return device_budget() // (4 if on_cpu() else 2)


def block_side(samples: int) -> int:
    """Samples along each side of the blocks that a GRM is made of. Those on the diagonal are half wasted."""
    return power_of_two(samples / 8, LEAST_SIDE, 512 if on_cpu() else 4096)


def strip_width(samples: int) -> int:
    """Samples decoded at once in X X'U, whose tiles would otherwise outgrow a CPU's cache."""
    return min(samples, 4096) if on_cpu() else samples
