"""Genotype files as pipelines leave them: each gives the right calls, or a stop that names the cause."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.data import scratch
from tests.genotype_files import as_calls, cohort, write_vcf
from tests.support import read_tsv

pytest.importorskip("cyvcf2")


@pytest.mark.parametrize(("samples", "lost"), [(40, 1), (40, 3), (39, 2), (38, 1)])
def test_a_fam_that_lost_lines_is_refused(tmp_path, samples, lost):
    gpk.write_plink(cohort(samples, 30), tmp_path / "g")
    lines = (tmp_path / "g.fam").read_text().splitlines(keepends=True)
    (tmp_path / "g.fam").write_text("".join(lines[lost:]))
    with pytest.raises(gpk.InputError, match=r"g\.fam lost a line"):
        gpk.read_plink(tmp_path / "g")


@pytest.mark.parametrize("padding", [0x54, 0xFC])
def test_any_constant_padding_is_read(tmp_path, padding):
    gpk.write_plink(geno := cohort(1, 30), tmp_path / "g")
    content = (tmp_path / "g.bed").read_bytes()
    (tmp_path / "g.bed").write_bytes(content[:3] + bytes(byte | padding for byte in content[3:]))
    np.testing.assert_array_equal(gpk.read_plink(tmp_path / "g").to_numpy(), geno.to_numpy())


def with_dosages(path, counts, dosages):
    cells = np.char.add(as_calls(counts), np.char.mod(":%.3f", dosages))
    return write_vcf(path, [(1, k + 1, "A", "G", " ".join(row)) for k, row in enumerate(cells.T)], "GT:DS")


@pytest.mark.parametrize("samples", [6, 60])
@pytest.mark.parametrize("fault", [lambda x: 2 - x, lambda x: x / 2, lambda x: 0 * x], ids=["other", "half", "zero"])
def test_dosages_that_contradict_the_calls_are_refused(tmp_path, samples, fault):
    x = cohort(samples, 30).to_numpy()
    path = with_dosages(tmp_path / "g.vcf", x, fault(x))
    with pytest.raises(gpk.InputError, match=r"line \d+ .*GT has .* but DS is .*--hard-calls"):
        gpk.read_vcf(path)
    np.testing.assert_array_equal(gpk.read_vcf(path, hard_calls=True).to_numpy(), x)


def test_poor_imputation_is_no_contradiction_but_one_reversed_record_is(tmp_path):
    x = cohort(60, 30).to_numpy()
    shrunk = 1 + 0.1 * (x - 1)
    np.testing.assert_allclose(gpk.read_vcf(with_dosages(tmp_path / "g.vcf", x, shrunk)).to_numpy(), shrunk, atol=1e-6)
    shrunk[:, 7] = 2 - x[:, 7]
    with pytest.raises(gpk.InputError, match=r"\(1:8\)"):
        gpk.read_vcf(with_dosages(tmp_path / "g.vcf", x, shrunk))


@pytest.mark.parametrize("block_values", [2, 2**20])
def test_a_dosage_without_a_call_has_the_ploidy_of_the_calls_around_it(tmp_path, monkeypatch, block_values):
    monkeypatch.setattr(scratch, "BLOCK_VALUES", block_values)
    unknown, diploid = ".:0.25 .:0.25", "0/1:1 0/1:1"
    cells = {1: [unknown, diploid], "X": [unknown, "1:1 0/1:1", unknown, diploid, unknown]}
    records = [(name, k + 1, "A", "G", row) for name, rows in cells.items() for k, row in enumerate(rows)]
    geno = gpk.read_vcf(write_vcf(tmp_path / "g.vcf", records, "GT:DS"))
    np.testing.assert_array_equal(geno.to_numpy(), [[0.25, 1, 0.5, 2, 0.5, 1, 0.25], [0.25, 1, 0.25, 1, 0.25, 1, 0.25]])


@pytest.mark.parametrize("joint", [0, 30], ids=["all merged", "half merged"])
def test_a_merge_of_variant_only_files_needs_its_flag(cli, joint):
    geno = cohort(60, 100)
    cells = as_calls(x := geno.to_numpy())
    cells[joint:][x[joint:] == 0] = "./."
    write_vcf("g.vcf", [(1, k + 1, "A", "G", " ".join(row)) for k, row in enumerate(cells.T)])
    assert "--absent-as-ref" in cli("qc", "--vcf", "g.vcf", status=2)
    cli("qc", "--vcf", "g.vcf", "--absent-as-ref")
    np.testing.assert_array_equal(gpk.read_plink("gpk").to_numpy(), x)


def test_hybrids_without_reference_calls_are_read(tmp_path):
    geno = gpk.read_vcf(write_vcf(tmp_path / "g.vcf", [(1, k + 1, "A", "G", "0/1 1/1") for k in range(50)]))
    assert geno.frequencies.tolist() == [0.75] * 50


def test_placeholders_and_reference_blocks_are_not_snps(tmp_path):
    records = [
        (1, 1, "A", "<NON_REF>", "0/0 0/0", "END=9"),
        (1, 10, "A", "G,*,<NON_REF>", "1/2 1/1"),
        (1, 11, "C", ".", "0/0 0/0", "END=20"),
        (1, 21, "C", "<*>", "0/0 0/0"),
    ]
    geno = gpk.read_vcf(write_vcf(tmp_path / "g.vcf", records))
    assert geno.variants["A1"].tolist() == ["G"] and geno.to_numpy().tolist() == [[1], [2]]


@pytest.mark.parametrize("ending", [b"\n", b" \n", b"\t\n", b" \r\n", b"\r\r\n"])
def test_positions_of_any_size_survive_any_line_end(tmp_path, ending):
    positions = [-1, 7, 2**31 + 5, 5 * 10**9]
    path = write_vcf(tmp_path / "g.vcf", [(1, position, "A", "G", "0/0 0/1") for position in positions])
    path.write_bytes(gzip.compress(path.read_bytes().replace(b"\n", ending)))
    gpk.write_plink(gpk.read_vcf(path), tmp_path / "g")
    geno = gpk.read_plink(tmp_path / "g")
    assert geno.variants["POS"].tolist() == positions and geno.samples["IID"].tolist() == ["s0", "s1"]
    assert geno.to_numpy().tolist() == [[0] * 4, [1] * 4]


def test_lone_carriage_returns_are_named(tmp_path):
    path = write_vcf(tmp_path / "g.vcf", [(1, 1, "A", "G", "0/0 0/1")])
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(gpk.InputError, match="carriage returns"):
        gpk.read_vcf(path)


def test_the_record_says_how_haploid_calls_were_coded(cli):
    write_vcf("g.vcf", [("X", 1, "A", "G", "1 0/1 0")])
    cli("qc", "--vcf", "g.vcf", "--chr", "X", "--out", "a")
    cli("grm", "--vcf", "g.vcf")
    coding = json.loads(Path("gpk.json").read_text())["genotype_coding"]
    assert (coding["haploid_calls"], coding["haploid_coding"]) == (2, "homozygous, 0 or 2")


@pytest.mark.parametrize(
    "ids", [["."] * 60, ["a", "b", "."] * 20, [str(60 - k) for k in range(60)]], ids=["dot", "twins", "numeric"]
)
def test_every_list_selects_the_same_snps_when_read_back(cli, ids):
    x = np.repeat(cohort(60, 30).to_numpy(), 2, axis=1)
    variants = pd.DataFrame({"CHROM": "1", "ID": ids, "POS": np.arange(60) // 3, "A1": "G", "A2": "A", "CM": range(60)})
    gpk.write_plink(geno := gpk.Genotypes.from_matrix(x, variants=variants), "g")
    cli("qc", "--bfile", "g", "--maf", 0.2, "--indep-pairwise", 10, 1, 0.9)
    kept = gpk.read_plink("gpk").variants["CM"].tolist()
    for filters in (
        {"extract": "gpk.prune.in"},
        {"exclude": "gpk.removed_snps.tsv"},
        {"exclude": "gpk.prune.out", "maf": 0.2},
    ):
        assert gpk.filter_genotypes(geno, **filters).variants["CM"].tolist() == kept
    assert 0 < len(kept) <= 30 and len(read_tsv("gpk.removed_snps.tsv")) == 60 - len(kept)
    (best,) = gpk.select(geno, x[:, 20] + np.linspace(0, 0.1, 60), sizes=[2]).lists.values()
    assert gpk.filter_genotypes(geno, extract=best).variants["CM"].tolist() == [20, 21]


def test_other_numbers_in_a_table_are_not_numeric_ids(tmp_path):
    geno = cohort(8, 30, ID=[str(k + 1) for k in range(30)])
    (tmp_path / "some.bim").write_text("1 7 0 25 A G\n1 9 0 900 A G\n2 12 0 950 A G\n")
    assert gpk.filter_genotypes(geno, extract=tmp_path / "some.bim").variants["ID"].tolist() == ["7", "9", "12"]


@pytest.mark.parametrize(("label", "asked"), [("23", "X"), ("23", "chrX"), ("chrX", "23"), ("X", "23-26"), ("26", "M")])
def test_a_sex_chromosome_is_found_under_its_other_name(label, asked):
    geno = cohort(8, 30, CHROM=["1"] * 20 + [label] * 10)
    assert gpk.filter_genotypes(geno, not_chr=asked).variants["CHROM"].tolist() == ["1"] * 20
    assert gpk.qc(geno, exclude_region=f"{asked.partition('-')[0]}:1-999").genotypes.n_snps == 20


@pytest.mark.parametrize("autosomes", [26, 30], ids=["sheep", "cattle"])
def test_x_is_not_a_23rd_autosome(autosomes):
    labels = [str(k + 1) for k in range(autosomes)] * 3
    with pytest.raises(gpk.InputError, match="Give its number"):
        gpk.filter_genotypes(cohort(8, len(labels), CHROM=labels), not_chr="X")
    named = cohort(8, len(labels) + 1, CHROM=[*labels, "X"])
    assert gpk.filter_genotypes(named, not_chr="X").variants["CHROM"].tolist() == labels


@pytest.mark.parametrize("command", ["pca", "grm", "qc", "blocks"])
def test_a_transposed_table_is_caught_without_phenotypes(cli, command):
    pd.DataFrame(cohort(50, 200).to_numpy().T).add_prefix("line").add_prefix("probe", axis=0).to_csv("g.csv")
    assert "row per marker" in cli(command, "--marker-table", "g.csv", status=2)


def test_upright_tables_pass_even_of_a_cross(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "g.csv"
    gametes = (rng.integers(2, size=(2, 80, 5, 1)) + np.cumsum(rng.random((2, 80, 5, 40)) < 0.02, axis=3)) % 2
    for x in (gametes.sum(axis=0).reshape(80, 200), cohort(200, 50).to_numpy()):
        pd.DataFrame(x).add_prefix("probe").add_prefix("line", axis=0).to_csv(path)
        np.testing.assert_array_equal(gpk.read_marker_table(path).to_numpy(), x)
    pd.DataFrame(x).to_csv(path, index_label="SNP")
    with pytest.raises(gpk.InputError, match="headed 'SNP'"):
        gpk.read_marker_table(path)
    assert gpk.read_marker_table(path, samples_in_rows=True).n_samples == 200


def test_relationships_are_not_genotypes(small):
    with pytest.raises(gpk.InputError, match="Grm"):
        gpk.pca(gpk.grm(small.genotypes).matrix)


def test_negative_eigenvalues_are_measured_and_large_ones_stop(small, caplog):
    grm, y = gpk.grm(small.genotypes), small.phenotypes["trait1"]
    gpk.GBLUP().fit(grm, y)
    assert "eigenvalues" not in caplog.text
    # Centring leaves the vector of ones with eigenvalue 0.
    gpk.GBLUP().fit(gpk.Grm(grm.matrix - 0.1 / 203, grm.samples, 1), y)
    assert "eigenvalues down to -0.1," in caplog.text
    with pytest.raises(gpk.InputError, match="far from a covariance"):
        gpk.GBLUP().fit(gpk.Grm(2 - grm.matrix, grm.samples, 1), y)


def test_a_mouse_s_x_numbered_20_is_not_silently_kept():
    with pytest.raises(gpk.InputError, match="numbered up to 20"):
        gpk.filter_genotypes(cohort(8, 20, CHROM=[str(k) for k in range(1, 21)]), not_chr="X")
