"""What a run may replace, what repeated flags mean, and what a fit says about itself."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from tests.support import read_tsv


@pytest.fixture
def run(cli, small, small_prefix):
    """A command on the small cohort, with the trait `y` and any further columns."""

    def run(command, *arguments, status=0, **columns):
        pd.DataFrame({"y": small.phenotypes["trait1"]}).assign(**columns).to_csv("y.csv")
        tables = ["--pheno", "y.csv"] * (command in ("fit", "cv", "gwas"))
        return cli(command, "--bfile", small_prefix, *tables, *arguments, status=status)

    return run


def summary():
    return json.loads(Path("gpk.json").read_text())["traits"]["y"]


def test_commands_share_a_prefix_but_not_a_file(run):
    run("fit")
    run("grm")
    run("fit")
    before = Path("gpk.pred.tsv").read_text()
    assert "gpk.pred.tsv was written by `gpk fit`" in run("predict", "gpk.model", status=2)
    assert Path("gpk.pred.tsv").read_text() == before
    run("predict", "gpk.model", "--overwrite")
    assert "written by `gpk predict`" in run("fit", status=2)


def test_a_copied_output_is_still_ours_but_an_edited_one_is_not(run):
    run("grm", "--out", "a/k")
    shutil.copytree("a", "b", copy_function=shutil.copy)
    run("grm", "--out", "b/k")
    Path("b/k.grm.id").write_text(Path("b/k.grm.id").read_text().replace("id1\t", "me1\t").replace("id2", "me2"))
    assert "has changed since" in run("grm", "--out", "b/k", status=2)


def test_the_stop_comes_before_the_genotypes_are_read(cli):
    Path("gpk.effects.tsv").write_text("mine")
    Path("gpk.json").write_text("[not ours")
    assert "--overwrite" in cli("fit", "--bfile", "absent", status=2)


def test_a_rerun_removes_only_its_own_unchanged_leftovers(run):
    run("fit", z=np.arange(203) % 11)
    Path("gpk.z.hsq").write_text("annotated")
    Path("gpk.notes").write_text("mine")
    run("fit", "--kind", "ibs")
    assert {path.name for path in Path().glob("gpk.*")} == {
        f"gpk.{suffix}" for suffix in ("pred.tsv", "samples.tsv", "hsq", "json", "log", "z.hsq", "notes")
    }


def test_an_earlier_output_that_is_now_an_input_stays(run, cli):
    run("qc")
    cli("qc", "--bfile", "gpk", "--no-bed")
    assert gpk.read_plink("gpk").n_samples == 203


def test_only_state_files_leave_a_checkpoint_folder(run):
    (folder := Path("gpk.checkpoint")).mkdir()
    for name in ("notes.txt", "my.state", f"{'0' * 24}-all.state"):
        (folder / name).touch()
    run("fit")
    assert {path.name for path in folder.iterdir()} == {"notes.txt", "my.state"}


def test_a_model_with_training_genotypes_is_written_only_on_request(run):
    cases = {"y": np.arange(203) % 2}
    run("fit", "--model", "svm", "--save-genotypes", **cases)
    assert gpk.load_model("gpk.model").holds_genotypes
    assert "--save-genotypes" in run("fit", "--model", "svm", "--quiet", **cases)
    assert not Path("gpk.model").exists()


def test_lists_and_tables_add_up(run, small):
    ids = small.phenotypes.index
    pd.DataFrame({"age": np.arange(203) % 7}, ids).to_csv("age.csv")
    pd.DataFrame({"pen": np.resize(["a", "b"], 203)}, ids).to_csv("pen.csv")
    run("fit", "--covar", "age.csv", "--covar", "pen.csv", "--not-chr", 1, "--not-chr=3")
    assert list(summary()["fixed_effects"]) == ["intercept", "age", "pen=b"]
    variants = small.genotypes.variants[small.genotypes.variances > 0]
    assert summary()["chromosomes"] == {"2": (variants["CHROM"] == "2").sum()}
    assert "--maf is given 2 times" in run("qc", "--maf", 0.1, "--maf=0.2", status=2)


def test_a_fit_says_why_each_sample_was_not_used(run, small):
    def blank(k):
        return np.where(np.arange(203) == k, np.nan, 1 + np.arange(203) % 5)

    run(
        "fit",
        "--covar-name",
        "age",
        "--weights",
        "w",
        y=small.phenotypes["trait1"] * blank(0),
        age=blank(1),
        w=blank(2),
    )
    unused = read_tsv("gpk.samples.tsv").query("not used")
    expected = {"id1": "no phenotype", "id2": "no covariate age", "id3": "no weight"}
    assert dict(zip(unused["IID"], unused["reason"])) == expected
    assert summary()["left_out"] == dict.fromkeys(expected.values(), 1) and summary()["n"] == 200


def test_filters_add_up_and_are_named_as_reasons(run, small):
    for name, text in {"a": "id1\nid2\n", "b": "id3\n", "c": "snp1\n", "d": "snp2\nsnp3\n"}.items():
        Path(name).write_text(text)
    run("fit", "--remove", "a", "--remove", "b", "--exclude", "c", "--exclude", "d")
    unused = read_tsv("gpk.samples.tsv").query("not used")
    assert list(unused["IID"]) == ["id1", "id2", "id3"] and summary()["left_out"] == {"--remove": 3}
    assert list(read_tsv("gpk.effects.tsv")["ID"]) == list(small.genotypes.variants["ID"][3:])


def test_regions_add_up_from_files_and_text(run, small):
    Path("regions").write_text("1 1 900000000\n")
    run("qc", "--exclude-region", "regions", "--exclude-region", "2:0-900Mb")
    assert set(gpk.read_plink("gpk").variants["CHROM"]) == {"3"}


def test_predictions_name_their_scale(run, small):
    run("fit", "--out", "plain")
    run("fit", "--transform", "log", y=np.exp(small.phenotypes["trait1"]))
    run("predict", "gpk.model", "--out", "new")
    for table in map(read_tsv, ("gpk.pred.tsv", "new.pred.tsv")):
        np.testing.assert_allclose(table["prediction"], read_tsv("plain.pred.tsv")["prediction"], atol=1e-4)
        assert set(table["scale"]) == {"log"}


def test_a_mistyped_fold(run):
    output = run("cv", "--folds", "fold", fold=["11", *np.resize(["1", "2", "3"], 202)], status=2)
    assert "'11' makes a fold of one sample, 'id1'" in output


def test_names_in_any_script_draw_without_warnings(run):
    with warnings.catch_warnings(action="error"):
        run("gwas", "--pheno-name", "收量 उपज", **{"收量 उपज": np.arange(203) % 11})
    assert len(list(Path().glob("*.png"))) == 2
