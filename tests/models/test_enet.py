from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import linear_model

import gpkernels as gpk
from gpkernels.analysis import elastic_net_tuning
from gpkernels.analysis.cohort import Cohort, Task
from gpkernels.analysis.elastic_net import elastic_net_path
from gpkernels.analysis.support_vectors import FewSnpsProblem, KernelProblem
from gpkernels.errors import InputError
from gpkernels.kernels.proximal import Problems, descend
from gpkernels.models.enet import ElasticNet
from gpkernels.selection.enet import ElasticNetSelector
from tests.support import centred, lower_for_cuda

N, M = 203, 600
CAUSAL = [5, 300, 590]


@pytest.fixture(scope="module")
def data():
    """Genotypes with missing calls and a monomorphic SNP, their standardised matrix, a covariate and a trait."""
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, rng.uniform(0.2, 0.8, M), (N, M)).astype(float)
    calls[:, 9] = 2
    calls[rng.random((N, M)) < 0.02] = np.nan
    geno = gpk.Genotypes.from_matrix(calls)
    x = centred(geno)
    z, age = x / np.maximum(x.std(axis=0), 1e-9), rng.normal(size=N)
    return geno, z, age, 50 + 3 * (z[:, CAUSAL].sum(axis=1) + age + rng.normal(size=N))


def cohort_of(geno, weights=None, **covariates):
    return Cohort(geno, pd.DataFrame(covariates, index=range(N)), np.ones(N) if weights is None else weights)


def standardised(path, geno):
    effects = np.zeros((M, len(path.penalties)))
    effects[path.snps] = path.effects
    return effects * np.sqrt(geno.variances)[:, None]


@pytest.mark.parametrize("l1_ratio", [0.2, 1.0])
def test_linear_path_matches_scikit_learn(data, l1_ratio):
    geno, z, _, y = data
    y, penalties = y / y.std(), np.geomspace(0.6, 0.03, 20) / l1_ratio
    path = elastic_net_path(cohort_of(geno), Task("y", y, False, 0), penalties, l1_ratio, tolerance=1e-5)
    _, expected, _ = linear_model.enet_path(z, y - y.mean(), l1_ratio=l1_ratio, alphas=penalties, tol=1e-10)
    assert path.converged and np.count_nonzero(expected[:, -1]) > 50
    np.testing.assert_allclose(standardised(path, geno), expected, atol=2e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_logistic_fit_matches_scikit_learn(data):
    geno, z, _, y = data
    y = (y > 51).astype(float)
    fitted = ElasticNet(penalty=0.1, l1_ratio=0.5).fit(geno, y).fitted
    settings = {"solver": "saga", "tol": 1e-6, "max_iter": 5000, "random_state": 0}
    peer = linear_model.LogisticRegression(alpha=0.1 * N, l1_ratio=0.5, **settings).fit(z, y)
    np.testing.assert_allclose(expit(fitted["prediction"]), peer.predict_proba(z)[:, 1], atol=1e-3)


@settings(max_examples=8)
@given(st.integers(0, 1000), st.booleans(), st.floats(0.05, 1), st.floats(0.01, 0.2))
def test_optimality_with_weights_covariates_and_held_out_samples(data, seed, binary, l1_ratio, l1):
    geno, z, age, y = data
    rng = np.random.default_rng(seed)
    y, train, weights = (y > 51) * 1.0 if binary else y, rng.random(N) < 0.8, rng.uniform(0.5, 2, N)
    cohort, task = cohort_of(geno, weights, age=age), Task("y", np.where(train, y, np.nan), binary, 0)
    path = elastic_net_path(cohort, task, [l1 / l1_ratio], l1_ratio)
    b, design, w = standardised(path, geno)[:, 0], cohort.design(train).matrix, weights * train / weights[train].sum()
    eta = z @ b + design @ path.fixed[:, 0]
    residual = w * (y - (expit(eta) if binary else eta))
    about_age = y - np.polyval(np.polyfit(age, y, 1, w=np.sqrt(w)), age)
    ridge = l1 * (1 - l1_ratio) / l1_ratio / (1 if binary else np.sqrt(w @ about_age**2))
    gradient = (z.T @ residual - ridge * b) / l1
    assert np.abs(gradient).max() < 1.005 and np.abs(design.T @ residual).max() < 0.005 * l1
    np.testing.assert_allclose(gradient[b != 0], np.sign(b[b != 0]), atol=0.005)


def test_tuning_finds_the_signal_and_the_model_survives_saving(data, tmp_path):
    geno, z, age, y = data
    model = ElasticNet().fit(geno, y, covariates=age)
    assert np.corrcoef(model.fitted["genetic_value"], z[:, CAUSAL].sum(axis=1))[0, 1] > 0.95
    assert model.effects["BETA"].iloc[9] == 0
    model.save(tmp_path / "enet.model")
    loaded = gpk.load_model(tmp_path / "enet.model")
    pd.testing.assert_frame_equal(loaded.predict(geno, age), model.predict(geno, age), check_exact=True)
    rescaled = ElasticNet().fit(geno, y * 1000, covariates=age)
    np.testing.assert_allclose(rescaled.effects["BETA"] / 1000, model.effects["BETA"], atol=0.01)


def test_tuning_shrinks_noise_away(data):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(N, 7)), columns=list("abcdefg"))
    fitted = ElasticNet().fit(data[0], noise.rename(index=str)).fitted
    assert fitted.groupby("trait")["genetic_value"].std().median() < 0.1


@pytest.fixture(scope="module")
def twins(data):
    """Sets of samples too unlike to be duplicates, with a trait of pure noise that only its own set predicts."""
    family, calls, rng = np.arange(N) // 7, data[0].to_numpy(), np.random.default_rng(2)
    y = rng.normal(size=N)[family]
    return np.where(rng.random(calls.shape) < 0.08, calls, calls[family]), y, family


@pytest.mark.parametrize(("problem", "snps"), [(KernelProblem, slice(None)), (FewSnpsProblem, slice(20))])
def test_svm_calibration_divides_no_group_either(twins, monkeypatch, problem, snps):
    calls, y, family = twins
    monkeypatch.setattr("gpkernels.analysis.support_vectors._QUICK_KERNEL", 0)
    trained_on, solve = [], problem._solve
    monkeypatch.setattr(problem, "_solve", lambda self, rows, y: trained_on.append(rows) or solve(self, rows, y))
    gpk.fit(calls[:, snps], y > 0, model="svm-linear", groups=family)
    assert np.all(np.sum(~np.array(trained_on), axis=0) == 1)
    assert not any(set(family[rows]) & set(family[~rows]) for rows in trained_on)


def test_select_tunes_on_whole_groups_too(twins):
    calls, y, family = twins
    plain, grouped = (gpk.select(calls, y, select="enet", groups=g).ranks for g in (None, family))
    assert len(grouped) < len(plain) / 2


def test_tuning_on_whole_groups_does_not_reward_memorising_relatives(twins):
    calls, y, family = twins
    plain, grouped = (gpk.fit(calls, y, model="enet", groups=groups).fitted for groups in (None, family))
    assert grouped["genetic_value"].std() < 0.5 * y.std() < 0.9 * y.std() < plain["genetic_value"].std()


@pytest.mark.parametrize(
    "job",
    [
        partial(gpk.cross_validate, models=ElasticNet(penalty=0.5), folds=2, ancestry="adjust"),
        partial(gpk.fit, select=ElasticNetSelector(penalty=0.5), sizes=5, inner_folds=2),
    ],
    ids=["model", "selector"],
)
def test_groups_reach_every_inner_fold(twins, monkeypatch, job):
    calls, y, family = twins
    drawn, draw = [], elastic_net_tuning.inner_folds
    monkeypatch.setattr(elastic_net_tuning, "inner_folds", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    job(calls, y, groups=family)
    assert drawn and all(pd.Series(folds).groupby(family).nunique().max() == 1 for folds in drawn)


@pytest.mark.parametrize(("count", "binary", "divided"), [(3, False, False), (1, False, True), (10, True, True)])
def test_groups_are_divided_only_if_a_fold_would_leave_nothing_to_learn(data, caplog, count, binary, divided):
    geno, _, _, y = data
    groups = np.arange(N) % count
    model = ElasticNet(l1_ratio=1).fit(geno, (groups == 0) * 1.0 if binary else y, groups=groups)
    assert ("folds that divide them" in caplog.text) == divided
    assert binary or model.effects["BETA"].iloc[CAUSAL].all()


def test_selector_keeps_the_nonzero_and_fills_sizes_from_the_candidates(data):
    geno, _, age, y = data
    task = Task("y", y, False, 0, snps=np.arange(400)[::-1])
    (ranking,) = ElasticNetSelector(penalty=1.0).rank(cohort_of(geno, age=age), [task])
    assert set(ranking.order[:2]) == {5, 300} and ranking.score.min() > 0 and len(ranking.order) < 399
    assert set(ranking.top(399)) == set(range(400)) - {9}
    assert ranking.top(400) is None


@pytest.mark.parametrize("bad", [{"penalty": 0}, {"penalty": np.nan}, {"l1_ratio": 0}, {"l1_ratio": 1.5}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match="must be"):
        ElasticNet(**bad)


def test_kernel_lowers_for_cuda():
    problems = Problems(np.zeros(8), np.True_, np.ones((8, 2)), np.ones(2), np.ones(2))
    x = np.ones((4, 8), np.float32)
    assert "dot_general" in lower_for_cuda(descend, x, np.ones(4, bool), problems, np.zeros((4, 2)), np.ones(2), 0.1)


def test_albino_mice_are_predicted(mice):
    geno, phenotypes, _ = mice
    metrics = gpk.cross_validate(geno, phenotypes["albino"], models=["enet", "ebmc"], folds=3).metrics
    auc = metrics[metrics["metric"] == "auc"].groupby("model")["value"].mean()
    assert auc["enet"] > 0.98 and auc["ebmc"] > 0.98
