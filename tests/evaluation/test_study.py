"""Selection inside cross-validation, and everything built on it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gpkernels as gpk
from gpkernels.analysis.mcmc import Sampler
from gpkernels.evaluation import binary
from gpkernels.evaluation.methods import make_model, make_selector
from gpkernels.models.registry import MODELS
from gpkernels.selection.registry import SELECTORS
from tests.support import centred

FOLDS = np.arange(203) % 3
QUICK = {"trees": 8, "iterations": 20, "chains": 1, "replicates": 1, "penalty": 0.02, "l1_ratio": 0.5}
SCANS = ["pvalue", "pruned", "conditional-window", "conditional-block"]


def noise(traits, seed=0):
    return np.random.default_rng(seed).normal(size=(203, traits))


def means(table, metric, by):
    return table[table["metric"] == metric].groupby(by)["value"].mean()


@pytest.fixture(scope="module")
def every_pair(small):
    """A binary trait of pure noise, before and after the labels of fold 0 are reversed."""
    y = noise(1)[:, 0] > 0
    methods = {"models": [make_model(name, QUICK) for name in MODELS], "sizes": [12], "folds": FOLDS}
    methods["inner_folds"] = 2
    methods["select"] = [make_selector(name, QUICK) for name in [*SELECTORS, "vote:cat+pvalue+relieff"]]
    return [gpk.cross_validate(small.genotypes, labels, **methods) for labels in (y, y ^ (FOLDS == 0))]


def test_held_out_phenotypes_change_nothing_for_any_selector_and_model(every_pair):
    before, after = (run.predictions for run in every_pair)
    assert len(before.groupby(["model", "selector"])) == len(MODELS) * (len(SELECTORS) + 1)
    own, columns = before["fold"] == "0", ["genetic_value", "prediction", "probability"]
    np.testing.assert_allclose(before.loc[own, columns], after.loc[own, columns], rtol=0, atol=1e-9)
    assert (before["probability"] - after["probability"])[~own].abs().groupby(before["model"]).max().min() > 0


def test_every_pair_is_at_chance_on_noise(every_pair):
    auc = means(every_pair[0].metrics, "auc", ["model", "selector"])
    assert auc.between(0.35, 0.65).all()
    assert auc.mean() == pytest.approx(0.5, abs=0.05)


def test_on_noise_only_the_leak_audit_finds_accuracy(small):
    result = gpk.cross_validate(small.genotypes, noise(6), select=SCANS, sizes=30, folds=FOLDS, leak_audit=True)
    r = means(result.metrics, "r", ["leaked", "selector"])
    assert r[False].abs().max() < 0.08
    assert r[True].min() > 0.3
    assert "leaked" not in result.summary and "leaked" not in result.comparisons
    assert result.summary.query("metric == 'r'")["mean"].max() < 0.3 < result.leak_audit["invalid_mean"].mean()


def test_a_selected_fold_equals_fitting_on_that_selection(small):
    geno, y = small.genotypes, small.phenotypes["trait1"]
    result = gpk.cross_validate(geno, y, select="pvalue", sizes="20,300,590,all,5000", folds=FOLDS)
    training = y.mask(FOLDS == 1)
    for (_, recipe), ids in gpk.select(geno, training, sizes=[20, 300, 590]).lists.items():
        alone = gpk.GBLUP().fit(gpk.filter_genotypes(geno, extract=list(ids)), training).fitted[FOLDS == 1]
        found = result.predictions.query(f"fold == '1' and size == '{recipe.size}'")
        slope = gpk.fit(geno, training, select="pvalue", sizes=recipe.size).summary["trait1"]["rescaled_by"]
        np.testing.assert_allclose(found["genetic_value"], slope * alone["genetic_value"], atol=1e-4)
    assert [row["size"] for row in result.traits["trait1"]["unfilled"]] == ["5000"]


def test_nested_choice_and_holdout_ignore_their_test_phenotypes(small):
    geno, y = small.genotypes, small.phenotypes["trait1"]
    settings = {
        "select": "pvalue",
        "sizes": "5,50,all",
        "folds": FOLDS,
        "nested": True,
        "inner_folds": 3,
        "holdout": 0.2,
    }
    before = gpk.cross_validate(geno, y, **settings).predictions
    final = before["cohort"] == "holdout"
    assert before["IID"][final].nunique() == 41 and not before["IID"][~final].isin(before["IID"][final]).any()
    after = gpk.cross_validate(geno, y.mask(y.index.isin(before["IID"][final]), 9.0), **settings).predictions
    np.testing.assert_array_equal(before["prediction"], after["prediction"])
    by_size = before.query("fold == '0'").pivot(index="IID", columns="size", values="prediction")
    assert any(by_size["chosen"].equals(by_size[size]) for size in ("5", "50", "all"))


def test_replication_equals_predict_and_leaves_out_training_samples(small):
    geno, y, sex = small.genotypes, small.phenotypes["trait1"], small.covariates[["sex"]]
    home, away = geno.subset(samples=slice(0, 150)), geno.subset(samples=slice(140, None), snps=slice(None, None, -1))
    options = {"covariates": sex, "pcs": 2}
    result = gpk.cross_validate(home, y, folds=FOLDS[:150], replication=gpk.Replication(away, y, sex), **options)
    found = result.predictions.query("cohort == 'replication' and fold == '2'")
    assert list(found["IID"]) == list(y.index[150:])
    expected = gpk.GBLUP().fit(home, y[:150].mask(FOLDS[:150] == 2), **options).predict(away, sex)
    np.testing.assert_allclose(found["prediction"], expected["prediction"][10:], atol=1e-4)
    bounds = result.traits["trait1"]["ceiling"]["cv"]
    assert bounds["r"] ** 2 == pytest.approx((1 - (1 - bounds["b"]) ** 2) * result.traits["trait1"]["h2"])


def test_replication_intervals_cover_zero_on_noise(small):
    home, away = (small.genotypes.subset(samples=part) for part in (slice(0, 130), slice(130, None)))
    y = pd.DataFrame(noise(60), small.phenotypes.index)
    summary = gpk.cross_validate(home, y, folds=4, replication=gpk.Replication(away, y)).summary
    rows = summary.query("metric == 'r' and cohort == 'replication' and constant_folds < 4")
    assert len(rows) > 30 and ((rows["low"] <= 0) & (rows["high"] >= 0)).mean() > 0.85


def test_each_folds_clusters_also_route_the_replication_cohort(small):
    geno, y, abroad = small.genotypes, small.phenotypes["trait1"], np.arange(203) % 4 == 0
    home, away = geno.subset(samples=~abroad), geno.subset(samples=abroad)
    options, folds = {"ancestry": "cluster", "min_cluster_size": 20}, FOLDS[~abroad]
    result = gpk.cross_validate(home, y, folds=folds, replication=gpk.Replication(away, y), **options)
    found = result.predictions.query("cohort == 'replication' and fold == '1'")
    expected = gpk.fit(home, y[~abroad].mask(folds == 1), **options).predict(away)
    assert found["cluster"].nunique() > 1
    np.testing.assert_allclose(found[["prediction", "cluster"]], expected[["prediction", "cluster"]], atol=1e-4)


def test_a_size_too_large_for_a_model_is_left_out(small):
    data, grid = (small.genotypes, small.phenotypes["trait1"]), {"select": "pvalue", "sizes": "10,all"}
    result = gpk.cross_validate(*data, models="gblup,linear", folds=FOLDS, nested=True, inner_folds=2, **grid)
    assert set(result.summary.query("model == 'linear'")["size"]) == {"10", "chosen"}
    assert set(result.summary.query("model == 'gblup'")["size"]) == {"10", "all", "chosen"}
    assert result.traits["trait1"]["too_large"] == [{"model": "linear", "size": "all"}]
    assert gpk.fit(*data, model="linear", **grid).summary["trait1"]["snps"] == 10
    with pytest.raises(gpk.InputError, match="can fit at most"):
        gpk.cross_validate(*data, models="linear", folds=FOLDS)


def test_b_is_near_zero_without_linkage_or_relatives():
    x = np.random.default_rng(0).binomial(2, 0.3, (203, 600))
    result = gpk.cross_validate(x, noise(1), select="spaced", sizes="all", folds=FOLDS)
    # Centring leaves every pair the same small negative relationship, which the regression ignores.
    assert next(iter(result.traits.values()))["ceiling"]["cv"]["b"] < 0.03


@pytest.mark.parametrize("family_size", [1, 20])
def test_b_is_the_regression_of_relationships_on_those_at_a_tenth_of_the_snps(family_size):
    cohort = gpk.simulate(203, 6000, family_size=family_size, chromosomes=30)
    x = cohort.genotypes.to_numpy()
    x = x[:, x.std(axis=0) > 0]
    z, rng, slopes = (x - x.mean(axis=0)) / x.std(axis=0), np.random.default_rng(0), []
    for _ in range(30):
        causal, probes = rng.permutation(z.shape[1]) < z.shape[1] / 10, rng.permutation(203)[:32]
        others = probes[:, None] != np.arange(203)
        relationships = [(part[probes] @ part.T)[others] / part.shape[1] for part in (z[:, causal], z[:, ~causal])]
        slopes.append(np.polyfit(*relationships, 1)[0])
    result = gpk.cross_validate(cohort.genotypes, cohort.phenotypes, select="spaced", sizes="all", folds=3)
    # The estimate is one more such draw of SNPs and samples.
    expected = pytest.approx(np.mean(slopes), abs=3 * np.std(slopes, ddof=1))
    assert result.traits["trait1"]["ceiling"]["cv"]["b"] == expected


@pytest.mark.parametrize("model", [gpk.GBLUP(), gpk.GBM(trees=30)])
def test_fit_after_selection_is_rescaled_and_reports_h2_from_all_snps(small, model, tmp_path):
    geno, y = small.genotypes, pd.DataFrame({"real": small.phenotypes["trait1"], "noise": noise(1)[:, 0]})
    fitted, plain = gpk.fit(geno, y, model=model, select="pvalue", sizes=[10, 40]), gpk.GBLUP().fit(geno, y)
    # Rescaled, the spread relative to the trait's is the inner r, whose standard error on noise is 1 / sqrt(n).
    spread = fitted.fitted.groupby("trait")["genetic_value"].std() / y.std()
    assert spread["noise"] < 3 / np.sqrt(len(y)) < spread["real"]
    assert fitted.summary["noise"]["h2"] == pytest.approx(plain.summary["noise"]["h2"], abs=1e-6)
    assert "reliability" not in fitted.fitted
    fitted.save(tmp_path / "m.model")
    predicted = gpk.load_model(tmp_path / "m.model").predict(geno, min_overlap=0)
    np.testing.assert_allclose(predicted["prediction"], fitted.fitted["prediction"], atol=1e-5)
    if model.name == "gblup":
        effects = fitted.trait_effects("real")
        np.testing.assert_allclose(
            centred(geno)[:, effects.index] @ effects["BETA"], predicted["genetic_value"][:203], atol=1e-5
        )


def test_an_interrupted_study_resumes_from_its_finished_cells(small, tmp_path, monkeypatch):
    def study(y=small.phenotypes["trait1"]):
        return gpk.cross_validate(small.genotypes, y, models="linear", select="pvalue", sizes=[5, 9], folds=FOLDS)

    unbroken, fit_task, calls = study(), gpk.Linear.fit_task, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 34:
            raise KeyboardInterrupt
        return fit_task(*arguments)

    monkeypatch.setattr(gpk.Linear, "fit_task", interrupted)
    with gpk.checkpoints(tmp_path, every=0):
        with pytest.raises(KeyboardInterrupt):
            study()
        pd.testing.assert_frame_equal(study().predictions, unbroken.predictions)
        # Two sizes in three folds, after five inner folds of each, and the fit that was interrupted.
        assert len(calls) == 2 * 3 * 6 + 1
        study(small.phenotypes["trait1"] + 1)
        assert len(calls) == 2 * (2 * 3 * 6) + 1


def test_chains_that_advance_together_resume_together(small, tmp_path, monkeypatch):
    def study():
        model = gpk.BayesC(iterations=20, chains=1)
        return gpk.cross_validate(small.genotypes, small.phenotypes["trait1"], models=model, folds=FOLDS).predictions

    def stop_after_one_fold(sampler):
        yield next(run(sampler))
        raise KeyboardInterrupt

    unbroken, run = study(), Sampler.run
    with gpk.checkpoints(tmp_path, every=0):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Sampler, "run", stop_after_one_fold)
            study()
        monkeypatch.setattr(Sampler, "_advance", lambda *_: pytest.fail("finished chains were run again"))
        pd.testing.assert_frame_equal(study(), unbroken, check_exact=True)


def test_an_empty_threshold_selection_scores_chance(small):
    result = gpk.cross_validate(
        small.genotypes, noise(1) > 0, models="logistic", select="logistic", p_thresholds=1e-12, folds=FOLDS
    )
    assert result.summary.query("metric == 'auc'")[["mean", "constant_folds"]].to_numpy().tolist() == [[0.5, 3]]


def test_delong_and_hosmer_lemeshow_match_their_formulas():
    rng = np.random.default_rng(0)
    risk = rng.random(200)
    y, rival = (rng.random(200) < risk) * 1.0, np.round(risk + rng.normal(size=200), 1)
    first, second = binary.Pooled(y, risk, risk), binary.Pooled(y, rival, risk)
    wins = [np.sign(s[y == 1, None] - s[y == 0]) / 2 + 0.5 for s in (risk, rival)]
    for found, kernel in ((binary.delong(second), wins[1]), (binary.delong(first, second), wins[0] - wins[1])):
        error = np.sqrt(sum(kernel.mean(axis).var(ddof=1) / kernel.shape[1 - axis] for axis in (0, 1)))
        np.testing.assert_allclose(found[0], kernel.mean() + 1.959964 * error * np.array([0, -1, 1]))
    assert binary.delong(second)[0].mean == pytest.approx(roc_auc_score(y, rival))
    assert np.trapezoid(*binary.roc_curve(first)[::-1]) == pytest.approx(roc_auc_score(y, risk), abs=1e-3)
    tenths = np.argsort(risk).reshape(10, 20)
    expected, cases = risk[tenths].sum(axis=1), y[tenths].sum(axis=1)
    statistic = np.sum((cases - expected) ** 2 * (1 / expected + 1 / (20 - expected)))
    assert binary.hosmer_lemeshow(first)[0] == pytest.approx(statistic)
    assert binary.hosmer_lemeshow(binary.Pooled(y, risk, risk**3))[1] < 1e-6 < binary.hosmer_lemeshow(first)[1]


def test_resuming_with_another_trait_type_takes_none_of_the_old_fits(small, tmp_path):
    def study(trait_type):
        options = {"models": "gblup", "folds": np.arange(203) % 3, "trait_type": trait_type}
        return gpk.cross_validate(small.genotypes, 1.0 * (small.phenotypes["trait1"] > 0), **options).predictions

    expected = study("binary")
    with gpk.checkpoints(tmp_path, every=0):
        study("quantitative")
        pd.testing.assert_frame_equal(study("binary"), expected)
