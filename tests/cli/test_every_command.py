"""The rules for users' files hold in each command that reads them, and not only in `fit`."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.runtime import PROGRAM_MEGABYTES
from tests.support import cpu_only, read_tsv

# Each command's arguments and its main output.
COMMANDS = {
    "fit": ("fit", ".pred.tsv"),
    "cv": ("cv --folds 3", ".pred.tsv"),
    "gwas": ("gwas --no-plots", ".gwas.tsv"),
    "select": ("select --select pvalue --sizes 20", ".rank.tsv"),
    "predict": ("predict saved.model", ".pred.tsv"),
    "project": ("project saved.pca --no-plots", ".eigenvec"),
    "pca": ("pca --pcs 2 --no-plots", ".eigenvec"),
    "grm": ("grm", ".grm.id"),
    "qc": ("qc", ".fam"),
    "blocks": ("blocks", ".blocks.det"),
}
WITH_TRAITS = ["fit", "cv", "gwas", "select"]
ODD_IDS = ["007", "10E1", "NA", "A#1", "Zoë", "<a&$>"]


@pytest.fixture(scope="module")
def files(small, small_prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for suffix in (".bed", ".bim", ".fam"):
        shutil.copy(f"{small_prefix}{suffix}", folder / f"s{suffix}")
    gpk.GBLUP().fit(small.genotypes, small.phenotypes["trait1"]).save(folder / "saved.model")
    gpk.pca(small.genotypes, 2).save(folder / "saved.pca")
    return folder


@pytest.fixture
def table(small):
    return pd.DataFrame({"y": small.phenotypes["trait1"].round(3)}).rename_axis("IID")


@pytest.fixture
def run(cli, files, table):
    shutil.copytree(files, ".", dirs_exist_ok=True)
    table.to_csv("t.csv")

    def run(command, *arguments, status=0):
        traits = ["--pheno", "t.csv"] * (command in WITH_TRAITS)
        return cli(*COMMANDS[command][0].split(), "--bfile", "s", *traits, *arguments, status=status)

    return run


def result(command):
    return Path(f"gpk{COMMANDS[command][1]}")


def rewrite(name, change):
    change(pd.read_csv(name, sep="\t", header=None, dtype=str)).to_csv(
        name, sep=" ", header=False, index=False, lineterminator="\r\n"
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_bad_files_are_refused_and_nothing_is_written(run, command):
    Path("strangers").write_text("nobody\n")
    shutil.copy("s.fam", result(command))
    before = set(Path().iterdir())
    for flag in ("--keep", "--remove", "--extract", "--exclude"):
        assert "strangers: none of its" in run(command, flag, "strangers", "--overwrite", status=2)
    assert "s.bed is not text" in run(command, "--keep", "s.bed", "--overwrite", status=2)
    assert "--overwrite" in run(command, status=2)
    assert "would overwrite an input" in run(command, "--keep", result(command), status=2)
    os.truncate("s.bed", 30_000)
    assert "s.bed has 30,000 bytes" in run(command, "--overwrite", status=2)
    assert set(Path().iterdir()) == before and result(command).read_text() == Path("s.fam").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_leaves_earlier_results(run, command, monkeypatch):
    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    result(command).write_text("earlier")
    before = set(Path().iterdir())
    monkeypatch.setattr("gpkernels_cli.run._plain", fail)  # the last step before the outputs take their names
    assert "No output was changed" in run(command, "--overwrite", status=1)
    assert result(command).read_text() == "earlier" and set(Path().iterdir()) == before


@pytest.mark.parametrize("command", COMMANDS)
def test_an_untidy_fileset_gives_finite_results_under_its_own_ids(run, table, command):
    ids = [*ODD_IDS, *table.index[len(ODD_IDS) :]]
    table.set_axis(pd.Index(ids, name="IID")).to_csv("t.csv")

    def fam(columns):
        columns[1], columns[2], columns[4], columns[6] = ids, "absent", "NA", "extra"
        return columns

    def bim(columns):
        columns.loc[:9, 0], columns.loc[10:19, 3], columns.loc[20:24, 3] = "scaffold_12", "0", "-9"
        columns.loc[30:39, 1], columns.loc[40:44, 1], columns.loc[50, 4] = ".", "twin", "0"
        columns.loc[60:69, 3] = columns.loc[69:60:-1, 3].to_numpy()
        return columns

    rewrite("s.fam", fam)
    rewrite("s.bim", bim)
    calls = np.memmap("s.bed", np.uint8, "r+", offset=3).reshape(600, -1)
    calls[50], calls[51], calls[52] = 0xFF, 0x55, 0xAA  # monomorphic, missing, heterozygous
    run(command)

    text = result(command).read_text("utf-8")
    if command in ("gwas", "select", "blocks"):
        found = read_tsv(result(command))
        if command == "gwas":
            assert len(found) == 600 and found["P"][50:53].isna().all()
            assert found["P"].notna().equals(found["STATUS"] == "OK")
        else:
            assert found.notna().all(axis=None)
    else:
        rows = [line.split("\t") for line in text.splitlines()]
        assert set(ODD_IDS) <= {cell for row in rows for cell in row}
        if command not in ("qc", "grm"):
            assert not {"NA", "nan", "inf"} & {cell for row in rows for cell in row[rows[0].index("IID") + 1 :]}


@pytest.mark.parametrize("command", WITH_TRAITS)
def test_a_spreadsheets_table_gives_the_clean_result(run, table, command):
    table = table.assign(herd=np.resize(["North farm", "South"], 203), age=np.arange(203) % 7 + 0.5)
    table.iloc[3, 0] = table.iloc[5, 2] = np.nan
    table.to_csv("t.csv", na_rep="NA")
    run(command, "--covar-name", "herd,age")
    clean = result(command).read_text()

    table.loc["stranger"] = [1.0, "South", 2.5]
    untidy = table.assign(months=12 * table["age"], y=table["y"].fillna(-9)).rename_axis("Ear tag")[::-1]
    text = "Trial 2;;;;\r\n;;;;\r\n" + untidy.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    Path("t.csv").write_bytes(text.rstrip().encode("utf-8-sig"))
    output = run(command, "--covar-name", "herd,age,months")
    assert result(command).read_text() == clean
    for report in ("1 not in the genotypes", "-9 read as missing", "lack a covariate", "columns: 'months'"):
        assert report in output


@pytest.mark.parametrize("command", WITH_TRAITS)
def test_tables_are_refused_alike(run, table, command):
    for changed, message in [
        (table.assign(y=["1.2x", *range(202)]), "t.csv, line 2, column 'y': '1.2x'"),
        (table.assign(y=np.arange(203) - 9), "--minus-nine"),
        (table.assign(y=np.arange(203) % 3), "--trait-type"),
        (table.assign(y="case"), "only the value 'case'"),
        (pd.concat([table, table[:1]]), "'id1' is on lines 2 and 205"),
        (pd.concat([table, table[:1].rename(index=str.upper)]), "'ID1', 'id1' and the genotyped 'id1'"),
        (table.assign(y=table["y"].mask(table.index == "id7", 9999)), "--missing-value 9999"),
        (table.assign(y=table["y"].mask(table.index == "id7", 184)), "184 for sample 'id7'"),
        (table.assign(y=np.where(table["y"] > 0, "tall", "short")), "--case"),
    ]:
        changed.to_csv("t.csv")
        assert message in run(command, status=2)


@pytest.mark.parametrize("command", WITH_TRAITS)
def test_one_failed_trait_leaves_the_others_whose_names_stay_text(run, table, command):
    name = "<b>&$x_$"
    table.rename(columns={"y": name}).assign(flat=1.5).to_csv("t.csv")
    assert "flat failed" in run(command, status=2)
    assert set(read_tsv(result(command))["trait"]) == {name}
    assert list(json.loads(Path("gpk.json").read_text())["failed_traits"]) == ["flat"]
    if command == "cv":
        assert "<b>&" not in (page := Path("gpk.html").read_text("utf-8")) and "&lt;b&gt;&amp;$x_$" in page


def test_dollar_signs_in_plots_are_not_formulas(run, cli, table):
    name = "$x_$"  # which Matplotlib could not parse
    table.rename(columns={"y": name}).to_csv("t.csv")
    table.assign(y=name).to_csv("groups.csv")
    cli("gwas", "--bfile", "s", "--pheno", "t.csv")
    cli("pca", "--bfile", "s", "--pcs", 2, "--groups", "groups.csv")
    assert len(list(Path().glob("gpk.*.png"))) == 4


@pytest.mark.parametrize("command", ["fit", "cv", "gwas", "select", "pca"])
@cpu_only
def test_too_little_memory_is_refused_with_the_need(run, command):
    assert "MB of memory" in run(command, "--memory", PROGRAM_MEGABYTES + 1, status=2)


def test_a_grm_is_refused_when_not_even_a_strip_fits(cli):
    cli("simulate", "--samples", 400, "--snps", 50, "--out", "taller")
    assert "MB of memory" in cli("grm", "--bfile", "taller", "--memory", PROGRAM_MEGABYTES + 1, status=2)


def test_folds_and_groups_from_r(run, cli, table):
    labels = dict(zip(table.index, np.arange(203) % 3 + 1))
    rows = [f'"{k}" "{iid}" {label}' for k, (iid, label) in enumerate(reversed(labels.items()), 1)]
    Path("labels").write_text("\n".join(['"animal" "set"', *rows]))
    for flags in (["--folds"], ["--folds", 3, "--groups"]):
        cli("cv", "--bfile", "s", "--pheno", "t.csv", *flags, "labels")
        found = read_tsv("gpk.pred.tsv")
        assert len(found) == 203 and len(set(zip(found["fold"], found["IID"].map(labels)))) == 3


@pytest.mark.parametrize("command", ["predict", "project"])
def test_another_cohort_is_matched_alike(run, small, command):
    run(command)
    expected, geno = read_tsv(result(command)), small.genotypes
    swapped = geno.variants.assign(A1=geno.variants["A2"], A2=geno.variants["A1"], ID=".")
    swapped["CHROM"] = "chr" + swapped["CHROM"]
    alone = gpk.Genotypes.from_matrix(2 - geno.to_numpy()[:1, ::-1], geno.samples[:1], swapped[::-1])
    gpk.write_plink(alone, "s")
    called = ~np.isnan(geno.to_numpy()[0, geno.variances > 0])
    assert f": {called.sum()} swapped, {np.sum(~called)} uncalled" in run(command)
    pd.testing.assert_frame_equal(read_tsv(result(command)), expected[:1], atol=1e-5)
    assert "--min-overlap" in run(command, "--chr", 1, status=2)


@pytest.mark.parametrize(("command", "name"), [("predict", "saved.model"), ("project", "saved.pca")])
def test_a_truncated_model_is_refused(run, command, name):
    os.truncate(name, 2000)
    assert f"{name} is not a gpkernels" in run(command, status=2)
