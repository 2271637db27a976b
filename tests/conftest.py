import logging
import os
from pathlib import Path

import jax
import pytest
from gpkernels_cli.main import app
from hypothesis import settings
from typer.testing import CliRunner

import gpkernels as gpk

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of real genotypes and reference values."""
    if "GPK_REFERENCE_DATA" not in os.environ:
        pytest.skip("set GPK_REFERENCE_DATA to compare with reference values")
    return Path(os.environ["GPK_REFERENCE_DATA"]).resolve()


@pytest.fixture(scope="session")
def mice(reference):
    """Genotypes, phenotypes and the sex covariate."""
    geno = gpk.read_plink(reference / "mice/mice")
    phenotypes = gpk.read_phenotypes(reference / "mice/mice.pheno", geno)
    return geno, phenotypes, gpk.read_covariates(reference / "mice/mice.covar", geno, ["sex"])


@pytest.fixture(scope="session")
def small_prefix(tmp_path_factory):
    return tmp_path_factory.mktemp("small") / "small"


@pytest.fixture(scope="session")
def small(small_prefix):
    """203 x 600 with missing calls, also on disk at `small_prefix`. Reusing its shape saves compiling."""
    return gpk.simulate(
        203, 600, h2=0.7, causal=30, traits=2, populations=2, chromosomes=3, missing_rate=0.02, out=small_prefix
    )


@pytest.fixture
def as_gpu(monkeypatch):
    """Call it, and jobs take the route of an accelerator, still running on the CPU."""

    def switch():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        jax.clear_caches()

    yield switch
    jax.clear_caches()


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run `gpk` in a scratch folder and check its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    yield run
    logging.getLogger("gpkernels").setLevel(logging.NOTSET)  # a run lowers it
