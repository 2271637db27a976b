from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.naive_bayes import CategoricalNB

import gpkernels as gpk
from gpkernels.analysis.network_search import NetworkSearch
from gpkernels.errors import InputError
from gpkernels.kernels.prequential import Cases, score_gains
from gpkernels.models.ebmc import EBMC
from gpkernels.models.naive_bayes import NaiveBayes
from tests.support import lower_for_cuda

N, M = 203, 600


@pytest.fixture(scope="module")
def data():
    """SNP 40 is a strong locus. SNP 77 sets the class of its heterozygotes one way, and of a homozygote the other."""
    rng = np.random.default_rng(0)
    states = rng.binomial(2, 0.5, (N, M))
    states[:, 77] = 2 * (rng.random(N) < 0.5)
    y = np.choose(states[:, 40], [np.zeros(N), states[:, 77] / 2, np.ones(N)])
    states[rng.random((N, M)) < 0.02] = 3
    return gpk.Genotypes.from_matrix(np.where(states == 3, np.nan, states)), states, y


def posteriors(states, y, families, rule, pess, learn=True, counts=None):
    """P(case) for each row in turn, from the BDeu estimate of every node given its parents."""
    counts, result = Counter() if counts is None else counts, []
    nodes = [("T", rule, 2)] + [(family[-1], ("T", *family[:-1]), 4) for family in families]
    for row, label in zip(states, y):
        joint, seen = [1.0, 1.0], []
        for t in (0, 1):
            for node, parents, size in nodes:
                value, *context = (t if v == "T" else row[v] for v in (node, *parents))
                prior = pess / np.prod([2 if v == "T" else 4 for v in parents])
                cell, margin = (node, *context, "=", value), (node, *context)
                joint[t] *= (counts[cell] + prior / size) / (counts[margin] + prior)
                seen += [cell, margin] * int(t == label and learn)
        counts.update(seen)
        result.append(joint[1] / sum(joint))
    return np.array(result), counts


def log_likelihood(states, y, *network):
    p = posteriors(states, y, *network)[0]
    return np.log(np.where(y == 1, p, 1 - p)).sum()


@settings(max_examples=6)
@given(st.integers(0, 1000), st.integers(0, 3), st.sampled_from([1.0, 20.0]))
def test_scores_match_the_definition(data, seed, length, pess):
    geno, states, y = data
    samples = np.random.default_rng(seed).permutation(N)[:170]
    families, rule = [(40,), (40, 3), (8,)], (11, 77, 13)[:length]
    search = NetworkSearch(geno, samples, y[samples], np.zeros(170), pess, enp=20)
    before = log_likelihood(states[samples], y[samples], families, rule, pess)
    prior = (3 + length) * np.log(20 / M) + (M - 3 - length) * np.log(1 - 20 / M)
    assert search.score(families, rule) == pytest.approx(before + prior, abs=1e-9)
    after = [log_likelihood(states[samples], y[samples], families, (*rule, snp), pess) for snp in (0, 300, 599)]
    np.testing.assert_allclose(search.gains(families, rule)[[0, 300, 599]], np.array(after) - before, atol=1e-4)


def test_ebmc_recovers_a_locus_and_its_partner(data):
    geno, states, y = data
    model = EBMC(pess=4, enp=1).fit(geno, y)
    ((trait, summary),) = model.summary.items()
    assert summary["network"] == [f"{trait} -> 40", f"{trait}, 40 -> 77"]
    network = [(40,), (40, 77)], (), 4
    expected, _ = posteriors(states, y, *network, learn=False, counts=posteriors(states, y, *network)[1])
    np.testing.assert_allclose(expit(model.fitted["prediction"]), expected, atol=1e-5)


def test_ebmc_finds_a_partner_without_a_marginal_effect(data):
    geno, states, _ = data
    # Risk rises with SNP 77 where SNP 40 is 0 and falls where it is 2; heterozygotes are all controls.
    y = ((states[:, 40] != 1) & ((states[:, 40] == 0) == (states[:, 77] == 2))).astype(float)
    assert abs(np.corrcoef(y, states[:, 77])[0, 1]) < 0.15
    assert list(EBMC().fit(geno, y).predictors.popitem()[1].snps[:2]) == [40, 77]


def test_pruning_drops_useless_arcs(data):
    geno, _, y = data
    search = NetworkSearch(geno, np.arange(N), y, np.zeros(N), 20, 1)
    assert search.prune([(40,), (5,), (40, 5, 77)]) == [(40,), (40, 77)]


def test_ebmc_leaves_out_what_a_covariate_explains(data):
    geno, states, _ = data
    y = (np.random.default_rng(2).random(N) < expit(2 * (states[:, 40] - 1))).astype(float)
    assert 40 in EBMC(enp=0.01).fit(geno, y).predictors.popitem()[1].snps
    model = EBMC(enp=0.01).fit(geno, y, covariates=states[:, 40])
    assert model.effects.empty and not model.predict(geno, states[:, 40])["genetic_value"].any()


def test_naive_bayes_matches_scikit_learn(data):
    geno, states, y = data
    fitted = NaiveBayes().fit(geno, np.where(np.arange(N) < 150, y, np.nan)).fitted
    peer = CategoricalNB(min_categories=4).fit(states[:150], y[:150]).predict_log_proba(states)
    np.testing.assert_allclose(fitted["prediction"], peer[:, 1] - peer[:, 0], atol=1e-4)


@pytest.mark.parametrize("method", [NaiveBayes(), EBMC()])
def test_saved_models_predict_the_same(data, method, tmp_path):
    geno, _, y = data
    age = y + np.random.default_rng(1).normal(size=N)
    model = method.fit(geno, y, covariates=age)
    model.save(tmp_path / "bayes.model")
    predicted = gpk.load_model(tmp_path / "bayes.model").predict(geno, age, min_overlap=0)
    pd.testing.assert_frame_equal(predicted, model.predict(geno, age, min_overlap=0), check_exact=True)
    np.testing.assert_allclose(predicted["probability"], model.fitted["probability"], atol=1e-6)
    assert np.corrcoef(predicted["prediction"] - predicted["genetic_value"], age)[0, 1] > 0.999


@pytest.mark.parametrize("method", [NaiveBayes(), EBMC()])
def test_unsuitable_input_is_refused(data, method):
    geno, states, y = data
    with pytest.raises(InputError, match="binary"):
        method.fit(geno, np.arange(N) / 7)
    with pytest.raises(InputError, match="hard calls"):
        method.fit(states / 2, y)


@pytest.mark.parametrize("counter", [np.uint32, np.uint64])
def test_kernel_lowers_for_cuda(counter):
    cases = Cases(np.arange(16, dtype=np.int32), *np.zeros((2, 16), counter), *np.ones((2, 16), np.float32))
    assert "while" in lower_for_cuda(score_gains, np.zeros((64, 1), np.uint32), cases, np.float32(1))
