import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed, to_bed
from hypothesis import given
from hypothesis import strategies as st

import gpkernels as gpk
from gpkernels.data.outputs import staged
from tests.support import centred


@given(st.sampled_from([1, 2, 3, 4, 15, 16, 17, 18, 31]), st.integers(1, 40), st.integers(0, 2**16))
def test_decoding_agrees_with_bed_reader(tmp_path_factory, samples, snps, seed):
    rng, bed = np.random.default_rng(seed), tmp_path_factory.mktemp("bed") / "x.bed"
    to_bed(bed, rng.choice([0, 1, 2, np.nan], (samples, snps)))
    expected, geno = open_bed(bed).read(), gpk.read_plink(bed)
    np.testing.assert_array_equal(geno.to_numpy(), expected)
    sums = [np.nansum(values, axis=0) for values in (~np.isnan(expected), expected, expected**2)]
    np.testing.assert_array_equal(geno.sums, sums)
    rows, columns = rng.permutation(samples)[: rng.integers(samples) + 1], rng.integers(snps, size=5)
    np.testing.assert_array_equal(geno.subset(rows, columns).to_numpy(), expected[np.ix_(rows, columns)])
    np.testing.assert_array_equal(geno.subset(rows).subset(slice(None, None, -2)).to_numpy(), expected[rows[::-2]])


@given(st.integers(1, 16), st.integers(0, 2**16))
def test_dosages_survive_encoding_and_subsets(samples, seed):
    rng = np.random.default_rng(seed)
    dosages = rng.uniform(0, 2, (samples, 9)).astype(np.float32)
    dosages[:, 1:][rng.random((samples, 8)) < 0.2] = np.nan
    geno, rows = gpk.Genotypes.from_matrix(dosages), rng.permutation(samples)
    assert not geno.hard_calls
    np.testing.assert_allclose(geno.subset(rows).to_numpy(), dosages[rows], atol=1e-6)
    np.testing.assert_allclose(geno.sums[1], np.nansum(dosages, axis=0), atol=1e-5)


@pytest.mark.parametrize("megabytes", [None, 1], ids=["one chunk", "several"])
def test_products_match_float64(small, small_prefix, megabytes):
    rng, x = np.random.default_rng(0), centred(small.genotypes)
    u, v = rng.standard_normal(203), rng.standard_normal(600)
    with gpk.memory_limit(megabytes):
        geno = gpk.read_plink(small_prefix)
        assert (geno.stream.chunk_rows < 600) == bool(megabytes)
        np.testing.assert_allclose(geno.dot(v), x @ v, atol=1e-4)
        np.testing.assert_allclose(geno.t_dot(u), x.T @ u, atol=1e-4)


def test_a_written_subset_is_what_bed_reader_reads(small, tmp_path):
    view = small.genotypes.subset(np.arange(203)[::-1], np.arange(0, 600, 7))
    gpk.write_plink(view, tmp_path / "out")
    written = open_bed(tmp_path / "out.bed")
    np.testing.assert_array_equal(written.read(), view.to_numpy())
    assert list(written.iid) == list(view.samples["IID"]) and list(written.sid) == list(view.variants["ID"])


def test_untidy_bim_and_fam(tmp_path):
    counts = np.array([[0, 1, 2, 0], [1, 1, 0, np.nan], [2, 0, 1, 1]])
    to_bed(tmp_path / "x.bed", counts)
    (tmp_path / "x.fam").write_bytes(b"f  007 dad mum NA -9 extra\r\nf\tA#1 0 0 M 1\r\nf NA 0 0 2 2")
    (tmp_path / "x.bim").write_bytes(b"chr1 . 0 0 0 A x\r\nscaffold_12 . NA -9 A G\n29 a 0 9 A G\n29 a 0 1e3 C T")
    geno = gpk.read_plink(tmp_path / "x")
    assert list(geno.samples["IID"]) == ["007", "A#1", "NA"]
    assert list(geno.variants["POS"]) == [0, -9, 9, 1000]
    np.testing.assert_array_equal(geno.to_numpy(), counts)
    assert list(gpk.filter_genotypes(geno, chr="1-22,scaffold_12").variants["CHROM"]) == ["chr1", "scaffold_12"]
    assert list(gpk.filter_genotypes(geno, extract=["a", "."]).variants["POS"]) == [9, 1000]


def test_filters_apply_in_plinks_order(small):
    x = small.genotypes.to_numpy(dtype=np.float64)
    x = x[np.isnan(x).mean(axis=1) <= 0.025]
    p = np.nanmean(x, axis=0) / 2
    kept = (np.isnan(x).mean(axis=0) <= 0.03) & (np.minimum(p, 1 - p) >= 0.2003)
    view = gpk.filter_genotypes(small.genotypes, mind=0.025, geno=0.03, maf=0.2003)
    assert len(x) < 203 and 0 < kept.sum() < 600
    np.testing.assert_array_equal(view.to_numpy(), x[:, kept])


def test_simulation_is_the_same_in_memory_and_on_disk(small):
    settings = {"h2": 0.7, "causal": 30, "traits": 2, "populations": 2, "chromosomes": 3, "missing_rate": 0.02}
    again = gpk.simulate(203, 600, **settings)
    np.testing.assert_array_equal(again.genotypes.to_numpy(), small.genotypes.to_numpy())
    assert again.phenotypes.equals(small.phenotypes)
    assert again.genotypes.missing_rates.mean() == pytest.approx(0.02, abs=0.002)


def test_simulated_effects_give_the_genetic_values():
    sim = gpk.simulate(203, 600, h2=0.4, causal=20, major_loci=2, prevalence=0.25)
    beta = sim.effects.set_index("ID")["BETA"].reindex(sim.genotypes.variants["ID"], fill_value=0)
    np.testing.assert_allclose(centred(sim.genotypes) @ beta, sim.genetic_values["trait1"], atol=1e-9)
    assert sim.genetic_values["trait1"].var(ddof=0) == pytest.approx(0.4)
    assert sim.phenotypes["trait1"].sum() == 51


def test_an_interrupted_write_leaves_earlier_results_alone(tmp_path):
    (tmp_path / "out.tsv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "out") as scratch:
        scratch.with_suffix(".tsv").write_text("partial")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_frames_of_markers_may_be_nullable_and_their_refusals_say_what_to_do():
    frame = pd.DataFrame({"m1": [0, None, 2], "m2": [2, 1, 0]}, ["a", "b", "c"])
    np.testing.assert_array_equal(gpk.Genotypes.from_matrix(frame.convert_dtypes()).to_numpy(), frame.to_numpy())
    with pytest.raises(gpk.InputError, match="'index' is not numeric"):
        gpk.Genotypes.from_matrix(frame.reset_index())
    with pytest.raises(gpk.InputError, match="-1/0/1, add 1"):
        gpk.Genotypes.from_matrix(frame - 1)


def test_a_grm_keeps_ids_with_spaces(tmp_path):
    samples = pd.DataFrame({"FID": "0", "IID": ["KAUZ/PASTOR 1", "KAUZ/PASTOR 2"]})
    gpk.write_grm(gpk.Grm(np.eye(2), samples, 10), tmp_path / "k")
    assert gpk.read_grm(tmp_path / "k").samples.equals(samples)
    (tmp_path / "k.grm.id").write_text("f a\nf  b\n")
    assert gpk.read_grm(tmp_path / "k").samples["IID"].tolist() == ["a", "b"]


def test_likely_slips_are_named(small, caplog):
    lines = np.random.default_rng(0).integers(2, size=(30, 40))
    gpk.Genotypes.from_matrix(2 * lines)
    assert not caplog.text
    with pytest.raises(gpk.InputError, match="coding='0/1'"):
        gpk.Genotypes.from_matrix(lines)
    for coding, counts in (("0/1", 2 * lines), ("0/1/2", lines), ("-1/0/1", lines + 1)):
        np.testing.assert_array_equal(gpk.Genotypes.from_matrix(lines, coding=coding).to_numpy(), counts)
    gpk.filter_genotypes(small.genotypes, not_chr="X")
    assert "No SNP is on chromosome X" in caplog.text.replace("'", "")
    with pytest.raises(gpk.InputError, match="from_matrix"):
        gpk.read_phenotypes("y.csv", lines)
