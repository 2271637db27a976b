"""What the route of an accelerator sends, fetches and waits for. It runs on the CPU, where the counts are the same."""

import json
import subprocess
import sys

import pytest

from tests.kernels.traffic_probe import JOBS, SAMPLES, SNPS

PACKED, TRIANGLE = SAMPLES * SNPS / 4, 4 * SAMPLES**2 / 2


@pytest.fixture(scope="module")
def traffic(tmp_path_factory):
    """From a process of its own, since the counting must be in place before any function is jitted."""
    folder = tmp_path_factory.mktemp("traffic")
    command = [sys.executable, "-W", "error::DeprecationWarning", "-m", "tests.kernels.traffic_probe", folder]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("job", JOBS)
def test_genotypes_are_sent_once_and_never_fetched(traffic, job):
    assert traffic[job]["calls_sent"] == PACKED
    assert traffic[job]["calls_fetched"] == 0


@pytest.mark.parametrize("job", JOBS)
def test_no_square_matrix_crosses(traffic, job):
    """Beside the calls, what crosses has a few numbers per sample or SNP. The GRM's diagonal blocks cross whole."""
    per_row = 2 * 8 * JOBS[job][1] * (SAMPLES + SNPS)
    result = TRIANGLE * (1 + 256 / SAMPLES) * (job == "grm")
    assert per_row < 4 * SAMPLES**2, "so the test would not notice a matrix"
    assert traffic[job]["sent"] - PACKED <= per_row
    assert result <= traffic[job]["fetched"] <= result + per_row


@pytest.mark.parametrize("job", JOBS)
def test_no_loop_waits_for_the_host(traffic, job):
    """Only a Bayes C sweep has a loop of unknown length, and that lies around its loop over tiles."""
    assert traffic[job]["waits"] == ({"_iterate": ["while"]} if job == "bayesc" else {})
    assert not traffic[job]["tf32"]
