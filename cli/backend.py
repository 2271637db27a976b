"""Process-wide JAX settings. The program owns its process; the library never touches these."""

import os
import re
import threading
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from gpkernels.errors import InputError
from gpkernels.runtime import cores

from .cluster import join
from .flags import RunFlags

CUDA_ADVICE = (
    'With an NVIDIA GPU, install the `cuda` extra from the project folder: pip install ".[cuda]". '
    "A driver older than 580 needs `cuda12` instead."
)
# In a smaller .bed file the GRM's products are not worth compiling, and in a larger one compiling hardly counts.
_BYTES_WORTH_COMPILING_AHEAD = range(2**24, 2**28)
_CACHE_WARNING = r"Error (reading|writing) persistent compilation cache entry for '([\w-]*)"
_MODELS_ON_A_GRM = (None, "gblup", "lmm", "glmm", "grammar")


def _rebuild_damaged_cache_entries(folder: Path) -> None:
    """JAX warns of an unreadable entry and compiles afresh, but stores the result only if the entry is gone."""
    show = warnings.showwarning

    def handle(message: Warning | str, *rest: Any, **options: Any) -> None:
        if not (found := re.match(_CACHE_WARNING, str(message))):
            return show(message, *rest, **options)
        for entry in folder.glob(f"{found[2]}-*-cache") if found[1] == "reading" else ():
            with suppress(OSError):  # a cache that cannot be written only costs time
                entry.unlink()

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = handle


def start_backend(flags: RunFlags) -> str:
    """Start JAX as the flags ask, and name the device."""
    # XLA and BLAS count the cores that they may run on, but do not know of a container's quota.
    for variable in ("PJRT_NPROC", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(flags.threads or os.environ.get(variable) or cores())
    if flags.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    defaults = {
        # Idle BLAS threads would otherwise spin on the cores that XLA needs next.
        "OPENBLAS_THREAD_TIMEOUT": "12",
        # Arrow's own allocator takes longer to start than a .bim file takes to read, and keeps what it frees.
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "JAX_COMPILATION_CACHE_DIR": str(user_cache_path("gpkernels")),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for variable, value in defaults.items():
        os.environ.setdefault(variable, value)
    _rebuild_damaged_cache_entries(Path(os.environ["JAX_COMPILATION_CACHE_DIR"]))
    join(flags)
    import jax

    if flags.device == "gpu" and jax.default_backend() != "gpu":
        raise InputError(f"--device gpu was asked for, but JAX sees no GPU. {CUDA_ADVICE}")
    count = jax.device_count()
    return f"{count} x " * (count > 1) + jax.devices()[0].device_kind


def compile_ahead(command: str, arguments: dict[str, Any]) -> None:
    """Compile the GRM's programs on a core that would otherwise idle while libraries are loaded and files read."""
    from gpkernels.kernels.instructions import on_one_cpu

    bed = Path(f"{arguments.get('bfile')}.bed")
    needs_grm = command in ("grm", "pca", "fit", "cv", "gwas") and arguments.get("model") in _MODELS_ON_A_GRM
    if (
        needs_grm
        and on_one_cpu()
        and cores() > 1
        and os.path.isfile(bed)
        and bed.stat().st_size in _BYTES_WORTH_COMPILING_AHEAD
    ):
        from gpkernels.kernels import ternary

        calls = ternary.idle_calls(next(iter(ternary.costs())), ternary.LEAST_SIDE)
        threading.Thread(target=lambda: [call() for call in calls], daemon=True).start()
