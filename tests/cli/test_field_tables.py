"""Tables as breeders keep them: free-text names, and families and folds beside the traits."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from tests.support import read_tsv

YIELD = "Yield, t/ha"


@pytest.fixture
def lines(cli, small):
    """Writes a marker table and a table of traits with any further columns, and returns their flags."""
    index = pd.Index([f"KAUZ/PASTOR {k}" for k in range(203)], name="Line")
    pd.DataFrame(small.genotypes.to_numpy(), index).add_prefix("m").to_csv("m.csv")

    def write(**columns):
        pd.DataFrame({YIELD: small.phenotypes["trait1"].to_numpy(), **columns}, index).to_csv("y.csv")
        return "--marker-table", "m.csv", "--pheno", "y.csv"

    return write


def test_a_family_column_stands_in_for_absent_fids(cli, lines):
    cli("cv", *lines(Family=np.arange(203) % 7), "--groups", "Family", "--folds", 3)
    held_out = read_tsv("gpk.pred.tsv")
    family = held_out["IID"].str.split().str[1].astype(int) % 7
    assert (held_out.groupby(family)["fold"].nunique() == 1).all()


def test_a_family_column_must_agree_with_real_fids(cli, small, small_prefix):
    for family, status in ((np.arange(203) % 7, 2), ("F" + small.genotypes.samples["FID"].to_numpy(), 0)):
        small.phenotypes[["trait1"]].assign(Family=family).to_csv("y.csv")
        output = cli("fit", "--bfile", small_prefix, "--pheno", "y.csv", "--groups", "Family", status=status)
        assert ("--groups FID" in output) == bool(status)


def test_one_fold_from_a_column_has_an_interval_like_fishers(cli, lines, small):
    output = cli("cv", *lines(young=np.where(np.arange(203) >= 150, "yes", "")), "--folds", "young")
    held_out = read_tsv("gpk.pred.tsv")
    assert len(held_out) == 53 and "(mean of the folds)" in output
    r = np.corrcoef(held_out["genetic_value"], small.phenotypes["trait1"][150:])[0, 1]
    bounds = np.array(re.search(r"95% CI (\S+) to (\S+)\)", output).groups(), float)
    assert bounds == pytest.approx(np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / 50**0.5), abs=0.08)


def test_a_transposed_marker_table_is_named(cli, lines):
    flags = lines()
    pd.read_csv("m.csv", index_col=0).T.to_csv("m.csv")
    assert "a row per sample and not per marker" in cli("fit", *flags, status=2)


def test_predict_names_a_coding_unlike_the_training_one(cli):
    cohort = gpk.simulate(203, 600, inbred=True, populations=2, missing_rate=0)
    lines = pd.DataFrame(cohort.genotypes.to_numpy() // 2, cohort.genotypes.samples["IID"]).add_prefix("m")
    for name, table in {"all": lines, "one": lines[:1], "other_allele": 1 - lines}.items():
        table.to_csv(f"{name}.csv")
    cohort.phenotypes[["trait1"]].to_csv("y.csv")
    cli("fit", "--marker-table", "all.csv", "--marker-coding", "0/1", "--pheno", "y.csv", "--out", "m")

    def predict(name, coding, status=2):
        return cli("predict", "m.model", "--marker-table", f"{name}.csv", "--marker-coding", coding, status=status)

    for name in ("all", "one"):
        assert "Warning" not in predict(name, "0/1", status=0)
        assert all("--marker-coding" in predict(name, wrong) for wrong in ("0/1/2", "-1/0/1"))
    assert "count the same allele" in predict("other_allele", "0/1")


def test_a_table_read_twice_is_described_once(cli, lines):
    flags = lines(w=1.0, age=np.arange(203) % 5)
    pd.read_csv("y.csv")[:-3].to_csv("y.csv", index=False)
    assert cli("fit", *flags, "--weights", "w", "--covar-name", "age").count("200 samples matched") == 1


def test_a_file_of_folds_names_the_column_taken(cli, lines):
    flags = *lines(), "--folds", "folds.csv"
    pd.read_csv("y.csv")[["Line"]].assign(year=np.arange(203) % 3, fold=1).to_csv("folds.csv", index=False)
    assert "first of its 2 columns, 'year'" in cli("cv", *flags)


def test_a_name_with_a_comma_can_be_chosen(cli, lines):
    refusal = cli("fit", *lines(other=range(203)), "--pheno-name", YIELD, status=2)
    cli("fit", *lines(other=range(203)), "--pheno-name", re.search("quotes: '(.*)'", refusal)[1])
    assert set(read_tsv("gpk.pred.tsv")["trait"]) == {YIELD}


def test_forward_validation_by_replicating_in_the_same_file(cli, lines):
    Path("older.txt").write_text("".join(f"KAUZ/PASTOR {k}\n" for k in range(150)))
    cli("cv", *lines(), "--keep", "older.txt", "--replication", "m.csv", "--folds", 3)
    held_out = read_tsv("gpk.pred.tsv")
    assert held_out.groupby("cohort")["IID"].nunique().to_dict() == {"cv": 150, "replication": 53}


def test_the_log_tells_slopes_from_factors(cli, lines):
    output = cli(
        "fit", *lines(herd=np.arange(203) % 5, year=np.arange(203) % 3), "--covar-name", "herd,year", "--factor", "year"
    )
    assert "one slope each: 'herd'" in output and "as factors: 'year' (3 levels)" in output


def test_qc_says_how_to_keep_names_with_spaces(cli, lines):
    assert "--no-bed" in cli("qc", *lines()[:2], status=2)
