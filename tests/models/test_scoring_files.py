import gzip
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpkernels as gpk
from tests.support import read_tsv

needs_plink = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")


@pytest.fixture(scope="module")
def model(small):
    return gpk.GBLUP().fit(small.genotypes, small.phenotypes, pcs=2)


@pytest.fixture(scope="module")
def swapped(small):
    """The same calls, missing ones included, with every other SNP counting A2."""
    geno = small.genotypes
    x, variants = geno.to_numpy(), geno.variants.copy()
    x[:, ::2] = 2 - x[:, ::2]
    variants.loc[::2, ["A1", "A2"]] = variants.loc[::2, ["A2", "A1"]].to_numpy()
    return gpk.Genotypes.from_matrix(x, geno.samples, variants)


def genetic_values(model, trait):
    return model.fitted.query("trait == @trait")["genetic_value"].to_numpy()


def plink2(*arguments):
    subprocess.run(["plink2", "--threads", "1", "--memory", "700", *map(str, arguments)], check=True)


def test_the_plink_files_give_the_genetic_values_less_a_constant(model, small, tmp_path):
    score = gpk.write_plink_score(model, tmp_path / "out")
    weights, frequencies = read_tsv(tmp_path / "out.score.tsv"), read_tsv(tmp_path / "out.afreq")
    x = pd.DataFrame(small.genotypes.to_numpy(), columns=small.genotypes.variants["ID"])[weights["ID"]]
    x = x.fillna(2 * frequencies.set_index("#ID")["ALT_FREQS"]).to_numpy(float)
    assert weights["A1"].equals(frequencies["ALT"])
    for trait, constant in score.constants.items():
        np.testing.assert_allclose(x @ weights[trait] - constant, genetic_values(model, trait), atol=1e-4)


@needs_plink
@pytest.mark.parametrize("name", [None, ".", "twin"])
def test_plink_agrees(model, swapped, tmp_path, name):
    ids = model.variants["ID"].mask((model.variants.index % 3 == 0) & bool(name), name)
    score = gpk.write_plink_score(replace(model, variants=model.variants.assign(ID=ids)), tmp_path / "out")
    target = gpk.Genotypes.from_matrix(swapped.to_numpy()[:9], swapped.samples[:9], swapped.variants.assign(ID=ids))
    gpk.write_plink(target, tmp_path / "new")
    plink2("--bfile", tmp_path / "new", *score.arguments, "--out", tmp_path / "new")
    sums = read_tsv(tmp_path / "new.sscore")
    for trait, column in score.columns.items():
        np.testing.assert_allclose(sums[column] - score.constants[trait], genetic_values(model, trait)[:9], atol=1e-4)


@needs_plink
def test_plink_reads_our_principal_components(cli, small, small_prefix):
    cli("pca", "--bfile", small_prefix, "--pcs", 2, "--out", "pc")
    plink2("--bfile", small_prefix, "--pheno", f"{small_prefix}.pheno", "--covar", "pc.eigenvec", "--glm", "omit-ref")
    theirs = read_tsv("plink2.trait1.glm.linear").head(3).set_index("TEST")["BETA"]
    x = np.column_stack([np.ones(203), small.genotypes.to_numpy()[:, 0], read_tsv("pc.eigenvec")[["PC1", "PC2"]]])
    called = ~np.isnan(x[:, 1])
    expected = np.linalg.lstsq(x[called], small.phenotypes["trait1"][called])[0]
    np.testing.assert_allclose(theirs[["ADD", "PC1", "PC2"]], expected[1:], rtol=1e-3)


@pytest.mark.parametrize("name", ["score.txt", "score.txt.gz"])
def test_a_catalog_file_predicts_as_its_model_does(model, swapped, tmp_path, name):
    constant = gpk.write_pgs(model, tmp_path / name, "trait2", "GRCh38")
    score = gpk.read_pgs(tmp_path / name)
    table = score.predict(swapped)
    assert score.metadata["genome_build"] == "GRCh38" and score.name == "trait2"
    np.testing.assert_allclose(table["genetic_value"], genetic_values(model, "trait2"), atol=1e-4)
    np.testing.assert_allclose(table["prediction"] - table["genetic_value"], constant)


def test_what_cannot_be_exported_is_refused(model, small, tmp_path):
    forest = gpk.RandomForest(trees=2).fit(small.genotypes, small.phenotypes["trait1"])
    for refused, message in [
        (forest, "Model rf is not one weighted sum"),
        (replace(model, variants=model.variants.assign(A1="0")), "no allele names"),
        (replace(model, variants=model.variants.assign(ID=".", POS=0)), "Name them"),
    ]:
        with pytest.raises(gpk.InputError, match=message):
            gpk.write_pgs(refused, tmp_path / "out.txt", "trait1")
        with pytest.raises(gpk.InputError, match=message):
            gpk.write_plink_score(refused, tmp_path / "out")
    with pytest.raises(gpk.InputError, match="Name one of the model's traits"):
        gpk.write_pgs(model, tmp_path / "out.txt")
    assert not list(tmp_path.iterdir())


def test_export_and_predict_commands(cli, model, small, small_prefix):
    model.save("fit.model")
    assert "--read-freq out/s.afreq --score out/s.score.tsv" in cli("export", "fit.model", "--out", "out/s")
    with gzip.open("out/s.trait1.pgs.txt.gz", "rt") as file:
        assert "#format_version=2.0\n" in file.readlines()
    cli("predict", "out/s.trait1.pgs.txt.gz", "--bfile", small_prefix, "--out", "new")
    np.testing.assert_allclose(read_tsv("new.pred.tsv")["genetic_value"], genetic_values(model, "trait1"), atol=1e-4)


CALLS = np.array([[0, 1, 2], [1, 2, 0], [2, np.nan, 1], [1, 0, 1]])
VARIANTS = {"CHROM": "chr1", "POS": [10, 20, 30], "ID": ["rs1", "rs2", "rs3"], "A1": [*"ACA"], "A2": [*"GAT"]}
COLUMNS = {
    "rsID": "rs1 rs2 rs3",
    "chr_name": "1 1 1",
    "chr_position": "10 20 30",
    "effect_allele": "A A A",
    "other_allele": "G C T",
    "effect_weight": "1 10 100",
}


def catalog_text(**changes):
    columns = {name: cells.split(" ") for name, cells in (COLUMNS | changes).items() if cells is not None}
    rows = ["\t".join(row) for row in [columns, *zip(*columns.values())]]
    return "\n".join(["###TITLE", "#pgs_id=PGS0", "#variants_number=3", *rows, ""])


def apply(path, text, **options):
    path.write_bytes(text.encode())
    enough_for_a_mean = gpk.Genotypes.from_matrix(np.tile(CALLS, (13, 1)), variants=pd.DataFrame(VARIANTS))
    return gpk.read_pgs(path).predict(enough_for_a_mean, **options).head(len(CALLS))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"rsID": None},
        {"chr_name": None, "chr_position": None},
        {"other_allele": None},
        {"rsID": " rs2 ", "chr_position": "10  30"},
        {"is_dominant": "False FALSE ", "dosage_1_weight": "  "},
        {"rsID": None, "chr_position": "20 30 10", "hm_chr": "1 1 1", "hm_pos": "10 20 30"},
        {"rsID": "x y z", "hm_rsID": "rs1 rs2 rs3", "hm_chr": "  ", "hm_pos": "  "},
        {"other_allele": None, "hm_inferOtherAllele": "G C/G "},
    ],
)
def test_every_layout_gives_the_sum_of_dosages(tmp_path, changes):
    table = apply(tmp_path / "s.txt", catalog_text(**changes).replace("\n", "\r\n"))
    np.testing.assert_allclose(table["prediction"], [210, 1, 112, 121], atol=1e-4)
    assert table["genetic_value"].equals(table["prediction"]) and set(table["trait"]) == {"PGS0"}


def test_stated_frequencies_fill_missing_calls_and_absent_variants(tmp_path):
    text = catalog_text(rsID="rs9 rs2 rs3", chr_position="99 20 30", allelefrequency_effect="0.25 0.1 0.5")
    table = apply(tmp_path / "s.txt", text)
    np.testing.assert_allclose(table["prediction"], [210.5, 0.5, 102.5, 120.5], atol=1e-4)
    np.testing.assert_allclose(table["prediction"] - table["genetic_value"], 102.5)


def test_without_other_alleles_a_strand_flip_still_drops_palindromes(tmp_path):
    text = catalog_text(effect_allele="T T T", other_allele=None)
    table = apply(tmp_path / "s.txt", text, min_overlap=0)
    assert (table.attrs["matching"]["flipped"], table.attrs["matching"]["ambiguous"]) == (2, 1)
    np.testing.assert_allclose(table["prediction"], [10, 1, 12, 21], atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"is_recessive": "False True False"}, "line 6: is_recessive is 'True'. Only additive"),
        ({"is_interaction": "TRUE  "}, "line 5: is_interaction"),
        ({"effect_weight": None, "dosage_0_weight": "0 0 0"}, "dosage_0_weight is '0'. Only additive"),
        ({"effect_weight": "1 1,5 2"}, "line 6: effect_weight is '1,5'"),
        ({"effect_weight": "1 2 inf"}, "line 7: effect_weight is 'inf'"),
        ({"effect_weight": "1 2 "}, "line 7: effect_weight is empty"),
        ({"effect_allele": None}, "no column effect_allele"),
        ({"chr_position": "1.5 2 3"}, "whole number"),
        ({"allelefrequency_effect": "0 1 40"}, "between 0 and 1"),
        ({"rsID": None, "chr_name": None}, "no variant has an rsID"),
        ({"rsID": "rs1\tx rs2 rs3"}, "line 5: found 7 fields"),
        ({"rsID": None, "chr_name": "2 2 2"}, "cover only 0.0%"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, changes, message):
    with pytest.raises(gpk.InputError, match=message):
        apply(tmp_path / "s.txt", catalog_text(**changes))


PIECES = st.sampled_from(["", "\t", "\n", "\r", "#", "=", "\0", "-", ".", "NA", "e99", "9" * 25, "\thm_pos", "\trsID"])
EDITS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 12), PIECES | st.text(max_size=3)), max_size=4)


@settings(max_examples=40)
@given(EDITS)
def test_any_damage_gives_finite_scores_or_a_clear_error(tmp_path_factory, edits):
    text = catalog_text(allelefrequency_effect="0.5 0.1 ")
    for start, length, piece in edits:
        text = text[:start] + piece + text[start + length :]
    try:
        table = apply(tmp_path_factory.getbasetemp() / "fuzzed.txt", text, min_overlap=0)
    except gpk.InputError as error:
        assert "fuzzed.txt" in str(error) or "cover only" in str(error)
    else:
        assert np.isfinite(table[["genetic_value", "prediction"]]).all(axis=None)


@given(st.binary(max_size=40), st.integers(0, 200))
def test_damaged_compression_is_a_clear_error(tmp_path_factory, junk, length):
    path = tmp_path_factory.getbasetemp() / "fuzzed.txt.gz"
    path.write_bytes(gzip.compress(catalog_text().encode(), mtime=0)[:-9][:length] + junk)
    with pytest.raises(gpk.InputError, match="fuzzed"):
        gpk.read_pgs(path)
