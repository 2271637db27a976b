"""Several devices and several processes, all on this machine."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from tests.support import read_tsv

GPK = [sys.executable, "-c", "from gpkernels_cli.main import main; main()"]
JOBS = """
import sys, numpy as np, gpkernels as gpk
geno = gpk.read_plink(sys.argv[1])
y = gpk.read_phenotypes(sys.argv[1] + ".pheno", geno, ["trait1"])
np.savez(
    sys.argv[2],
    grm=gpk.grm(geno, missing="pairwise").matrix,
    gwas=gpk.gwas(geno, y, model="linear").table["BETA"],
    pca=gpk.pca(geno, 2, "randomized").eigenvalues,
    bayesc=gpk.BayesC(iterations=12, burn_in=2, chains=4).fit(geno, y).fitted["genetic_value"],
)
"""


def start(arguments, **environment):
    variables = {**os.environ, "JAX_PLATFORMS": "cpu", **environment}
    return subprocess.Popen(list(map(str, arguments)), env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def finish(process):
    try:
        return process.communicate(timeout=240)[0].decode()
    finally:
        process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_three_devices_give_the_results_of_one(small, small_prefix, tmp_path, monkeypatch):
    several = start([sys.executable, "-c", JOBS, small_prefix, tmp_path / "three"], JAX_NUM_CPU_DEVICES="3")
    monkeypatch.setattr(sys, "argv", ["", str(small_prefix), str(tmp_path / "one")])
    exec(JOBS, {})
    output = finish(several)
    assert several.returncode == 0, output
    with np.load(tmp_path / "one.npz") as one, np.load(tmp_path / "three.npz") as three:
        for name in one:
            np.testing.assert_allclose(three[name], one[name], atol=2e-5, rtol=1e-5, err_msg=name)


def test_two_slurm_tasks_give_the_results_of_one_and_write_them_once(cli, small, small_prefix):
    job = ["fit", "--bfile", small_prefix, "--pheno", f"{small_prefix}.pheno", "--solver", "iterative"]
    port = str(free_port())
    slurm = {"SLURM_JOB_ID": "7", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2", "SLURM_LOCALID": "0"}
    slurm.update(JAX_COORDINATOR_PORT=port, JAX_COORDINATOR_BIND_ADDRESS=f"127.0.0.1:{port}")
    tasks = [start([*GPK, *job, "--distributed", "--out", f"task{k}"], SLURM_PROCID=str(k), **slurm) for k in (0, 1)]
    cli(*job, "--out", "alone")
    outputs = [finish(task) for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0], outputs
    assert not list(Path().glob("task1*"))
    assert json.loads(Path("task0.json").read_text())["device"] == "2 x cpu"
    for suffix in (".pred.tsv", ".effects.tsv"):
        pd.testing.assert_frame_equal(read_tsv(f"task0{suffix}"), read_tsv(f"alone{suffix}"), atol=1e-4)


def test_a_lost_process_ends_the_run_without_output(cli, small, small_prefix):
    job = [*GPK, "fit", "--bfile", small_prefix, "--pheno", f"{small_prefix}.pheno", "--model", "bayesc"]
    job += ["--iterations", 10**7, "--distributed", "--coordinator", f"127.0.0.1:{free_port()}", "--processes", 2]
    first, second = (start([*job, "--process-id", k, "--out", "run"]) for k in (0, 1))
    deadline = time.monotonic() + 120
    while not list(Path().glob("run.checkpoint/*.state")) and time.monotonic() < deadline and first.poll() is None:
        time.sleep(0.2)
    second.kill()
    output = finish(first)
    assert first.returncode == 1 and "Another process of this run was lost" in output, output
    assert [path.name for path in Path().iterdir()] == ["run.checkpoint"]


def test_a_process_reads_only_the_shares_of_its_own_devices(small, monkeypatch):
    stream, read = small.genotypes.subset(snps=slice(None)).stream, []
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    monkeypatch.setattr("gpkernels.kernels.mesh.deal", lambda share: share(1))
    monkeypatch.setattr(stream, "read", lambda snps, rows: read.extend(stream.index[snps]))
    list(stream.rounds("", (), 64))
    assert read == list(range(320, 600))


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--distributed"], "no job step"),
        (["--processes", 2], "need --distributed"),
        (["--distributed", "--coordinator", "localhost", "--processes", 2, "--process-id", 0], "no port"),
        (["--distributed", "--coordinator", "localhost:1", "--processes", 2, "--process-id", 2], "counts from 0"),
    ],
)
def test_incomplete_cluster_flags_are_refused(cli, small, small_prefix, flags, message):
    assert message in cli("grm", "--bfile", small_prefix, *flags, status=2)


def test_devices_are_listed(cli):
    assert jax.devices()[0].device_kind in cli("devices")


def test_running_out_of_device_memory_is_explained(cli, small, small_prefix, monkeypatch):
    monkeypatch.setattr(gpk, "pca", lambda *_: jax.numpy.zeros(2**50, "int8").block_until_ready())
    assert "ran out of memory" in cli("pca", "--bfile", small_prefix, status=1)
