"""The part of the machine that this process was given, which under a scheduler or in a container is not all of it."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for the process's control group and each above it that sets a limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one hierarchy, which names no controllers.
        if not controllers or controller in controllers.split(","):
            # A container may see its own group mounted as the root, which is the last of these.
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                paths = [_CGROUPS / controllers / folder / name for name in names]
                words = [word for path in paths if os.access(path, os.R_OK) for word in path.read_text().split()]
                if words and all(map(str.isdecimal, words)):
                    yield [int(word) for word in words]


@cache
def memory_bytes() -> int:
    limits = _limits("memory", "memory.max", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


@cache
def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])
