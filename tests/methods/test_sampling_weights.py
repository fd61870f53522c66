"""Methods that take sampling weights estimate for the population, and do not read the weights as counts."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from econml import grf
from econml.dml import CausalForestDML, LinearDML, NonParamDML, SparseLinearDML
from econml.metalearners import TLearner
from scipy.optimize import approx_fprime
from scipy.special import expit
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ctbench
from ctbench import Sample
from ctbench.contracts import Model
from ctbench.methods import gp, knn
from ctbench.methods.neural import trainer
from ctbench.methods.neural.method import StackedMethod
from ctbench.methods.neural.network import Mlp, Network
from ctbench.methods.neural.trainer import Member
from ctbench.registry import METHOD, find_plugin, resolve_specs
from support import SMALL_SPECS, list_learning_methods

WEIGHTED_METHODS = [name for name in list_learning_methods() if find_plugin(name, METHOD).load().takes_weights]
POPULATION_ATE = -0.6


@pytest.fixture
def _short_training(monkeypatch):
    """Stop networks after 200 steps, for tests that do not need them to converge."""

    class ShortTrainer(trainer.Trainer):
        def __init__(self, members, device):
            super().__init__(members, device)
            self.schedule = replace(self.schedule, max_steps=200)

    monkeypatch.setattr(trainer, "Trainer", ShortTrainer)


def generate_survey(row_count, seed=0, goal="effects"):
    """Return a sample in which an unobserved group is half of the rows and a tenth of the population.

    The effect is 3 in that group and −1 elsewhere, so the ATE is 1 over the rows and −0.6 over the population.
    """
    rng = np.random.default_rng(seed)
    is_rare, t = rng.random(row_count) < 0.5, rng.integers(2, size=row_count)
    y = t * np.where(is_rare, 3, -1) + rng.normal(0, 0.5, row_count)
    return Sample(rng.normal(size=(row_count, 1)), t, y, 2, goal=goal, weights=np.where(is_rare, 100.0, 900.0))


def generate_oversampled(row_count, seed=0):
    """Return a sample with no effect, half of it an observed minority with 1/30 of the weight, in which z confounds."""
    rng = np.random.default_rng(seed)
    z, is_minority = rng.normal(size=row_count), rng.random(row_count) < 0.5
    t = (rng.random(row_count) < expit(is_minority * z)).astype(int)
    y = 2 * z * is_minority + rng.normal(size=row_count)
    return Sample(np.column_stack([is_minority, z]), t, y, 2, weights=np.where(is_minority, 1.0, 30.0))


@cache
def resolve_small_method(spec):
    return resolve_specs(SMALL_SPECS.get(spec, spec), METHOD)[0]


def fit_method(spec, train, validation=None):
    method = resolve_small_method(spec).build()
    return Model.fit(method, train, validation if method.early_stopping else None)


def test_only_mcmc_methods_and_ensemble_need_resampling():
    assert set(list_learning_methods()) - set(WEIGHTED_METHODS) <= {"bart", "bcf", "dp_mixture", "ensemble"}


@pytest.mark.slow
@pytest.mark.parametrize("spec", [*WEIGHTED_METHODS, "knn:weights=distance", "gp:exact_rows=50:iterations=3"])
@pytest.mark.usefixtures("_short_training")
def test_equal_weights_give_the_unweighted_prediction(spec):
    train, validation = generate_survey(120), generate_survey(40, seed=1)

    def predict_with_weight(weight):
        samples = (replace(rows, weights=weight and np.full(len(rows), weight)) for rows in (train, validation))
        prediction = fit_method(spec, *samples).predict(validation.x, intervals=True)
        values = prediction.policy if prediction.effects is None else prediction.effects
        return np.append(values, prediction.intervals.high if prediction.intervals else [])

    assert predict_with_weight(8.0) == pytest.approx(predict_with_weight(None), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("spec", [*WEIGHTED_METHODS, "policy_tree:splits=value", "policy_tree:splits=variance"])
def test_predictions_are_for_the_weighted_population(spec):
    train, validation = generate_survey(1900), generate_survey(600, seed=1)
    prediction = fit_method(spec, train, validation).predict(validation.x)
    if prediction.effects is None:
        assert prediction.recommended_arms.mean() < 0.1
    else:
        assert prediction.effects.mean() == pytest.approx(POPULATION_ATE, abs=0.15)


@pytest.mark.parametrize("spec", ["ponet", "deeptreat"])
def test_policy_heads_recommend_the_best_arm_for_the_population(spec):
    train, validation = generate_survey(1000, goal="policy"), generate_survey(400, seed=1, goal="policy")
    assert fit_method(spec, train, validation).predict(validation.x).recommended_arms.mean() < 0.1


@pytest.mark.parametrize("spec", ["lr", "hurdle", "mlp", "tarnet"])
def test_binary_outcome_probabilities_are_for_the_weighted_population(spec):
    samples = generate_survey(1900), generate_survey(600, seed=1)
    train, validation = (replace(rows, y=1.0 * (rows.y > 1)) for rows in samples)
    treated = train.t == 1
    expected = np.average(train.y[treated], weights=train.weights[treated])  # about 0.1, and 0.5 without weights
    outcomes = fit_method(spec, train, validation).predict(validation.x).outcomes
    assert outcomes[:, 1].mean() == pytest.approx(expected, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["knn", "r_learner", "dr_learner", "x_learner"])
def test_weights_give_less_error_than_resampling_on_an_oversampled_minority(spec, monkeypatch):
    def compute_error():
        samples = [generate_oversampled(1000, seed) for seed in range(4)]
        return np.mean([rows.compute_mean(fit_method(spec, rows).predict(rows.x).effects ** 2) for rows in samples])

    weighted_error = compute_error()
    monkeypatch.setattr(find_plugin(spec, METHOD).load(), "takes_weights", False)
    assert weighted_error < 0.8 * compute_error()


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["hurdle:resamples=200", "gp", "gp:exact_rows=50:iterations=8", "causal_forest"])
def test_interval_width_follows_the_effective_sample_size(spec):
    rng = np.random.default_rng(0)
    rows = Sample(rng.normal(size=(800, 1)), np.arange(800) % 2, rng.normal(size=800), 2)
    weights = np.where(rng.random(800) < 0.2, 30.0, 1.0)
    # Two arms of 400 rows with unit noise, whose variance the weights multiply by Kish's design effect.
    expected_width = 2 * 1.96 * np.sqrt(2 / 400 * np.mean(weights**2) / weights.mean() ** 2)
    intervals = fit_method(spec, replace(rows, weights=weights)).predict(rows.x, intervals=True).intervals
    assert (intervals.average_high - intervals.average_low).item() == pytest.approx(expected_width, rel=0.2)


@pytest.mark.slow
def test_causal_forest_is_not_biased_toward_the_rows_of_small_weight():
    rng = np.random.default_rng(0)
    is_heavy, t = rng.random(4000) < 0.1, rng.integers(2, size=4000)
    y = 2.0 * t * is_heavy + rng.normal(0, 0.1, 4000)
    train = Sample(rng.normal(size=(4000, 2)), t, y, 2, weights=np.where(is_heavy, 27.0, 1.0))
    effects = fit_method("causal_forest:trees=60", train).predict(rng.normal(size=(500, 2))).effects
    assert effects.mean() == pytest.approx(2 * train.compute_mean(is_heavy), abs=0.15)


def test_weighted_gp_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    arms, vector = np.eye(2)[np.arange(30) % 2], rng.normal(size=14)
    objective = gp.NegativeLogPosterior(rng.normal(size=(30, 2)), arms, rng.normal(size=30), rng.uniform(0.1, 2, 30))
    expected = approx_fprime(vector, lambda point: objective(point)[0], 1e-7)
    assert objective(vector)[1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("exact_rows", [50, 1000])
def test_weighted_gp_intervals_have_the_variance_of_the_linear_estimate(exact_rows):
    train = generate_survey(60)
    train = replace(train, weights=np.exp(np.random.default_rng(1).normal(size=60)))
    method = Model.fit(gp.GP(iterations=3, exact_rows=exact_rows), train).method
    x, arms, contrast = method.scaler.apply(train.x), np.eye(2)[train.t], np.array([[-1.0, 1.0]])
    totals, squares = (train.weights**power @ arms for power in (1, 2))
    covariance, noise = method.kernel(x, arms, x, arms), arms @ method.kernel.noise
    cross_covariance = method.kernel(x, arms, x[:1], contrast)[:, 0]
    coefficients = np.linalg.solve(
        covariance + np.diag(noise / (train.weights * (totals / squares)[train.t])), cross_covariance
    )
    prior_variance = method.kernel(x[:1], contrast, x[:1], contrast).item()
    variance = (
        prior_variance
        - 2 * coefficients @ cross_covariance
        + coefficients @ (covariance + np.diag(noise)) @ coefficients
    )
    intervals = method.predict_intervals(train.x[:1])
    expected_width = 2 * 1.96 * method.scale * np.sqrt(variance)
    assert (intervals.high - intervals.low).item() == pytest.approx(expected_width, rel=0.01)


def test_weighted_knn_neighbourhood_has_total_weight_k(monkeypatch):
    monkeypatch.setattr(knn, "MAX_NEIGHBOUR_PAIRS", 50)
    rng = np.random.default_rng(0)
    train = replace(generate_survey(200), weights=np.exp(1.5 * rng.normal(size=200)))
    treated, queries = train.take(train.t == 1), rng.normal(size=(20, 1))
    weights, expected = treated.weights * treated.weights.sum() / (treated.weights**2).sum(), []
    for query in queries:
        remaining_weight, total = 5.0, 0.0
        for index in np.argsort(np.abs(treated.x - query)[:, 0]):
            total += min(weights[index], remaining_weight) * treated.y[index]
            remaining_weight -= min(weights[index], remaining_weight)
        expected.append(total / 5)
    assert Model.fit(knn.KNN(k=5), train).predict(queries).outcomes[:, 1] == pytest.approx(expected)


def build_dml(estimator_class, model_y=None, **keywords):
    return estimator_class(model_y=model_y or LinearRegression(), model_t=LogisticRegression(), **keywords)


@pytest.mark.parametrize(
    ("adapter", "estimator", "takes_weights"),
    [
        (ctbench.from_sklearn, LinearRegression(), True),
        (ctbench.from_sklearn, make_pipeline(StandardScaler(), LinearRegression()), True),
        (ctbench.from_sklearn, KNeighborsRegressor(100), False),
        (ctbench.from_sklearn, VotingRegressor([("knn", KNeighborsRegressor(100))]), False),
        (ctbench.from_econml, build_dml(LinearDML), True),
        (ctbench.from_econml, build_dml(NonParamDML, model_final=LinearRegression()), True),
        (ctbench.from_econml, grf.CausalForest(20, n_jobs=1), True),
        (ctbench.from_econml, build_dml(LinearDML, KNeighborsRegressor(100)), False),
        (ctbench.from_econml, build_dml(LinearDML, make_pipeline(StandardScaler(), LinearRegression())), False),
        (ctbench.from_econml, build_dml(SparseLinearDML, n_jobs=1), False),
        (ctbench.from_econml, build_dml(CausalForestDML, n_estimators=20, n_jobs=1), False),
        (ctbench.from_econml, TLearner(models=LinearRegression()), False),
    ],
)
def test_adapter_passes_weights_to_an_estimator_that_accepts_them(adapter, estimator, takes_weights):
    method, train = adapter(estimator), generate_survey(1900)
    assert method.takes_weights == takes_weights
    assert Model.fit(method(), train).predict(train.x).effects.mean() == pytest.approx(POPULATION_ATE, abs=0.15)


@dataclass(frozen=True)
class ArmMeansNetwork(Network):
    def modules(self):
        return {"mean": Mlp((2, 1))}

    def row_losses(self, net, batch):
        return (net("mean", batch["arm"]) - batch["y"]).square()[:, 0]


class StackedPlugin(StackedMethod):
    @classmethod
    def members_of(cls, fits):
        tables = [{"arm": np.eye(2)[fit.train.t], "y": fit.train.y} for fit in fits]
        return [[Member(ArmMeansNetwork(), table, table, 0, learning_rate=0.02)] for table in tables]

    def predict_outcomes(self, x):
        return np.tile(self.networks[0]("mean", np.eye(2)).T, (len(x), 1))


def test_stacked_plugin_that_ignores_weights_gets_resampled_rows():
    train = generate_survey(1000)
    effects = Model.fit(StackedPlugin(), train).predict(train.x).effects
    assert effects.mean() == pytest.approx(POPULATION_ATE, abs=0.15)


def test_validation_rows_need_no_weights():
    train, validation = generate_survey(200, goal="policy"), replace(generate_survey(50, 1, "policy"), weights=None)
    uniform = replace(validation, weights=np.full(50, train.weights.mean()))
    policies = [fit_method("ponet", train, rows).predict(train.x).policy for rows in (validation, uniform)]
    assert np.array_equal(*policies)
