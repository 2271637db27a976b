"""The settings that `gpk` makes for its process, and what it says of its progress."""

import logging
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest
from gpkernels_cli import cluster, display
from gpkernels_cli.flags import RunFlags

import gpkernels as gpk
from gpkernels.runtime import show_progress


def test_a_damaged_compilation_cache_is_rebuilt_silently(small, small_prefix, tmp_path):
    def run():
        command = [Path(sys.executable).with_name("gpk"), "grm", "--bfile", small_prefix, "--quiet"]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return (tmp_path / "gpk.grm.bin").read_bytes()

    expected, entries = run(), sorted((tmp_path / "cache").iterdir())
    damaged = {entry: entry.read_bytes()[: 100 * k] for k, entry in enumerate(entries)}
    for entry, content in damaged.items():
        entry.write_bytes(content)
    assert run() == expected and len(entries) > 1
    assert all(len(entry.read_bytes()) > len(content) for entry, content in damaged.items())


SLURM_STEP = {"SLURM_STEP_NODELIST": "node2"}
MPI = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_LOCAL_RANK": "1"}


@pytest.mark.parametrize(
    ("environment", "coordinator", "launcher"),
    [
        (SLURM_STEP, None, "slurm"),
        (SLURM_STEP | MPI | {"OMPI_MCA_orte_hnp_uri": "x"}, None, "ompi"),
        (SLURM_STEP | MPI, "node1:99", "deactivate"),
    ],
)
def test_mpirun_inside_a_slurm_job_is_taken_for_mpirun(monkeypatch, environment, coordinator, launcher):
    calls = []
    monkeypatch.setattr(os, "environ", dict(environment))
    monkeypatch.setattr(jax.distributed, "initialize", lambda *given, **options: calls.append((given, options)))
    cluster.join(RunFlags(distributed=True, coordinator=coordinator))
    [(given, options)] = calls
    assert options["cluster_detection_method"] == launcher
    assert given[1:] == ((None, None) if launcher == "slurm" else (4, 3))


def test_the_time_left_ignores_a_slow_first_step(monkeypatch, caplog):
    clock = iter([0, 19, 22])
    monkeypatch.setattr(display, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with caplog.at_level(logging.INFO, "gpkernels"), display.Display(bars=False)("Job", 100) as advance:
        advance(1)
        advance(33)
    assert caplog.messages == ["Job: 34%, about 0:00:06 left"]


def test_bayes_c_promises_only_the_iterations_that_it_will_run(small):
    totals = []

    @contextmanager
    def listen(label, total):
        totals.extend([total] * label.startswith("Bayes C"))
        yield lambda amount: None

    with show_progress(listen):
        model = gpk.BayesC().fit(small.genotypes, small.phenotypes["trait1"])
    assert sum(totals) == model.summary["trait1"]["iterations"] < 20_000
