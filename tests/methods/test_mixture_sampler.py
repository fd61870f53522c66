"""The Dirichlet-process mixture's sampler, compared with independent calculations."""

import math
from collections import Counter

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import expit, gammaln, softmax
from scipy.stats import norm

from ctbench.methods.mixture.chain import Chain, build_layout
from ctbench.methods.mixture.kernels import BLOCK_SIZE, Data, Prior, draw_coefficients, draw_polya_gamma
from ctbench.methods.mixture.summaries import compute_bulk_ess, compute_r_hat, select_least_squares_clustering

# Three arms, a normal covariate and one with three levels, and a zero-inflated outcome with a bound on φ.
LAYOUT = build_layout(True, True, 3, 1, [3])
PRIOR = Prior(
    beta_mean=np.array([0.3, 0, -0.2, 0, 0.1]),
    beta_variance=np.array([1, 0.5, 0.5, 1, 1.0]),
    phi_scale=2.0,
    phi_bound=1.5,
    phi_shape=3.0,
    logit_variance=1.0,
    covariate_shape=3.0,
    covariate_scale=2.0,
    alpha_shape=2.0,
    alpha_rate=2.0,
)


def draw_prior_parameters(count, rng):
    """Return draws of ω: β (5), γ (5), η (2 × 3), the covariate's mean and variance, three log probabilities, and φ."""
    phi = 2 / rng.gamma(3, size=2 * count + 20)  # 85% of these are within the bound
    return np.column_stack([
        rng.normal(PRIOR.beta_mean, np.sqrt(PRIOR.beta_variance), (count, 5)),
        rng.normal(size=(count, 12)),
        2 / rng.gamma(3, size=count),
        np.log(rng.dirichlet([1, 1, 1], count)),
        phi[phi <= 1.5][:count],
    ])  # fmt: skip


def build_data(normal, level, arm, is_zero, magnitudes):
    z = np.array([np.ones(len(arm)), normal, level - 1.0, arm == 1, arm == 2])
    return Data(z, level[None].copy(), arm, 1.0 * is_zero, magnitudes * (1 - is_zero))


def simulate_data(omegas, rng):
    """Return one subject for each parameter vector in `omegas`."""

    def draw_category(weights):
        threshold = rng.random() * sum(weights)
        return (threshold > weights[0]) + (threshold > weights[0] + weights[1])

    subjects = []
    for omega in omegas.tolist():  # for a few subjects, Python's floats are faster than arrays
        normal = rng.normal(omega[16], math.sqrt(omega[17]))
        level = draw_category([math.exp(log_probability) for log_probability in omega[18:21]])
        w = 1.0, normal, level - 1.0
        arm = draw_category([1.0, math.exp(math.sumprod(omega[10:13], w)), math.exp(math.sumprod(omega[13:16], w))])
        z = *w, arm == 1, arm == 2
        is_zero = rng.logistic() < math.sumprod(omega[5:10], z)
        subjects.append((normal, level, arm, is_zero, rng.normal(math.sumprod(omega[:5], z), math.sqrt(omega[21]))))
    return build_data(*map(np.array, zip(*subjects, strict=True)))


def compute_likelihood(omega, data, i):
    """Return the density of subject `i` under each parameter vector in `omega`."""
    z = data.z[:, i]
    arm_logits = np.column_stack([np.zeros(len(omega)), omega[:, 10:13] @ z[:3], omega[:, 13:16] @ z[:3]])
    covariate_density = norm.pdf(z[1], omega[:, 16], np.sqrt(omega[:, 17])) * np.exp(omega[:, 18 + data.levels[0, i]])
    outcome_density = expit(omega[:, 5:10] @ z)
    if not data.is_zero[i]:
        outcome_density = (1 - outcome_density) * norm.pdf(data.magnitudes[i], omega[:, :5] @ z, np.sqrt(omega[:, 21]))
    return covariate_density * softmax(arm_logits, axis=1)[:, data.arm[i]] * outcome_density


def enumerate_partitions(n):
    if n == 1:
        return [(0,)]
    return [(*head, label) for head in enumerate_partitions(n - 1) for label in range(max(head) + 2)]


def integrate_concentration(cluster_count, n):
    """Return the Chinese restaurant process's factor in α, averaged over the gamma prior of α."""
    return quad(lambda a: 4 * a * np.exp(-2 * a) * a**cluster_count * np.exp(gammaln(a) - gammaln(a + n)), 0, 50)[0]


@pytest.mark.slow
def test_sampler_matches_the_enumerated_posterior_over_partitions():
    rng, sweep_count = np.random.default_rng(0), 30_000
    columns = [-1.5, -1.2, 0.1, 1.3, 1.6], [0, 0, 1, 2, 2], [0, 1, 0, 2, 2], [1, 1, 0, 0, 0], [0, 0, 0.2, 1.5, 1.1]
    data, omega = build_data(*map(np.array, columns)), draw_prior_parameters(300_000, rng)
    likelihoods, posterior = np.array([compute_likelihood(omega, data, i) for i in range(5)]), {}
    for partition in enumerate_partitions(5):
        masks = [np.array(partition) == label for label in range(max(partition) + 1)]
        terms = [math.factorial(mask.sum() - 1) * likelihoods[mask].prod(axis=0).mean() for mask in masks]
        posterior[partition] = integrate_concentration(len(masks), 5) * np.prod(terms)

    chain, counts, total = Chain(data, LAYOUT, PRIOR, rng), Counter(), sum(posterior.values())
    for _ in range(sweep_count):
        chain.run_sweep()
        canonical_labels = {}
        counts[tuple(canonical_labels.setdefault(label, len(canonical_labels)) for label in chain.labels)] += 1
    total_variation = sum(abs(counts[key] / sweep_count - weight / total) for key, weight in posterior.items()) / 2
    assert total_variation < 0.03


@pytest.mark.slow
def test_sampler_passes_a_geweke_test():
    """Alternating a sweep with newly simulated data must leave the parameters distributed as their prior."""
    rng, n, sweep_count = np.random.default_rng(1), 6, 20_000
    chain, trace = Chain(simulate_data(draw_prior_parameters(n, rng), rng), LAYOUT, PRIOR, rng), []
    for _ in range(sweep_count):
        chain.data = simulate_data(chain.clusters[chain.labels], rng)
        chain.run_sweep()
        trace.append([*chain.clusters[chain.labels[0]].tolist(), chain.alpha, len(chain.clusters)])

    alpha = rng.gamma(2, 1 / 2, (200_000, 1))
    cluster_counts = (rng.random((len(alpha), n)) < alpha / (alpha + np.arange(n))).sum(axis=1)
    prior = np.column_stack([draw_prior_parameters(len(alpha), rng), alpha, cluster_counts])
    for statistic in (np.tanh, lambda values: np.log1p(values**2)):
        batch_means = statistic(np.array(trace)).reshape(40, -1, prior.shape[1]).mean(axis=1)
        standard_errors = batch_means.std(axis=0, ddof=1) / np.sqrt(40)
        z = (batch_means.mean(axis=0) - statistic(prior).mean(axis=0)) / standard_errors
        assert np.abs(z).max() < 4, z.round(1)


@pytest.mark.parametrize("logit", [0.01, 2.0, -5.0, 40.0])
def test_polya_gamma_draws_have_the_known_moments(logit):
    rng = np.random.default_rng(0)
    draws, c = np.array([draw_polya_gamma(logit, rng) for _ in range(15_000)]), abs(logit)
    assert draws.mean() == pytest.approx(np.tanh(c / 2) / (2 * c), rel=0.02)
    assert draws.var() == pytest.approx((np.sinh(c) - c) / (4 * c**3 * np.cosh(c / 2) ** 2), rel=0.08)


def test_convergence_diagnostics_match_the_theory_for_an_autoregression():
    rng, trace = np.random.default_rng(0), np.zeros((4, 5000))
    for step in range(1, 5000):
        trace[:, step] = 0.8 * trace[:, step - 1] + rng.normal(size=4)
    assert compute_bulk_ess(trace) == pytest.approx(trace.size * 0.2 / 1.8, rel=0.15)
    assert compute_r_hat(trace) < 1.01 < 1.1 < compute_r_hat(trace + np.array([[0], [0], [0], [2]]))


def test_selected_clustering_is_nearest_to_the_mean_co_clustering_matrix():
    label_draws = np.random.default_rng(0).choice(4, (30, 12), p=[0.1, 0.5, 0.3, 0.1])
    matrices = label_draws[:, :, None] == label_draws[:, None, :]
    expected = matrices[((matrices - matrices.mean(axis=0)) ** 2).sum(axis=(1, 2)).argmin()]
    labels = select_least_squares_clustering(label_draws)
    assert np.array_equal(labels[:, None] == labels, expected)


def test_blocked_gibbs_draws_of_coefficients_have_the_exact_posterior():
    rng, p, n = np.random.default_rng(0), 2 * BLOCK_SIZE + 5, 150
    z = rng.normal(size=(p, n)) + 0.2 * rng.normal(size=n)
    weights, targets, mean, variance = rng.uniform(0.5, 2, n), rng.normal(size=n), rng.normal(size=p), np.full(p, 0.05)
    covariance = np.linalg.inv((z * weights) @ z.T + np.diag(1 / variance))
    coefficients, draws = np.zeros(p), np.empty((4000, p))
    for draw in draws:
        draw_coefficients(coefficients, z, weights, targets, mean, variance, rng)
        draw[:] = coefficients
    scales = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=0) - covariance @ (z @ targets + mean / variance)) / scales).max() < 0.1
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(scales, scales)).max() < 0.1
