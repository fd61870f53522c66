"""The methods for a continuous dose, against closed forms and obvious implementations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from in_process import patch_workers
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import LinearRegression

import ctbench
from ctbench.contracts import DoseSample, Model
from ctbench.methods.doses import kernel as kernel_module
from ctbench.methods.doses.compression import compress_rows
from ctbench.methods.doses.kernel import DoseKernel, KernelRegression
from ctbench.methods.doses.knots import Knots
from ctbench.methods.doses.regression import split_folds
from ctbench.methods.doses.splines import compute_spline_basis
from ctbench.methods.neural.network import Forward, get_layout
from ctbench.methods.vcnet import VCNetNetwork
from ctbench.registry import METHOD, resolve_specs

GRID = np.linspace(1, 9, 33)
ROW_CURVE_SPECS = [
    "dose_ridge:steps=15",
    "dose_boosting",
    "dose_bart:trees=50:chains=2:burn_in=200:samples=100",
    "dose_dml",
    "dose_q_learning",
    "vcnet:width=16",
    "drnet:width=16",
]


def compute_truth(x, dose):
    """A peak whose position depends on the second covariate, on a baseline with a step."""
    return x[:, :1] + (x[:, :1] > 0) - 0.15 * (dose - 5 - 2 * x[:, 1:2]) ** 2


def simulate_rows(row_count, seed=0, **fields):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (row_count, 3))
    dose = 10 * rng.beta(2 + x[:, :1], 2 - x[:, :1])
    y = compute_truth(x, dose)[:, 0] + 0.3 * rng.standard_normal(row_count)
    return DoseSample.from_doses(x, dose[:, 0], y, GRID, **fields)


def fit_model(spec, train):
    method = resolve_specs(spec, METHOD)[0].build()
    if method.early_stopping:
        is_validation = np.arange(len(train)) % 5 == 0
        return Model.fit(method, train.take(~is_validation), train.take(is_validation))
    return Model.fit(method, train)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ROW_CURVE_SPECS)
def test_method_finds_each_rows_curve_and_best_dose(spec):
    x = simulate_rows(200, seed=1).x
    prediction, truth = fit_model(spec, simulate_rows(600)).predict(x), compute_truth(x, GRID)
    assert np.sqrt(np.mean((prediction.outcomes - truth) ** 2)) < 0.45 * np.sqrt(truth.var(axis=0).mean())
    regret = truth.max(axis=1).mean() - truth[np.arange(200), prediction.recommended_arms].mean()
    assert regret < 0.5 * (truth.max(axis=1).mean() - truth.mean(axis=0).max())


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["dose_gps", "dose_dr"])
def test_average_curve_is_adjusted_for_confounding(spec):
    train = simulate_rows(600)
    truth = compute_truth(train.x, GRID).mean(axis=0)
    error, unadjusted_error = (
        np.abs(fit_model(name, train).predict(train.x[:1]).outcomes - truth).mean()
        for name in (spec, "dose_unadjusted")
    )
    assert error < 0.4 * unadjusted_error


@pytest.mark.slow
@pytest.mark.parametrize("spec", [*ROW_CURVE_SPECS, "dose_gps", "dose_dr", "dose_unadjusted"])
def test_method_describes_the_weighted_population(spec):
    rng = np.random.default_rng(0)
    dose, is_responder = rng.uniform(0, 10, 400), rng.random(400) < 0.5
    y, weights = is_responder * dose + 0.1 * rng.standard_normal(400), np.where(is_responder, 9.0, 1.0)
    train = DoseSample.from_doses(rng.normal(size=(400, 1)), dose, y, GRID[::8], weights=weights)
    slope = fit_model(spec, train).predict(train.x[:50]).effects[:, -1].mean() / 8
    assert slope == pytest.approx(0.9, abs=0.15)  # without the weights it is 0.5


@pytest.mark.slow
@pytest.mark.parametrize("spec", [*ROW_CURVE_SPECS, "dose_gps", "dose_dr", "dose_unadjusted"])
@patch_workers()
def test_model_of_a_small_clustered_table_is_stored_as_data(spec):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 10, 80), "site": np.arange(80) // 4})
    table["mg"] = rng.lognormal(size=80) * (rng.random(80) < 0.7)
    table["y"] = np.log1p(table.mg) + 0.3 * rng.standard_normal(80)
    options = {"treatment": "mg", "outcome": "y", "covariates": "age", "cluster": "site", "dose": True}
    model = ctbench.fit(spec, data=table, trials=0, **options)
    model.save("dose.model")
    outcomes = ctbench.load_model("dose.model").predict_outcomes(table)
    assert np.array_equal(outcomes, model.predict_outcomes(table))
    assert np.mean(outcomes[:, -1] - outcomes[:, 0]) > 0.5


@pytest.fixture
def log_parameters():
    return np.random.default_rng(0).normal(-0.7, 0.3, 15)


def test_kernel_is_a_product_of_materns(log_parameters):
    kernel, rows, matern = DoseKernel.from_log_parameters(log_parameters), simulate_rows(8), Matern(5**0.5, nu=2.5)
    baseline, modifier = (
        alpha * matern(z) + beta * z @ z.T + gamma
        for z, (alpha, beta, gamma) in zip(rows.x * kernel.covariate_scales[:, None], kernel.amplitudes, strict=True)
    )
    expected = baseline + modifier * matern(kernel.dose_scale * rows.dose[:, None])
    assert kernel.compute_covariance(rows, rows) == pytest.approx(expected)


def test_kernel_gradient_matches_finite_differences(log_parameters):
    rows = simulate_rows(20, clusters=np.arange(20) // 3, weights=np.linspace(1, 3, 20))

    def compute_log_likelihood(parameters):
        kernel = DoseKernel.from_log_parameters(parameters)
        covariance = kernel.compute_covariance(rows, rows)
        kernel.add_noise(covariance, rows)
        return multivariate_normal(cov=covariance).logpdf(rows.y)

    differences = [
        compute_log_likelihood(log_parameters + step) - compute_log_likelihood(log_parameters - step)
        for step in 1e-5 * np.eye(15)
    ]
    gradient = DoseKernel.from_log_parameters(log_parameters).compute_gradient(rows)
    assert gradient == pytest.approx(np.divide(differences, 2e-5), abs=1e-4)


def test_landmarks_approximate_the_exact_regression(log_parameters, monkeypatch):
    kernel, rows = DoseKernel.from_log_parameters(log_parameters), simulate_rows(300, weights=np.linspace(1, 9, 300))
    exact = KernelRegression.fit(kernel, rows, np.random.default_rng(0)).predict_curves(rows.x, GRID)
    monkeypatch.setattr(kernel_module, "MAX_EXACT_ROWS", 100)
    monkeypatch.setattr(kernel_module, "LANDMARK_COUNT", 150)
    approximate = KernelRegression.fit(kernel, rows, np.random.default_rng(0)).predict_curves(rows.x, GRID)
    assert 0 < np.abs(approximate - exact).mean() < 0.01 * exact.std()


def test_splines_span_the_truncated_powers_of_the_vcnet_paper():
    dose = np.linspace(0, 1, 50)[:, None]
    powers = np.hstack([dose ** [0, 1, 2], np.maximum(dose - [1 / 3, 2 / 3], 0) ** 2])
    basis = compute_spline_basis(dose[:, 0], 2, 3)
    assert basis.shape == powers.shape
    assert basis @ np.linalg.lstsq(basis, powers)[0] == pytest.approx(powers)


def test_vcnet_head_is_a_network_whose_weights_vary_with_the_dose():
    network, generator = VCNetNetwork(3, 4, 6, binary=False), torch.Generator().manual_seed(0)
    net = Forward(network, torch.randn(1, get_layout(network).size, generator=generator))
    representation, basis = torch.randn(6, generator=generator), torch.rand(4, generator=generator)

    def apply_layer(module, inputs):
        matrix, bias = net.get_first_layer(module)
        return torch.einsum("j,joi->oi", basis, matrix.view(4, -1, len(inputs))) @ inputs + basis @ bias.view(4, -1)

    expected = apply_layer("output", torch.nn.functional.elu(apply_layer("hidden", representation)))
    output = network.apply_head(net, representation[None, :, None], {"basis": basis[None, :, None]})
    assert output.item() == pytest.approx(expected.item(), rel=1e-4)


@given(st.lists(st.integers(-500, 500), min_size=2, max_size=60, unique=True))
def test_knots_reproduce_linear_curves_on_any_grid(doses):
    grid, x = np.sort(np.array(doses, float)), np.array([[2.0], [-1.0]])
    curves = Knots.from_grid(grid).predict_curves(lambda inputs: 3 + inputs[:, 0] * inputs[:, 1], x)
    assert curves == pytest.approx(3 + x * grid, abs=1e-9)


def test_folds_keep_clusters_whole_and_split_a_single_cluster_by_rows():
    rows = simulate_rows(60, clusters=np.arange(60) // 5)
    for train, held_out in split_folds(rows, 3, seed=0):
        assert not set(rows.clusters[train]) & set(rows.clusters[held_out])
    assert len(split_folds(replace(rows, clusters=np.zeros(60, int)), 3, seed=0)) == 3


def test_compressed_rows_give_each_groups_weighted_regression():
    rng = np.random.default_rng(0)
    groups, weights = np.repeat([0, 3], [200, 7]), rng.uniform(0.2, 3, 207)
    values = rng.exponential(size=(207, 4))
    compressed = compress_rows(values, weights, groups)
    assert np.bincount(compressed[2]).tolist() == [8, 0, 0, 7]

    def fit_regression(rows, row_weights, row_groups, group):
        rows, row_weights = rows[row_groups == group], row_weights[row_groups == group]
        regression = LinearRegression().fit(rows[:, 1:], rows[:, 0], row_weights)
        squared_error = row_weights @ (regression.predict(rows[:, 1:]) - rows[:, 0]) ** 2
        return [regression.intercept_, *regression.coef_, squared_error]

    for group in (0, 3):
        assert fit_regression(*compressed, group) == pytest.approx(fit_regression(values, weights, groups, group))
