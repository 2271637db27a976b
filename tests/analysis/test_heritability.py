"""h2 as a share of the variance among the samples, and its profile-likelihood interval."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import chi2

import gpkernels as gpk
from tests.support import projection

N = 203
TRAIN = np.arange(N) >= 60  # mostly the second population, so that their relationships have a mean


def fit(data, y, **options):
    return gpk.GBLUP(options.pop("kind", "standardized")).fit(data, y, **options).summary["trait"]


def dense_loglik(k, y, vg, ve):
    covariance, ones = vg * k + ve * np.eye(len(y)), np.ones((len(y), 1))
    logdets = np.linalg.slogdet(covariance)[1] + np.log(np.linalg.solve(covariance, ones).sum())
    return -(logdets + y @ projection(covariance, ones) @ y) / 2


@pytest.fixture(scope="module")
def lines():
    return gpk.simulate(N, 600, h2=0.6, causal=300, inbred=True, populations=2, fst=0.2)


@pytest.mark.parametrize("solver", ["exact", "iterative"])
@pytest.mark.parametrize("source", ["standardized", "vanraden", "ibs", "ready", "few SNPs"])
def test_h2_is_the_expected_share_of_the_sample_variance(lines, source, solver):
    geno = lines.genotypes.subset(snps=slice(None, None, 10 if source == "few SNPs" else 1))
    kind = source if source in ("vanraden", "ibs") else "standardized"
    grm, weights = gpk.grm(geno, kind), np.random.default_rng(0).uniform(2, 9, N)
    y = np.where(TRAIN, lines.phenotypes["trait1"], np.nan)
    found = fit(grm if source == "ready" else geno, y, kind=kind, weights=weights, solver=solver)
    centring = np.eye(TRAIN.sum()) - 1 / TRAIN.sum()
    parts = np.array([np.trace(centring @ grm.matrix[TRAIN][:, TRAIN]), np.sum(1 / weights[TRAIN])])

    def share(variances):
        return parts[0] * variances[0] / (parts @ variances)

    estimates, errors = np.array([found["vg"], found["ve"]]), np.array([found["vg_se"], found["ve_se"]])
    assert found["h2"] == pytest.approx(share(estimates), rel=1e-5)
    gradient = np.array([(share(estimates + step) - share(estimates)) / step.sum() for step in np.diag(1e-6 * errors)])
    covariance = np.diag(errors**2) + (found["vp_se"] ** 2 - errors @ errors) / 2 * (1 - np.eye(2))
    assert found["h2_se"] == pytest.approx(np.sqrt(gradient @ covariance @ gradient), rel=1e-4)


def test_h2_ignores_the_units_of_the_grm_and_of_the_weights(lines):
    grm, y = gpk.grm(lines.genotypes), lines.phenotypes["trait1"].to_numpy()
    plain = fit(grm, y)
    model = gpk.GBLUP().fit(gpk.Grm(7 * grm.matrix + 3, grm.samples, 600), y, weights=np.full(N, 1e6))
    for name in ("h2", "h2_se", "h2_interval"):
        assert model.summary["trait"][name] == pytest.approx(plain[name], rel=1e-4)


def test_hsq_keeps_the_unscaled_share(lines, tmp_path):
    model = gpk.GBLUP().fit(lines.genotypes, lines.phenotypes["trait1"].to_numpy())
    gpk.write_hsq(model, tmp_path / "lines.hsq")
    row = next(line for line in (tmp_path / "lines.hsq").read_text().splitlines() if line.startswith("V(G)/Vp"))
    # Inbred lines have twice the variance of outbred ones, so h2 = 2 share / (1 + share).
    (share, error), found = map(float, row.split()[1:]), model.summary["trait"]
    assert (found["h2"], found["h2_se"]) == pytest.approx((2 * share / (1 + share), 2 * error / (1 + share) ** 2))


@pytest.mark.parametrize("where", ["no vg", "inside", "no ve"])
def test_intervals_end_where_a_dense_likelihood_ratio_test_rejects(small, where):
    k = gpk.grm(small.genotypes).matrix + 0.05 * np.eye(N)
    values, vectors = np.linalg.eigh(k)
    power = {"no vg": -0.05, "inside": 0.25, "no ve": 0.6}[where]
    y = vectors @ (values**power * np.random.default_rng(0).choice([-1, 1], N))
    found = fit(gpk.Grm(k, small.genotypes.samples[["FID", "IID"]], 600), y)
    assert found["boundary"] == (where != "inside") == ("vg_interval" in found)
    best, scale = dense_loglik(k, y, found["vg"], found["ve"]), k.diagonal().mean() - k.mean()
    variances_at = {
        "h2": lambda h2, free: (free * h2 / scale, free * (1 - h2)),
        "vg": lambda vg, free: (vg, free),
        "ve": lambda ve, free: (free, ve),
    }
    ends = [(name, end) for name in variances_at for end in found.get(f"{name}_interval", [])]
    open_ends = [(name, end) for name, end in ends if end > 1e-5 and (name != "h2" or end < 1 - 1e-5)]
    assert len(open_ends) == (2 if where == "inside" else 4)
    for name, end in open_ends:
        at = variances_at[name]
        search = minimize_scalar(lambda free, at=at, end=end: -dense_loglik(k, y, *at(end, free)), bounds=(1e-9, 5))
        # The variances' ends are the best of 25 angles: out by at most (pi / 48)^2 of the deviance.
        assert 2 * (best + search.fun) == pytest.approx(chi2.ppf(0.95, 1), rel=(np.pi / 48) ** 2)


def test_the_iterative_interval_is_the_exact_one_to_its_monte_carlo_error(small):
    y = np.random.default_rng(2).normal(size=N)
    exact, iterative = (fit(small.genotypes, y, solver=solver) for solver in ("exact", "iterative"))
    assert exact["h2_interval"][0] == 0
    assert iterative["h2_interval"] == pytest.approx(exact["h2_interval"], abs=4 * iterative["h2_mc_se"])


def test_bayes_c_ignores_the_units_of_the_weights(small):
    y, model = small.phenotypes["trait1"], gpk.BayesC(iterations=20, chains=1)
    plain, heavy = (model.fit(small.genotypes, y, weights=np.full(N, w)).summary["trait1"] for w in (1.0, 16.0))
    assert (heavy["h2"], heavy["ve"]) == pytest.approx((plain["h2"], 16 * plain["ve"]), rel=1e-3)
