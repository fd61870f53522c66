"""`dp_mixture`, `hurdle` and `gp`, and the robustness of every method that has intervals."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import ctbench
from ctbench.contracts import Model
from ctbench.methods import gp
from ctbench.methods.dp_mixture import DPMixture
from ctbench.methods.hurdle import Hurdle
from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer
from ctbench.registry import METHOD, resolve_specs
from support import SMALL_SPECS

pytestmark = pytest.mark.slow

COSTS = ctbench.load("costs:n=400", 101)
METHODS_WITH_INTERVALS = ["dp_mixture", "hurdle", "gp", "bcf", "bart", "causal_forest"]


def fit_and_predict(name, train, x):
    return Model.fit(resolve_specs(SMALL_SPECS[name], METHOD)[0].build(), train).predict(x, intervals=True)


def test_mixture_recovers_three_separated_clusters():
    rng = np.random.default_rng(0)
    cluster, t = rng.integers(3, size=450), rng.integers(2, size=450)
    x = rng.normal(size=(450, 2)) + np.array([[0, 0], [5, 0], [0, 5]])[cluster]
    y = rng.lognormal(8 + cluster + 0.3 * t, 0.3) * (rng.random(450) > 0.15)
    method = ctbench.fit("dp_mixture:chains=2", x, t, y).method
    assert adjusted_rand_score(cluster, method.clustering()) > 0.9
    assert method.diagnostics()["r_hat"] < 1.1


def test_mixture_has_one_dominant_cluster_for_a_homogeneous_population():
    method = Model.fit(DPMixture(chains=2), ctbench.load("costs:design=parametric", 101).train).method
    assert np.mean(method.clustering() == 0) > 0.9


def test_mixture_posterior_summaries_agree_with_each_other_and_the_data():
    draw = ctbench.load("costs", 101)
    model, rows = Model.fit(DPMixture(chains=1), draw.train), np.arange(len(draw.train))
    method, x, t = model.method, draw.train.x, draw.train.t
    predictive = method.sample_predictive(x)[:, rows, t]
    zero_probability = method.sample_zero_probabilities(x)[:, rows, t].mean()
    assert (predictive == 0).mean() == pytest.approx(zero_probability, abs=0.01)
    assert (draw.train.y == 0).mean() == pytest.approx(zero_probability, abs=0.02)
    assert predictive.mean() == pytest.approx(method.sample_outcomes(x)[:, rows, t].mean(), rel=0.03)
    assert np.quantile(predictive, [0.5, 0.9]) == pytest.approx(np.quantile(draw.train.y, [0.5, 0.9]), rel=0.2)
    assert method.sample_average_effects(x).mean() == pytest.approx(model.predict(x).effects.mean())
    scorer, hurdle = DiscreteArmsScorer(draw), Model.fit(Hurdle(resamples=20), draw.train)
    assert scorer.score(model).metrics["pehe"] < 0.5 * scorer.score(hurdle).metrics["pehe"]


@pytest.mark.parametrize("name", METHODS_WITH_INTERVALS)
def test_effects_and_intervals_scale_with_the_outcome(name):
    dollars, thousands = (
        fit_and_predict(name, replace(COSTS.train, y=COSTS.train.y / unit), COSTS.test.x) for unit in (1, 1000)
    )
    assert dollars.effects == pytest.approx(1000 * thousands.effects, rel=1e-3, abs=1)
    assert dollars.intervals.average_low == pytest.approx(1000 * thousands.intervals.average_low, rel=1e-3, abs=1)


@pytest.mark.parametrize("name", METHODS_WITH_INTERVALS)
def test_intervals_are_bounded_with_an_all_zero_arm_constant_covariates_or_an_outlier(name):
    sample = COSTS.train
    for train in (
        replace(sample, y=sample.y * sample.t),
        replace(sample, x=sample.x * [1, 0, 1, 1, 0]),
        replace(sample, y=np.append(1000 * np.median(sample.y), sample.y[1:])),
    ):
        assert np.abs(fit_and_predict(name, train, COSTS.test.x).intervals.high).max() < 100 * train.y.max()


@pytest.mark.parametrize("name", METHODS_WITH_INTERVALS)
def test_intervals_are_finite_with_rare_arms_and_constant_outcomes(name):
    row_count = 3000 if name == "causal_forest" else 600  # at 3,000 rows, rounding makes EconML's variances negative
    draw = ctbench.load(f"nsabp:n={row_count}:kappa=4", 2)
    assert np.isfinite(fit_and_predict(name, draw.train, draw.test.x).intervals.low).all()


def test_hurdle_is_unbiased_and_covers_the_ate_when_correctly_specified():
    draws = (ctbench.load("costs:design=parametric:n=800", number) for number in range(101, 121))
    scores = [DiscreteArmsScorer(draw).score(Model.fit(Hurdle(resamples=20), draw.train)).metrics for draw in draws]
    assert abs(np.mean([metrics["ate_bias"] for metrics in scores])) < 600  # of an effect near 4,650
    assert np.mean([metrics["ate_covered"] for metrics in scores]) >= 0.8


def test_gp_objective_matches_the_normal_density_and_its_gradient_matches_finite_differences():
    rng, n = np.random.default_rng(0), 2 * gp.BLOCK_ROWS + 7
    x, arms, y = rng.normal(size=(n, 2)), np.eye(3)[rng.integers(3, size=n)], rng.normal(size=n)
    vector = rng.normal(0, 0.5, 4 + 12 + 3)
    objective = gp.NegativeLogPosterior(x, arms, y)
    kernel, (value, gradient) = gp.Kernel.from_vector(vector, 2, 3), objective(vector)
    covariance = arms @ arms.T + np.diag(arms @ kernel.noise)
    for s, a, v in zip(kernel.inverse_lengths, kernel.shared_loadings, kernel.arm_scales, strict=True):
        rbf = np.exp(-0.5 * ((s * (x[:, None] - x)) ** 2).sum(axis=2))
        covariance += arms @ (np.outer(a, a) + np.diag(v**2)) @ arms.T * rbf
    prior = np.log1p((vector[:4] / gp.PRIOR_SCALE) ** 2).sum()
    assert value == pytest.approx(prior - multivariate_normal(cov=covariance).logpdf(y) - n / 2 * np.log(2 * np.pi))
    assert gradient == pytest.approx(approx_fprime(vector, lambda point: objective(point)[0]), abs=1e-3)


def test_sparse_gp_approximates_the_exact_posterior():
    draw = ctbench.load("synthetic:n=1000:d=2:effect=linear", 101)
    method = Model.fit(gp.GP(exact_rows=150, iterations=20), draw.train).method
    kernel, x, arms = method.kernel, method.scaler.apply(draw.train.x), np.eye(2)[draw.train.t]
    test_x, contrast = method.scaler.apply(draw.test.x), np.array([[-1.0, 1.0]])
    cross_covariance = kernel(test_x, contrast, x, arms)
    smoother = np.linalg.solve(kernel(x, arms, x, arms) + np.diag(arms @ kernel.noise), cross_covariance.T).T
    effects = np.diff(method.arm_means) + smoother @ (draw.train.y - method.arm_means[draw.train.t])
    covariance = method.scale**2 * (kernel(test_x, contrast, test_x, contrast) - smoother @ cross_covariance.T)
    intervals = method.predict_intervals(draw.test.x)
    assert np.abs((intervals.low + intervals.high)[:, 0] / 2 - effects).mean() < 0.02
    widths = (intervals.high - intervals.low)[:, 0]
    assert np.median(widths / np.sqrt(covariance.diagonal())) == pytest.approx(3.92, rel=0.03)
    assert intervals.average_high - intervals.average_low == pytest.approx(3.92 * np.sqrt(covariance.mean()), rel=0.03)
