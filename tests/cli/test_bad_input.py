import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import cpu_only, read_tsv


@pytest.fixture
def fit(cli, small, small_prefix):
    """`gpk fit` on a copy of the small cohort, with any columns added to its phenotype table."""
    for suffix in (".bed", ".bim", ".fam", ".covar"):
        shutil.copy(f"{small_prefix}{suffix}", f"s{suffix}")

    def run(*arguments, status=0, **columns):
        small.phenotypes.assign(**columns).to_csv("s.csv")
        before = set(Path().iterdir())
        output = cli("fit", "--bfile", "s", "--pheno", "s.csv", *arguments, status=status)
        if "Error: " in output:
            assert set(Path().iterdir()) == before
        return output

    return run


def traits():
    return json.loads(Path("gpk.json").read_text())["traits"]


@pytest.mark.parametrize(
    ("arguments", "columns", "message"),
    [
        ("--pheno-name HDL", {}, "no column 'HDL'. Its columns are 'trait1', 'trait2'"),
        ("--pheno-name y", {"y": ["1.2x", *range(202)]}, "s.csv, line 2, column 'y': '1.2x'"),
        ("--pheno-name y", {"y": np.arange(203) % 3}, "--trait-type"),
        ("--pheno-name y", {"y": "case"}, "only the value 'case'"),
        ("--pheno-name y", {"y": np.arange(203) - 9}, "--minus-nine"),
        ("--pheno-name y --covar-name z", {"y": range(203), "z": range(203)}, "determine trait 'y' exactly"),
        ("--weights w", {"w": np.arange(203) - 1}, "'id1' has -1"),
        ("--covar-name z", {"z": np.nan}, "s.csv: the column 'z' is empty"),
        ("--weights w", {}, "neither --pheno nor --covar"),
        ("--covar absent.txt", {}, "Cannot read absent.txt"),
        ("--covar s.bed", {}, "s.bed is not text"),
        ("--maf 0.7", {}, "--maf must be between 0 and 0.5"),
        ("--chr 22", {}, "--chr leaves none"),
        ("--extract s.fam", {}, "s.fam: none of its IDs"),
        pytest.param("--memory 451 --solver exact", {}, "would fit", marks=cpu_only),
        ("--out results/", {}, "is a folder"),
    ],
)
def test_refusals(fit, arguments, columns, message):
    assert message in fit(*arguments.split(), status=2, **columns)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("s.bed", lambda data: data[:-1], "has 30,602 bytes, but 203 samples in s.fam and 600 variants"),
        ("s.bed", lambda data: b"abc" + data[3:], "not a PLINK 1 .bed file"),
        ("s.bed", lambda data: data[:2] + b"\0" + data[3:], "sample-major"),
        ("s.fam", lambda data: data.replace(b"id2\t", b"id1\t"), "'id1' of family 'fam1' appears twice"),
        ("s.bim", lambda data: data.replace(b"\tsnp2\t0", b"\tsnp2"), "s.bim, line 2: found 5 fields"),
    ],
)
def test_damaged_filesets(fit, file, damage, message):
    Path(file).write_bytes(damage(Path(file).read_bytes()))
    assert message in fit(status=2)


def test_one_failed_trait_does_not_stop_the_others(fit):
    assert "flat failed" in fit(status=2, flat=1.5)
    assert list(traits()) == ["trait1", "trait2"]


def test_aliased_and_missing_covariates(fit):
    age = np.r_[np.nan, np.arange(202) % 9]
    output = fit(
        "--covar-name", "age,months,site,pen", "--factor", "pen", age=age, months=12 * age, site="A", pen=age % 3
    )
    assert "'site', 'months'" in output and "1 phenotyped samples lack a covariate" in output
    assert list(traits()) == ["trait1", "trait2"] and traits()["trait1"]["n"] == 202
    assert list(traits()["trait1"]["fixed_effects"]) == ["intercept", "age", "pen=1", "pen=2"]
    assert read_tsv("gpk.pred.tsv").notna().all(axis=None)


def test_unseen_levels_are_counted(fit, cli):
    fit("--covar", "s.covar", "--covar-name", "sex")
    Path("s.covar").write_text(Path("s.covar").read_text().replace("\tM\t", "\tunknown\t", 2))
    output = cli("predict", "gpk.model", "--bfile", "s", "--covar", "s.covar", "--out", "new")
    assert "2 samples with a missing covariate or an unseen level" in output


def test_odd_ids_are_written_back_unchanged(fit):
    ids, text = ["007", "10E1", "NA", "A#1", "Zoë", "<a&$>"], Path("s.fam").read_text()
    for number, iid in enumerate(ids, 1):
        text = text.replace(f"\tid{number}\t", f"\t{iid}\t")
    Path("s.fam").write_text(text, encoding="utf-8")
    fit()
    assert [line.split("\t")[1] for line in Path("gpk.pred.tsv").read_text("utf-8").splitlines()[1:7]] == ids


def test_an_input_is_never_overwritten(fit):
    shutil.copy("s.covar", "gpk.pred.tsv")
    assert "would overwrite an input" in fit("--covar", "gpk.pred.tsv", "--covar-name", "sex", status=2)
    assert Path("gpk.pred.tsv").read_text() == Path("s.covar").read_text()


def test_a_folder_in_the_way_stops_every_output(fit):
    Path("gpk.pred.tsv").mkdir()
    assert "which is a folder" in fit(status=2)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_write_leaves_earlier_results_intact(fit, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    Path("gpk.pred.tsv").write_text("earlier")
    monkeypatch.setattr("gpkernels.models.fitted.write_archive", fail)
    assert "No output was changed" in fit("--overwrite", status=1)
    assert Path("gpk.pred.tsv").read_text() == "earlier"
