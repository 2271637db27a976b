"""Staying within the part of the machine that a job was given."""

import os
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest

import gpkernels as gpk
from gpkernels import machine, runtime
from gpkernels.data import plan
from gpkernels.runtime import GPU_MEGABYTES

GB = 2**30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def lay(membership, files):
        for name, text in {"self": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
        monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)
        return machine.memory_bytes.__wrapped__(), machine.usable_cores.__wrapped__()

    return lay


def test_slurm_on_cgroup_2_limits_the_job_and_not_its_tasks(cgroups):
    files = {"slurm/job_7/memory.max": str(GB), "slurm/job_7/step_0/memory.max": "max", "slurm/cpu.max": "max 100000"}
    assert cgroups("0::/slurm/job_7/step_0", files) == (GB, 12)


def test_a_container_on_cgroup_2(cgroups):
    assert cgroups("0::/", {"memory.max": str(GB), "cpu.max": "250000 100000"}) == (GB, 3)


@pytest.mark.parametrize(("quota", "cores"), [("200000", 2), ("-1", 12)])
def test_a_container_on_cgroup_1_sees_its_group_as_the_root(cgroups, quota, cores):
    files = {"memory/memory.limit_in_bytes": str(GB), "cpu,cpuacct/cpu.cfs_quota_us": quota}
    files["cpu,cpuacct/cpu.cfs_period_us"] = "100000"
    assert cgroups("5:memory:/docker/a1\n3:cpu,cpuacct:/docker/a1\n0::/", files) == (GB, cores)


def test_without_limits_the_whole_machine_counts(cgroups):
    files = {"memory/memory.limit_in_bytes": "9223372036854771712"}
    assert cgroups("5:memory:/", files) == (psutil.virtual_memory().total, 12)


def test_the_default_budget_leaves_room_for_the_program(monkeypatch):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 2 * GB)
    assert runtime.memory_budget() + runtime.PROGRAM_MEGABYTES * 2**20 == pytest.approx(1.6 * GB)


def test_a_small_gpu_makes_the_solver_iterate_or_refuse(small, as_gpu, monkeypatch):
    as_gpu()
    monkeypatch.setattr(plan, "_accelerator_bytes", lambda: 3 * 2**20)
    with pytest.raises(gpk.InputError, match=r"on the GPU.*--solver iterative"):
        gpk.GBLUP().fit(small.genotypes, small.phenotypes, solver="exact")
    monkeypatch.setattr(plan, "_accelerator_bytes", lambda: 2**16)
    geno = gpk.Genotypes.from_matrix(small.genotypes.to_numpy())
    np.testing.assert_array_equal(geno.sums, small.genotypes.sums)
    assert geno.stream.chunk_rows < geno.n_snps


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize("command", ["grm", "fit --pheno s.pheno"])
def test_a_process_stays_within_its_memory_flag(tmp_path, command):
    gpk.simulate(3000, 2500, missing_rate=0.01, out=tmp_path / "s")
    code = "from gpkernels_cli.main import app; app(standalone_mode=False); print(open('/proc/self/status').read())"
    limit = 600 + GPU_MEGABYTES * (jax.default_backend() != "cpu")
    arguments = [sys.executable, "-c", code, *command.split(), "--bfile", "s", "--memory", str(limit)]
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    output = subprocess.run(arguments, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout
    assert int(output.partition("VmHWM:")[2].split()[0]) <= limit * 1024
