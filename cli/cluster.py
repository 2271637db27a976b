"""Joining the other processes of a distributed run."""

import os

from gpkernels.errors import InputError

from .flags import RunFlags

# Only these launchers are asked; left to itself, JAX would also query cloud metadata servers.
_LAUNCHERS = {"slurm": "SLURM_STEP_NODELIST", "ompi": "OMPI_MCA_orte_hnp_uri"}
_HEARTBEAT_SECONDS = 30


def _from_open_mpi(name: str) -> int | None:
    """Open MPI 5 gives these, but no address that a coordinator could be derived from."""
    value = os.environ.get(f"OMPI_COMM_WORLD_{name}")
    return None if value is None else int(value)


def join(flags: RunFlags) -> None:
    if not flags.distributed:
        if (flags.coordinator, flags.processes, flags.process_id) != (None, None, None):
            raise InputError("--coordinator, --processes and --process-id need --distributed.")
        return
    # Inside a SLURM job mpirun starts its daemons as a step, whose variables then describe those and not us.
    nearest = "slurm" if _from_open_mpi("RANK") is None else "ompi"
    launcher = nearest if _LAUNCHERS[nearest] in os.environ else None
    count = flags.processes or _from_open_mpi("SIZE")
    own = _from_open_mpi("RANK") if flags.process_id is None else flags.process_id
    if None not in (flags.coordinator, flags.processes, flags.process_id):
        launcher = None
    if launcher is None and None in (flags.coordinator, count, own):
        raise InputError(
            "--distributed found no job step of SLURM or Open MPI 4. Start gpk with srun or mpirun, or give "
            "--coordinator HOST:PORT, --processes N and --process-id I. Open MPI 5 needs only --coordinator."
        )
    if flags.coordinator is not None and not flags.coordinator.rpartition(":")[2].isdecimal():
        raise InputError(f"--coordinator {flags.coordinator!r} has no port. Write it as HOST:PORT.")
    if count is not None and own is not None and own >= count:
        raise InputError(f"--process-id counts from 0, so it must be below {count}; got {own}.")
    os.environ.setdefault("JAX_ENABLE_PREEMPTION_SERVICE", "false")  # it would swallow a scheduler's SIGTERM
    import jax

    jax.distributed.initialize(
        flags.coordinator,
        count,
        own,
        local_device_ids=_from_open_mpi("LOCAL_RANK"),
        cluster_detection_method=launcher or "deactivate",
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        coordinator_bind_address=flags.coordinator,
    )
