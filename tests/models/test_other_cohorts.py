"""Models and scores applied to cohorts that list, call or code their variants differently."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from tests.genotype_files import as_calls, cohort, write_vcf
from tests.support import read_tsv

pytest.importorskip("cyvcf2")
nan = np.nan
X = cohort(203, 80).to_numpy(dtype=np.float64)
Y = X @ np.random.default_rng(1).normal(size=80) + np.random.default_rng(2).normal(size=203)


def expected(model, x):
    """The sum of effects, with missing calls at the training mean."""
    return np.nan_to_num(x - 2 * model.effects["A1_FREQ"].to_numpy()) @ model.effects["BETA"].to_numpy()


def without(x, snps):
    x = x.copy()
    x[:, snps] = nan
    return x


def assert_predicts(model, geno, x, **counts):
    table = model.predict(geno, min_overlap=0.1)
    np.testing.assert_allclose(table["genetic_value"], expected(model, x), atol=1e-4)
    assert {name: table.attrs["matching"][name] for name in counts} == counts


def records(x, ref="A", alt="G", first=0):
    return [(1, 10 * (first + k + 1), ref, alt, " ".join(row)) for k, row in enumerate(as_calls(x).T)]


def score(path, rows, **header):
    """Each row is chromosome, position, effect allele, other allele and weight."""
    lines = [
        *(f"#{key}={value}" for key, value in header.items()),
        "chr_name\tchr_position\teffect_allele\tother_allele\teffect_weight",
    ]
    Path(path).write_text("\n".join([*lines, *("\t".join(map(str, row)) for row in rows), ""]))
    return gpk.read_pgs(path)


@pytest.fixture(scope="module")
def model():
    return gpk.GBLUP().fit(cohort(203, 80), Y)


@pytest.fixture(scope="module")
def from_vcf(tmp_path_factory):
    """With ten insertions, and through its file, which must keep that it knows REF."""
    folder = tmp_path_factory.mktemp("vcf")
    geno = gpk.read_vcf(write_vcf(folder / "g.vcf", records(X[:, :10], "A", "AT") + records(X[:, 10:], first=10)))
    gpk.GBLUP().fit(geno, Y).save(folder / "m.model")
    return gpk.load_model(folder / "m.model")


def test_an_insertion_is_not_its_mirror_deletion(from_vcf, tmp_path):
    # Deletions as common as the insertions' REF, so that only REF can tell them apart.
    deletions, rest = records(2 - X[:, :10], "AT", "A"), records(X[:, 10:], first=10)
    geno = gpk.read_vcf(write_vcf(tmp_path / "g.vcf", deletions + rest))
    assert_predicts(from_vcf, geno, without(X, slice(10)), mismatched=10, absent=0)
    both = gpk.read_vcf(write_vcf(tmp_path / "g.vcf", deletions + records(X[:, :10], "A", "AT") + rest))
    assert_predicts(from_vcf, both, X, exact=80)


def test_without_ref_frequency_decides_between_insertion_and_deletion(from_vcf):
    x = np.column_stack([2 - X[:, :5], X[:, 5:]])
    geno = cohort(203, 80, x, ID=".", A1=["A"] * 10 + ["G"] * 70, A2=["AT"] * 10 + ["A"] * 70)
    assert_predicts(from_vcf, geno, without(X, slice(5, 10)), swapped=5, ambiguous=5)


def test_a_score_without_frequencies_cannot_choose_between_mirrors(tmp_path):
    vcf = [(1, 5, "AT", "A", "1/1 0/0"), (1, 5, "A", "AT", "0/0 0/1"), (1, 9, "A", "G", "0/1 1/1")]
    weights = score(tmp_path / "s.txt", [(1, 5, "AT", "A", 0.1), (1, 9, "G", "A", 1)])
    table = weights.predict(gpk.read_vcf(write_vcf(tmp_path / "g.vcf", vcf)))
    assert table["prediction"].tolist() == pytest.approx([1, 2]) and table.attrs["matching"]["ambiguous"] == 1


@pytest.mark.parametrize(
    "vcf",
    [
        [(1, 5, "G", "A,T", "0/0 0/1 0/2 1/2 2/2")],
        [(1, 5, "G", "*,A,<NON_REF>", "0/0 0/1 0/2 1/2 2/2")],
        [(1, 5, "G", "A,GT", "0/0 0/1 0/2 1/2 2/2")],
        [(1, 5, "G", "A", "0/0 0/1 0/0 1/0 0/0"), (1, 5, "G", "T", "0/0 0/0 0/1 0/1 1/1")],
    ],
    ids=["two ALTs", "a spanning deletion", "an insertion", "split"],
)
@pytest.mark.parametrize("other", ["A", ""])
def test_a_weight_for_ref_counts_copies_of_ref(tmp_path, vcf, other):
    geno, weights = gpk.read_vcf(write_vcf(tmp_path / "g.vcf", vcf)), score(tmp_path / "s.txt", [(1, 5, "G", other, 1)])
    assert weights.predict(geno)["prediction"].tolist() == pytest.approx([2, 1, 1, 0, 0], abs=1e-6)
    assert weights.predict(geno.subset([4, 0], [0]))["prediction"].tolist() == pytest.approx([0, 2], abs=1e-6)


def test_reference_calls_at_scored_positions_count(from_vcf, tmp_path):
    vcf = [(1, 5, "G", "<NON_REF>", "0/0", "END=8"), (1, 9, "C", ".", "0/0"), (1, 12, "A", "G,<NON_REF>", "0/1")]
    weights = score(tmp_path / "s.txt", [(1, 5, "G", "T", 1), (1, 9, "T", "", 10), (1, 12, "G", "A", 100)])
    table = weights.predict(gpk.read_vcf(write_vcf(tmp_path / "g.vcf", vcf)))
    assert table["prediction"].tolist() == pytest.approx([102]) and table["coverage"].tolist() == [1]

    x = np.column_stack([np.zeros((2, 40)), X[:2, 40:]])
    x[1, :40] = nan
    vcf = [(1, 3, "C", "<*>", "0/0 ./.", "END=400"), *records(x[:, 40:], first=40)]
    assert_predicts(from_vcf, gpk.read_vcf(write_vcf(tmp_path / "g.vcf", vcf)), x, reference=40)


def test_sites_that_a_single_sample_does_not_list_are_reference_when_asked(from_vcf, model, tmp_path):
    listed = [row for row in records(X[:1, :10], "A", "AT") + records(X[:1, 10:], first=10) if row[4] != "0/0"]
    with pytest.raises(gpk.InputError, match="--absent-as-ref"):
        gpk.read_vcf(path := write_vcf(tmp_path / "g.vcf", listed))
    geno = gpk.read_vcf(path, absent_as_ref=True)
    assert_predicts(from_vcf, geno, X[:1], reference=80 - len(listed))
    excluded = geno.variants["POS"].iloc[-1] // 10 - 1
    assert_predicts(from_vcf, geno.subset(snps=slice(-1)), without(X[:1], excluded), absent=1)
    with pytest.raises(gpk.InputError, match="which of their alleles is REF"):
        model.predict(geno)


def test_both_weights_count_and_the_better_called_row_is_used(tmp_path):
    x = np.array([[nan, 1, 0], [nan, 2, 1], [0, 0, 2]])
    geno = cohort(3, 3, x, POS=[10, 10, 20])
    weights = score(tmp_path / "s.txt", [(1, 10, "G", "A", 1), (1, 20, "G", "A", 1), (1, 10, "A", "G", 0.25)])
    np.testing.assert_allclose(weights.predict(geno)["prediction"], x[:, 1] + x[:, 2] + 0.25 * (2 - x[:, 1]), atol=1e-6)


def test_a_model_takes_the_better_called_of_two_probes(model):
    x = np.column_stack([np.where(np.arange(203) < 150, nan, X[:, 0]), X[:, 1:], X[:, 0]])
    assert_predicts(model, cohort(203, 81, x, POS=[*range(10, 801, 10), 10]), X, exact=80)


def test_a_few_flips_cost_only_the_palindromes_whose_frequencies_disagree():
    second = ["C"] * 20 + ["A"] * 60
    trained = gpk.GBLUP().fit(cohort(203, 80, A2=second), Y)
    x, rare = X.copy(), X[:, :20].mean(axis=0).argmin()
    x[:, rare] = 2 - x[:, rare]
    geno = cohort(203, 80, x, A1=["G"] * 78 + ["C"] * 2, A2=second[:78] + ["T"] * 2)
    assert_predicts(trained, geno, without(X, rare), flipped=2, ambiguous=1)


def test_other_alleles_and_snps_without_calls_are_not_matches(model):
    geno = cohort(203, 79, without(X[:, :79], [3, 4]), A1=["C"] + ["G"] * 78)
    assert_predicts(model, geno, without(X, [0, 3, 4, 79]), mismatched=1, uncalled=2, absent=1, exact=76)
    with pytest.raises(gpk.InputError, match="60 uncalled"):
        model.predict(cohort(203, 80, without(X, slice(60))))


@pytest.mark.parametrize(("others", "found"), [("1", 2), ("29", 0)], ids=["human", "cattle"])
def test_x_is_23_unless_that_is_an_autosome(tmp_path, others, found):
    geno = cohort(1, 2, np.array([[1, 2]]), CHROM=[others, "23"])
    weights = score(tmp_path / "s.txt", [(others, 10, "G", "A", 10), ("chrX", 20, "G", "A", 1)])
    assert weights.predict(geno)["prediction"].tolist() == pytest.approx([10 + found])


@pytest.mark.parametrize(
    ("kind", "weights", "used"),
    [
        ("OR", [0.8, 1.5], np.log),
        ("Hazard ratio", [1.1, 2], np.log),
        ("OR", [-0.2, 0.4], np.array),
        ("log(OR)", [1.1, 2], np.array),
    ],
)
def test_ratios_become_logarithms(tmp_path, kind, weights, used):
    rows = [(1, 10 * k + 10, "G", "A", weight) for k, weight in enumerate(weights)]
    np.testing.assert_allclose(score(tmp_path / "s.txt", rows, weight_type=kind).variants["BETA"], used(weights))


@pytest.mark.parametrize(
    ("header", "weights", "message"),
    [
        ({"weight_type": "OR"}, [0.05, 0.2], "odds ratios or their logarithms"),
        ({}, np.linspace(0.8, 1.3, 12), "odds ratios or their logarithms"),
        ({"variants_number": 3}, [1, -1], "header says 3"),
    ],
)
def test_doubtful_scoring_files_stop(tmp_path, header, weights, message):
    with pytest.raises(gpk.InputError, match=message):
        score(tmp_path / "s.txt", [(1, k + 1, "G", "A", weight) for k, weight in enumerate(weights)], **header)


@pytest.mark.parametrize(
    "frequencies",
    ["#CHROM\tID\tREF\tALT\tALT_FREQS\n1\trs0\tG\tA,T\t0.5,0.1\n", " CHR SNP A1 A2 MAF\n 1  rs0 G A 0.4\n"],
)
def test_missing_calls_need_frequencies_or_a_large_cohort(cli, frequencies):
    x = X[:, :8].copy()
    x[0, 0] = nan
    weights = score("s.txt", [(1, 10 * k + 10, "G", "A", 1) for k in range(8)])
    assert weights.predict(cohort(203, 8, x))["prediction"][0] == pytest.approx(x[1:, 0].mean() + x[0, 1:].sum())
    for samples in (1, 49):
        gpk.write_plink(cohort(samples, 8, x[:samples]), "g")
        assert "--read-freq" in cli("predict", "s.txt", "--bfile", "g", status=2)
    Path("f.txt").write_text(frequencies)
    cli("predict", "s.txt", "--bfile", "g", "--read-freq", "f.txt")
    np.testing.assert_allclose(read_tsv("gpk.pred.tsv")["prediction"], np.nan_to_num(x[:49], nan=0.8).sum(1), atol=1e-5)


def test_a_model_knows_its_tables_coding_and_stops_at_another(cli):
    lines = (X > 0).astype(int)

    def save(x):
        pd.DataFrame(x).add_prefix("m").add_prefix("s", axis=0).to_csv("g.csv")

    save(lines)
    trained = gpk.GBLUP().fit(gpk.read_marker_table("g.csv", coding="0/1"), Y)
    trained.save("m.model")
    cli("predict", "m.model", "--marker-table", "g.csv")
    for table in (read_tsv("gpk.pred.tsv"), trained.predict(lines), trained.predict(2 * lines)):
        np.testing.assert_allclose(table["genetic_value"], expected(trained, 2 * lines), atol=1e-4)
    assert "coded 0/1" in cli("predict", "m.model", "--marker-table", "g.csv", "--marker-coding", "0/1/2", status=2)
    save(1 - lines)
    assert "same allele" in cli("predict", "m.model", "--marker-table", "g.csv", status=2)
    cli("predict", "m.model", "--marker-table", "g.csv", "--trust-coding")


def test_some_reversed_columns_stop_but_drift_does_not(model):
    frequencies, rng = X.mean(axis=0) / 2, np.random.default_rng(0)
    drifted = rng.binomial(2, rng.beta(3 * frequencies, 3 * (1 - frequencies)), (203, 80))
    assert_predicts(model, drifted, drifted)
    assert_predicts(model, X[:1], X[:1])
    with pytest.raises(gpk.InputError, match=r"markers .* other allele"):
        model.predict(np.where(np.arange(80) < 12, 2 - X, X))


def test_columns_are_matched_by_name_in_projection_too():
    frame = pd.DataFrame(X).add_prefix("m")
    axes = gpk.pca(frame, 2)
    pd.testing.assert_frame_equal(axes.project(frame.iloc[:, ::-1]), axes.project(frame))


def test_candidates_on_a_sparser_chip_get_their_coverage_and_no_value(model):
    x = X.copy()
    x[0, 8:], x[1], x[2, 0] = nan, nan, nan
    effects = model.effects
    variance = (effects["BETA"] ** 2 * effects["A1_FREQ"] * (1 - effects["A1_FREQ"])).to_numpy()
    table = model.predict(cohort(203, 80, x))
    np.testing.assert_allclose(table["coverage"], ~np.isnan(x) @ variance / variance.sum(), atol=1e-5)
    np.testing.assert_allclose(table["genetic_value"], np.r_[nan, nan, expected(model, x)[2:]], atol=1e-4)
    assert (
        model.predict(cohort(203, 80, x), min_overlap=1e-3)["prediction"].isna().tolist()
        == [False, True] + [False] * 201
    )
    assert gpk.pca(cohort(203, 80), 2).project(cohort(203, 80, x))["PC1"].isna()[1:].tolist() == [True] + [False] * 201

    together = gpk.GBLUP().fit(cohort(203, 80, x), np.r_[nan, Y[1:]])
    assert together.fitted["genetic_value"].isna().tolist() == [True] * 2 + [False] * 201
    assert together.summary["trait"]["n"] == 201


def test_candidates_as_patchy_as_the_training_samples_keep_their_values(tmp_path):
    x = np.where(np.random.default_rng(0).random(X.shape) < 0.4, nan, X)
    gpk.GBLUP().fit(cohort(203, 80, x), Y).save(tmp_path / "m.model")
    trained = gpk.load_model(tmp_path / "m.model")
    table = trained.predict(cohort(203, 80, x))
    assert trained.coverage["trait"] == pytest.approx(table["coverage"].mean(), abs=1e-4)
    assert table["genetic_value"].isna().equals(table["coverage"] < 0.75 * table["coverage"].mean())
    typical = (table["coverage"] - 0.6).abs().argmin()
    assert trained.predict(x[[typical]])["genetic_value"][0] == pytest.approx(table["genetic_value"][typical], abs=1e-4)


def test_predictions_say_when_they_are_for_an_average_sample():
    age = pd.DataFrame({"age": np.arange(203.0)}, [f"s{k}" for k in range(203)])
    trained, geno = gpk.GBLUP().fit(cohort(203, 80), Y, covariates=age), cohort(203, 80)
    given, bare = trained.predict(geno, age), trained.predict(geno)
    assert "covariates" not in given and set(bare["covariates"]) == {"average"}
    assert bare["genetic_value"].equals(given["genetic_value"])
    assert trained.predict(geno, age[1:])["covariates"].tolist() == ["average"] + ["given"] * 202


@pytest.mark.parametrize("withdrawn", [["s1", "s150"], ["s150"], ["s1"]])
def test_removed_and_uncalled_samples_leave_the_replication_cohort(cli, withdrawn):
    x = X.copy()
    x[160, 4:] = nan
    everyone = cohort(203, 80, x)
    gpk.write_plink(everyone.subset(slice(120)), "a")
    gpk.write_plink(everyone.subset(slice(120, None)), "b")
    everyone.samples[["IID"]].assign(y=Y).to_csv("y.csv", index=False)
    Path("out.txt").write_text("\n".join(withdrawn))
    cli("cv", "--bfile", "a", "--pheno", "y.csv", "--folds", 2, "--replication", "b", "--remove", "out.txt")
    assert set(everyone.samples["IID"]) - set(read_tsv("gpk.pred.tsv")["IID"]) == {*withdrawn, "s160"}


def test_another_heterotic_group_is_not_another_coding(reference):
    x = gpk.read_plink(reference / "maize/parents").subset(snps=slice(3000)).to_numpy(dtype=np.float64)
    dent = gpk.GBLUP().fit(x[:123], x[:123, :200].sum(axis=1) + Y[:123])
    assert_predicts(dent, x[123:], x[123:])
    with pytest.raises(gpk.InputError, match="same allele"):
        dent.predict(2 - x[:123])


def test_a_sample_without_calls_has_no_place_on_the_axes(cli):
    x = X.copy()
    x[7] = nan
    gpk.write_plink(cohort(203, 80, x), "g")
    cli("pca", "--bfile", "g", "--pcs", 2, "--out", "axes")
    cli("project", "axes.pca", "--bfile", "g")
    own, projected = read_tsv("axes.eigenvec"), read_tsv("gpk.eigenvec")
    assert own["PC1"].isna().tolist() == [k == 7 for k in range(203)]
    pd.testing.assert_frame_equal(projected, own, atol=1e-5)


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_a_pgen_knows_ref_unless_it_came_from_a_bed_and_scores_as_plink_does(cli):
    pytest.importorskip("pgenlib")

    def plink2(arguments):
        subprocess.run(["plink2", "--threads", "1", "--memory", "700", *arguments.split()], check=True)

    write_vcf("g.vcf", [(1, 5, "G", "A,T,*", "0/0 0/1 0/2 1/2 0/3 ./. " * 10)])
    Path("plink.txt").write_text("v G 1")
    plink2("--vcf g.vcf --set-missing-var-ids v@# --make-pgen --out g")
    Path("g.pvar").write_text(Path("g.pvar").read_text().replace("v15", "v"))
    plink2("--pfile g --freq --score plink.txt cols=+scoresums --out g")
    geno, weights = gpk.read_pgen("g"), score("s.txt", [(1, 5, "G", "A", 1)])
    found = weights.predict(geno, min_overlap=0, read_freq="g.afreq")["prediction"]
    np.testing.assert_allclose(found, read_tsv("g.sscore")["SCORE1_SUM"], atol=1e-5)
    gpk.write_plink(geno, "b")
    plink2("--bfile b --make-pgen --out b")
    assert geno.n_snps == 2 and geno.coding.a2_is_ref and not gpk.read_pgen("b").coding.a2_is_ref


def test_a_fit_without_snp_effects_also_withholds_sparse_candidates(small):
    x, y = small.genotypes.to_numpy(), small.phenotypes["trait1"].to_numpy().copy()
    x[:5, 100:], y[:10] = np.nan, np.nan
    fitted = gpk.GBLUP(kind="ibs").fit(x, y).fitted
    assert np.flatnonzero(fitted["genetic_value"].isna()).tolist() == [0, 1, 2, 3, 4]
