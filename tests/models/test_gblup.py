import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.analysis.heritability import unscaled_share
from tests.support import centred, read_tsv

COLUMNS = ["genetic_value", "prediction"]


@pytest.fixture(scope="module")
def mice_model(mice):
    geno, phenotypes, sex = mice
    return gpk.GBLUP().fit(geno, phenotypes[["BMI", "HDL"]], covariates=sex)


@pytest.mark.parametrize("trait", ["BMI", "HDL"])
def test_estimates_agree_with_gaston_and_rrblup(mice_model, reference, trait):
    peers = read_tsv(reference / "reference/mice.reml.tsv").query("trait == @trait and grm == 'all'").set_index("peer")
    summary, gaston = mice_model.summary[trait], peers.loc["gaston"]
    assert summary["n"] == gaston["n"]
    for name in ("vg", "ve"):
        assert (summary[name], summary[f"{name}_se"]) == pytest.approx((gaston[name], gaston[f"se_{name}"]), rel=1e-4)
    assert unscaled_share(summary) == pytest.approx((gaston["h2"], gaston["se_h2"]), rel=1e-4)
    # GEMMA's pve, to the four digits recorded. Its error is from the observed information, and ours the average.
    assert summary["h2"] == pytest.approx({"BMI": 0.1732, "HDL": 0.4721}[trait], abs=5e-5)
    assert summary["h2_se"] == pytest.approx(peers.loc["GEMMA", "se_h2"], rel=0.03)
    assert summary["loglik"] == pytest.approx(peers.loc["rrBLUP", "logL"], abs=2e-3)
    for name, column in (("intercept", "intercept"), ("sex=M", "sexM")):
        expected = {"estimate": gaston[column], "se": gaston[f"se_{column}"]}
        assert summary["fixed_effects"][name] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("trait", ["BMI", "HDL"])
def test_blups_and_reliabilities_agree_with_rrblup(mice_model, reference, trait):
    expected, rows = read_tsv(reference / "reference/mice.blup.tsv.gz"), mice_model.fitted.query("trait == @trait")
    blups = expected[f"{trait}_rrBLUP"]
    np.testing.assert_allclose(rows["genetic_value"], blups, atol=1e-4 * blups.std(), rtol=0)
    variance = mice_model.summary[trait]["vg"] * read_tsv(reference / "reference/mice.grm.diag.tsv")["diag"]
    np.testing.assert_allclose(rows["reliability"], 1 - expected[f"{trait}_rrBLUP_se"] ** 2 / variance, atol=1e-4)


def test_predict_reproduces_fit_on_mice(mice, mice_model):
    np.testing.assert_allclose(mice_model.predict(mice[0], mice[2])[COLUMNS], mice_model.fitted[COLUMNS], atol=1e-5)


@pytest.mark.parametrize("snps", [slice(None), slice(None, None, 10)], ids=["sample space", "SNP space"])
@pytest.mark.parametrize("kind", ["standardized", "vanraden"])
def test_effects_per_a1_reproduce_fit(small, kind, snps):
    geno, y, sex = small.genotypes.subset(snps=snps), small.phenotypes["trait1"][7:], small.covariates[["sex"]]
    model = gpk.GBLUP(kind).fit(geno, y, covariates=sex, weights=np.linspace(0.5, 2, 203))
    np.testing.assert_allclose(centred(geno) @ model.effects["BETA"], model.fitted["genetic_value"], atol=1e-5)
    np.testing.assert_allclose(model.predict(geno, sex)[COLUMNS], model.fitted[COLUMNS], atol=1e-5)


def test_a_plain_matrix_with_uninformative_snps(small):
    x, y = small.genotypes.to_numpy(), small.phenotypes["trait1"].to_numpy()
    expected = gpk.GBLUP().fit(x[:, 3:], y)
    x[:, :3] = [0, np.nan, 1]
    model = gpk.GBLUP().fit(x, y)
    np.testing.assert_allclose(model.effects["BETA"], np.r_[0, 0, 0, expected.effects["BETA"]], atol=1e-6)
    np.testing.assert_allclose(model.predict(x)[COLUMNS], expected.fitted[COLUMNS], atol=1e-5)


def test_binary_traits_get_calibrated_probabilities(small):
    y = (small.phenotypes["trait1"] > 0.5).map({True: "case", False: "control"})
    model = gpk.GBLUP().fit(small.genotypes, y)
    probability = model.fitted["probability"]
    assert probability.mean() == pytest.approx((y == "case").mean(), abs=0.05)
    assert probability[(y == "case").to_numpy()].mean() > probability.mean() + 0.1
    np.testing.assert_allclose(model.predict(small.genotypes)["probability"], probability, atol=1e-5)


@pytest.fixture(scope="module")
def trained(small):
    """A model with an A/T SNP in every fifty, and its training genotypes."""
    x, variants = small.genotypes.to_numpy(), small.genotypes.variants.copy()
    variants.loc[::50, ["A1", "A2"]] = ["A", "T"]
    geno = gpk.Genotypes.from_matrix(x, small.genotypes.samples, variants)
    return gpk.GBLUP().fit(geno, small.phenotypes["trait1"]), geno


def predicted(model, x, variants, **options):
    table = model.predict(gpk.Genotypes.from_matrix(x, variants=variants), **options)
    return table["genetic_value"], table.attrs["matching"]


RENAMINGS = {
    "chr prefix and other IDs": lambda v: v.assign(CHROM="chr" + v["CHROM"], ID="rs" + v["ID"]),
    "no IDs": lambda v: v.assign(ID="."),
    "other positions": lambda v: v.assign(POS=v["POS"] + 17),
    "unplaced, in lower case": lambda v: v.assign(POS=0, CHROM="0", A1=v["A1"].str.lower()),
}


@pytest.mark.parametrize("renaming", RENAMINGS)
def test_swapped_reordered_and_renamed_variants_predict_the_same(trained, renaming):
    (model, geno), order = trained, np.random.default_rng(0).permutation(600)
    x, variants = geno.to_numpy(), geno.variants.copy()
    x[:, :200] = 2 - x[:, :200]
    variants.loc[:199, ["A1", "A2"]] = variants.loc[:199, ["A2", "A1"]].to_numpy()
    values, report = predicted(model, x[:, order], RENAMINGS[renaming](variants.iloc[order]))
    np.testing.assert_allclose(values, model.fitted["genetic_value"], atol=1e-5)
    assert report["swapped"] == np.count_nonzero(model.effects["BETA"][:200]) and report["snp_share"] == 1


def test_the_opposite_strand_is_flipped_and_drops_ambiguous_snps(trained):
    model, geno = trained
    other = {name: geno.variants[name].map(dict(zip("ACGT", "TGCA"))) for name in ("A1", "A2")}
    values, report = predicted(model, geno.to_numpy(), geno.variants.assign(**other))
    beta = model.effects["BETA"].to_numpy() * (np.arange(600) % 50 > 0)
    np.testing.assert_allclose(values, centred(geno) @ beta, atol=1e-5)
    assert (report["flipped"], report["ambiguous"], report["exact"]) == (np.count_nonzero(beta), 12, 0)


def test_absent_snps_take_the_training_mean_down_to_a_limit(trained):
    model, geno = trained
    half = geno.subset(snps=slice(300))
    with pytest.raises(gpk.InputError, match="--min-overlap"):
        model.predict(half)
    table, effects = model.predict(half, min_overlap=0.1), model.effects
    np.testing.assert_allclose(table["genetic_value"], centred(half) @ effects["BETA"][:300], atol=1e-5)
    variance = effects["BETA"] ** 2 * effects["A1_FREQ"] * (1 - effects["A1_FREQ"])
    assert table.attrs["matching"]["variance_share"] == pytest.approx(variance[:300].sum() / variance.sum())


def test_one_sample_scores_the_same_alone_with_unseen_alleles_as_0(trained):
    model, geno = trained
    x, variants = geno.to_numpy()[[5]], geno.variants.copy()
    variants.loc[x[0] == 0, "A1"] = variants.loc[x[0] == 2, "A2"] = "0"
    assert predicted(model, x, variants)[0][0] == pytest.approx(model.fitted["genetic_value"][5], abs=1e-5)


def test_named_columns_are_matched_by_name(trained):
    model, geno = trained
    frame = pd.DataFrame(geno.to_numpy(), columns=geno.variants["ID"]).iloc[:, ::-1]
    np.testing.assert_allclose(model.predict(frame)[COLUMNS], model.fitted[COLUMNS], atol=1e-5)
    with pytest.raises(gpk.InputError, match="None of the columns"):
        model.predict(frame.add_prefix("other"))
