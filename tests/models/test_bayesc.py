import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpkernels as gpk
from gpkernels.analysis import chain_layout, mcmc
from gpkernels.data.archive import read_archive
from gpkernels.models import bayesc
from tests.support import read_tsv

QUICK = gpk.BayesC(iterations=300, chains=2)


def test_mouse_hdl_agrees_with_bglr(mice, reference):
    geno, phenotypes, sex = mice
    bglr = read_tsv(reference / "reference/mice.HDL.bayesc.tsv").iloc[0]
    priors = {"residual_scale": bglr["prior_S_e"], "effect_scale": bglr["prior_S_b"], "pi_prior": (6, 6)}
    model = gpk.BayesC(iterations=1200, burn_in=200, chains=2, **priors).fit(geno, phenotypes["HDL"], covariates=sex)
    both = read_tsv(reference / "reference/mice.HDL.bayesc_g.tsv.gz").merge(model.fitted, on="IID")
    assert both["genetic_value"].corr(both["g_seed1"]) > 0.995
    assert model.summary["HDL"]["ve"] == pytest.approx(bglr["varE"], rel=0.03)
    assert model.summary["HDL"]["fixed_effects"]["sex=M"]["estimate"] == pytest.approx(bglr["sexM"], abs=0.01)


def test_with_every_snp_in_it_is_gblup(small):
    geno, y = small.genotypes, small.phenotypes["trait1"]
    options = {"covariates": small.covariates["sex"], "weights": np.linspace(0.5, 2, geno.n_samples)}
    gblup = gpk.GBLUP("vanraden").fit(geno, y, **options)
    reml, heterozygosity = gblup.summary["trait1"], np.sum(2 * geno.frequencies * (1 - geno.frequencies))
    pinned = {"residual_scale": 1e8 * reml["ve"], "effect_scale": 1e8 * reml["vg"] / heterozygosity}
    bayes = gpk.BayesC(pi=1, iterations=4000, residual_df=1e8, effect_df=1e8, **pinned).fit(geno, y, **options)
    difference = bayes.fitted["prediction"] - gblup.fitted["prediction"]
    assert difference.std() < 0.03 * gblup.fitted["genetic_value"].std()
    assert bayes.effects["PIP"][geno.variances > 0].min() == 1


def test_held_out_phenotypes_change_nothing_with_automatic_stopping(small):
    folds, y = np.arange(203) % 4, small.phenotypes["trait1"]
    runs = [
        gpk.cross_validate(small.genotypes, v, models="bayesc", folds=folds) for v in (y, y.mask(folds == 0, -50 * y))
    ]
    before, after = (run.predictions.set_index("fold")["prediction"] for run in runs)
    np.testing.assert_array_equal(before["0"], after["0"])
    assert np.abs(before["1"].to_numpy() - after["1"].to_numpy()).max() > 0.1
    assert all(test.outcome.summary["converged"] for test in runs[0].scores[0].tests)


def test_beats_gblup_with_a_few_loci_and_ties_with_many():
    few = gpk.simulate(600, 2000, causal=5, h2=0.5, seed=4)
    many = gpk.simulate(600, 2000, causal=2000, h2=0.5, seed=4)
    traits = pd.DataFrame({"few": few.phenotypes["trait1"], "many": many.phenotypes["trait1"]})
    models = [gpk.BayesC(iterations=600, chains=1), "gblup"]
    summary = gpk.cross_validate(few.genotypes, traits, models=models, folds=4).summary
    r = summary[summary["metric"] == "r"].set_index(["trait", "model"])["mean"]
    assert r["few", "bayesc"] > r["few", "gblup"] + 0.1
    assert r["many", "bayesc"] == pytest.approx(r["many", "gblup"], abs=0.04)


def test_resuming_gives_the_unbroken_result(small, tmp_path, monkeypatch):
    geno, y = small.genotypes, small.phenotypes["trait1"]
    unbroken, advance, calls = QUICK.fit(geno, y), mcmc.Sampler._advance, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        advance(*arguments)

    monkeypatch.setattr(mcmc.Sampler, "_advance", interrupted)
    with gpk.checkpoints(tmp_path, every=0):
        with pytest.raises(KeyboardInterrupt):
            QUICK.fit(geno, y)
        resumed = QUICK.fit(geno, y)
    assert len(calls) == 8  # seven strides, and the one that was lost
    pd.testing.assert_frame_equal(resumed.effects, unbroken.effects, check_exact=True)
    pd.testing.assert_frame_equal(resumed.tables["trace"], unbroken.tables["trace"], check_exact=True)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("tile", [64, 16])
def test_a_released_checkpoint_resumes_with_any_tile_size(tile, version, tmp_path, monkeypatch):
    rng = np.random.RandomState(1)
    x = rng.binomial(2, 0.4, (40, 24))
    y = 2.0 * x[:, 3] + rng.normal(size=40)
    saved = shutil.copy(Path(__file__).parent / f"format{version}/bayesc.state", tmp_path / "run-all.state")
    earlier = np.concatenate(read_archive(saved, "checkpoint")["trace"])
    monkeypatch.setattr(bayesc, "fingerprint", lambda *_: "run")  # the real name depends on how BLAS rounds
    monkeypatch.setattr(bayesc, "tile_size", lambda _: tile)
    with gpk.checkpoints(tmp_path):
        model = gpk.BayesC(iterations=200, burn_in=10, chains=2).fit(x, y)
    h2 = model.tables["trace"]["h2"].to_numpy().reshape(2, 200).T
    np.testing.assert_array_equal(h2[:60], earlier[..., 0].astype("f"))
    assert h2[60:].mean() == pytest.approx(h2[10:60].mean(), abs=0.1)
    assert model.effects["PIP"][3] == 1  # so the sums of the first 60 iterations are counted too


def test_chains_alone_and_in_uneven_shares_take_the_same_steps(small, monkeypatch):
    def trace():
        method = gpk.BayesC(iterations=14, burn_in=2, chains=3)
        return method.fit(small.genotypes, small.phenotypes["trait1"]).tables["trace"]

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    alone = trace()
    monkeypatch.setattr(chain_layout, "_CHAINS_WORTH_DECODING", 1)
    pd.testing.assert_frame_equal(trace(), alone, rtol=1e-3)


def test_binary_trait_finds_its_locus_and_survives_saving(small, tmp_path):
    geno = small.genotypes
    locus = int(np.argmax(geno.variances))
    liability = 1.5 * np.nan_to_num(geno.to_numpy()[:, locus], nan=1) + np.random.default_rng(0).normal(size=203)
    model = QUICK.fit(geno, liability > 1.5)
    assert model.fitted["probability"].mean() == pytest.approx(np.mean(liability > 1.5), abs=0.04)
    windows, snp = model.tables["windows"], geno.variants.iloc[locus]
    holds = (windows["CHROM"] == snp["CHROM"]) & (windows["BP1"] <= snp["POS"]) & (windows["BP2"] >= snp["POS"])
    assert windows["PIP"][holds].item() > 0.95
    model.save(tmp_path / "b.model")
    np.testing.assert_allclose(
        gpk.load_model(tmp_path / "b.model").predict(geno, min_overlap=0)["probability"],
        model.fitted["probability"],
        atol=1e-6,
    )


@pytest.mark.parametrize("settings", [{"pi": 0}, {"iterations": 100, "burn_in": 100}, {"pi_prior": (1, 0)}])
def test_impossible_settings_are_refused(settings):
    with pytest.raises(gpk.InputError, match="--"):
        gpk.BayesC(**settings)
