"""The Gaussian process and its Matérn kernel, against closed forms in double precision."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

from ctbench import Sample
from ctbench.estimation import gaussian_process
from ctbench.estimation.gaussian_process import GaussianProcess
from ctbench.estimation.matern_kernel import JITTER, MaternKernel, standardize_outcomes


def generate_sample(row_count, seed=0, **fields):
    """Return a sample in which only the first of four covariates matters, with a noise deviation of 0.3."""
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=(row_count, 4)), np.arange(row_count) % 3
    return Sample(x, t, np.sin(2 * x[:, 0]) + t + rng.normal(0, 0.3, row_count), 3, **fields)


def fit_kernel(rows, step_count=3):
    return MaternKernel.fit(rows, np.random.default_rng(0), batch_size=200, step_count=step_count)


def compute_reference_kernel(kernel, x, t, other_x, other_t):
    """Return the formula in the docstring of `MaternKernel`, in double precision."""
    components = []
    for scales, (matern, linear) in zip(kernel.inverse_length_scales, kernel.amplitudes, strict=True):
        z, other_z = (kernel.scaler.apply(values) * scales for values in (x, other_x))
        distances = cdist(z, other_z)
        components.append(matern * (1 + distances) * np.exp(-distances) + linear * z @ other_z.T)
    return components[0] + (t[:, None] == other_t) * (components[1] + 1)


def compute_reference_covariance(kernel, rows):
    covariance = compute_reference_kernel(kernel, rows.x, rows.t, rows.x, rows.t)
    covariance += np.diag(kernel.noise_variance / rows.relative_weights + JITTER * covariance.diagonal())
    if rows.clusters is not None:
        covariance += kernel.cluster_variance * (rows.clusters[:, None] == rows.clusters)
    return covariance


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_gradient_matches_finite_differences_of_the_marginal_likelihood(seed, has_weights, has_clusters):
    weights = np.random.default_rng(seed).uniform(0.5, 2, 60) if has_weights else None
    rows = generate_sample(60, seed, weights=weights, clusters=np.arange(60) // 4 if has_clusters else None)
    kernel, y = fit_kernel(rows), standardize_outcomes(rows)[0]
    parameters = [*kernel.inverse_length_scales.ravel(), *kernel.amplitudes.ravel()]
    point = np.log([*parameters, kernel.noise_variance, kernel.cluster_variance])

    def compute_log_likelihood(log_values):
        values = np.exp(log_values)
        new_kernel = MaternKernel(kernel.scaler, values[:8].reshape(2, 4), values[8:12].reshape(2, 2), *values[12:])
        return multivariate_normal.logpdf(y, cov=compute_reference_covariance(new_kernel, rows))

    steps = 1e-4 * np.eye(len(point))
    expected = [compute_log_likelihood(point + step) - compute_log_likelihood(point - step) for step in steps]
    assert kernel.compute_gradient(rows, y) == pytest.approx(np.divide(expected, 2e-4), rel=0.01, abs=0.02)


def test_posterior_matches_the_closed_form():
    rows, x = generate_sample(90, weights=np.linspace(1, 3, 90)), generate_sample(20, seed=1).x
    kernel, (y, scaler) = fit_kernel(rows), standardize_outcomes(rows)
    process = GaussianProcess.fit(kernel, rows, np.random.default_rng(0))

    all_x, all_t = np.tile(x, (3, 1)), np.repeat(np.arange(3), 20)
    cross_covariance = compute_reference_kernel(kernel, all_x, all_t, rows.x, rows.t)
    smoother = np.linalg.solve(compute_reference_covariance(kernel, rows), cross_covariance.T).T
    covariance = scaler.scale**2 * (
        compute_reference_kernel(kernel, all_x, all_t, all_x, all_t) - smoother @ cross_covariance.T
    )
    contrast = np.kron([-1, 0, 1], np.eye(20))
    effect_covariance = contrast @ covariance @ contrast.T
    assert process(x) == pytest.approx(scaler.undo((smoother @ y).reshape(3, 20).T), abs=1e-3)
    variances = process.predict_variances(x, np.tile([-1, 0, 1], (20, 1)))
    assert variances == pytest.approx(effect_covariance.diagonal(), rel=1e-2)
    assert process.predict_average_effect_variances(x)[1] == pytest.approx(effect_covariance.mean(), rel=1e-2)


def test_inducing_rows_approximate_the_exact_posterior(monkeypatch):
    rows, x = generate_sample(900), generate_sample(100, seed=1).x
    kernel, contrasts = fit_kernel(rows, step_count=25), np.tile([1, 0, 0], (100, 1))
    exact = GaussianProcess.fit(kernel, rows, np.random.default_rng(0))
    monkeypatch.setattr(gaussian_process, "MAX_EXACT_ROWS", 300)
    monkeypatch.setattr(gaussian_process, "INDUCING_ROWS", 300)
    sparse = GaussianProcess.fit(kernel, rows, np.random.default_rng(0))
    assert len(sparse.basis_x) == 300
    assert np.abs(sparse(x) - exact(x)).mean() < 0.02
    ratios = sparse.predict_variances(x, contrasts) / exact.predict_variances(x, contrasts)
    assert np.median(ratios) == pytest.approx(1, abs=0.15)


def test_fit_recovers_the_relevant_covariate_and_the_noise_variance():
    rows = generate_sample(600)
    kernel = fit_kernel(rows, step_count=30)
    assert kernel.inverse_length_scales[0, 0] > 5 * kernel.inverse_length_scales[0, 1:].max()
    assert np.sqrt(kernel.noise_variance) * standardize_outcomes(rows)[1].scale == pytest.approx(0.3, rel=0.15)


@pytest.mark.parametrize("outcome", [lambda x: np.ones(len(x)), lambda x: x[:, 0], lambda x: x[:, 0] > 0])
def test_outcomes_without_noise_give_finite_and_close_predictions(outcome):
    rows = generate_sample(100).take(np.arange(300) % 100)
    rows = replace(rows, y=1.0 * outcome(rows.x))
    process = GaussianProcess.fit(fit_kernel(rows, step_count=30), rows, np.random.default_rng(0))
    assert np.abs(process(rows.x)[np.arange(300), rows.t] - rows.y).mean() < 0.05
