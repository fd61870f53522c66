"""The untuned meta-learners, against direct calls of EconML with the same first stage."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from econml.dml import NonParamDML
from econml.dr import DRLearner
from econml.metalearners import SLearner, TLearner, XLearner
from econml.policy import DRPolicyTree
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin

import ctbench
from ctbench.contracts import Model, Sample
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.methods import policy_tree
from ctbench.methods.trees.metalearning import CrossValidatedBoosting, KnownPropensity, build_cv_splits
from ctbench.registry import METHOD, resolve_specs

SEED = 5
DRAW = ctbench.load("synthetic:arms=3:n=600", 401)
TRAIN = DRAW.train
TRAIN_RANKS, TEST_RANKS = (
    np.column_stack(
        [np.interp(x[:, j], knots, 1 + np.arange(len(TRAIN))) for j, knots in enumerate(np.sort(TRAIN.x.T))]
    )
    for x in (TRAIN.x, DRAW.test.x)
)


def build_regressor(trees, min_leaf_rows=10):
    return LGBMRegressor(
        n_estimators=trees, num_leaves=6, min_child_samples=min_leaf_rows, max_bin=63, n_jobs=1, verbose=-1
    )


def build_effect_model(min_leaf_rows=10):
    return CrossValidatedBoosting(build_regressor(200, min_leaf_rows).set_params(random_state=SEED))


OUTCOME_MODEL, EFFECT_MODEL = build_regressor(100), build_effect_model()
PROPENSITY_MODEL = LGBMClassifier(n_estimators=30, num_leaves=4, max_bin=63, n_jobs=1, verbose=-1)
CV_SETTINGS = {"cv": 3, "random_state": SEED}
DR_SETTINGS = {
    "model_regression": OUTCOME_MODEL,
    "model_propensity": PROPENSITY_MODEL,
    "min_propensity": 0.1 / 3,
    **CV_SETTINGS,
}
ECONML_FACTORIES = {
    "s_learner": lambda: SLearner(overall_model=OUTCOME_MODEL),
    "t_learner": lambda: TLearner(models=OUTCOME_MODEL),
    "x_learner": lambda: XLearner(models=OUTCOME_MODEL, cate_models=EFFECT_MODEL, propensity_model=PROPENSITY_MODEL),
    "dr_learner": lambda: DRLearner(
        model_final=build_effect_model(round(5 * len(TRAIN) / min(np.bincount(TRAIN.t)))), **DR_SETTINGS
    ),
    "r_learner": lambda: NonParamDML(
        model_y=OUTCOME_MODEL,
        model_t=PROPENSITY_MODEL,
        model_final=EFFECT_MODEL,
        discrete_treatment=True,
        **CV_SETTINGS,
    ),
}


def fit_method(spec, rows=TRAIN):
    return Model.fit(resolve_specs(spec, METHOD)[0].build(), rows, seed=SEED)


@pytest.mark.slow
@pytest.mark.parametrize("name", ECONML_FACTORIES)
def test_effects_match_econml(name):
    row_mask = TRAIN.t != 1 if name == "r_learner" else slice(None)
    y = (TRAIN.y - TRAIN.y.mean()) / TRAIN.y.std()
    expected = TRAIN.y.std() * ECONML_FACTORIES[name]().fit(
        y[row_mask], TRAIN.t[row_mask], X=TRAIN_RANKS[row_mask]
    ).effect(TEST_RANKS, T0=0, T1=2)
    assert fit_method(f"{name}:trees=100").predict(DRAW.test.x).effects[:, 1] == pytest.approx(expected, abs=1e-6)


class OutcomesFromColumns(RegressorMixin, BaseEstimator):
    """A fake outcome model, which predicts from the two columns that precede the two propensity scores."""

    def __init__(self, has_arm_input):
        self.has_arm_input = has_arm_input

    def fit(self, x, y):
        return self

    def predict(self, x):
        if self.has_arm_input:
            return np.where(x[:, -1] == 1, x[:, -4], x[:, -5])
        return (x[:, -4:-2] * x[:, -2:]).sum(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dr_learner", "r_learner"])
def test_effects_match_econml_on_shared_nuisance_models(name):
    rows = replace(TRAIN, t=np.minimum(TRAIN.t, 1), n_arms=2, y=(TRAIN.y - TRAIN.y.mean()) / TRAIN.y.std())
    nuisance = cross_fit(rows, SEED, max_repetitions=1)
    assert nuisance.propensity.min() > 0.05  # so neither implementation clips
    if name == "dr_learner":
        final_model = build_effect_model(round(5 * len(rows) / min(np.bincount(rows.t))))
        learner = DRLearner(
            model_regression=OutcomesFromColumns(True), model_propensity=KnownPropensity(), model_final=final_model
        )
    else:
        learner = NonParamDML(
            model_y=OutcomesFromColumns(False),
            model_t=KnownPropensity(),
            model_final=EFFECT_MODEL,
            discrete_treatment=True,
        )
    learner.fit(rows.y, rows.t, X=TRAIN_RANKS, W=np.hstack([nuisance.outcomes, nuisance.propensity]))
    assert fit_method(name, rows).predict(DRAW.test.x).effects[:, 0] == pytest.approx(
        learner.effect(TEST_RANKS), abs=1e-6
    )


def test_effect_model_stops_early_on_noise_but_not_on_signal():
    noise = np.random.default_rng(0).normal(size=len(TRAIN_RANKS))
    assert build_effect_model().fit(TRAIN_RANKS, noise).fitted_.num_trees() < 5
    assert build_effect_model().fit(TRAIN_RANKS, noise + 5 * TRAIN.x[:, 0]).fitted_.num_trees() > 20


@pytest.mark.filterwarnings("error")
def test_single_fold_effect_model_approximates_cross_validated_model():
    target = 3 * TRAIN.x[:, 0] + np.random.default_rng(0).normal(size=len(TRAIN_RANKS))
    models = build_effect_model(), build_effect_model().set_params(single_fold=True)
    predictions = (model.fit(TRAIN_RANKS, target).predict(TEST_RANKS) for model in models)
    error, trial_error = (np.std(prediction - 3 * DRAW.test.x[:, 0]) for prediction in predictions)
    assert error < trial_error < 1.5 * error  # it has two thirds of the rows


def test_policy_tree_matches_econml():
    tree = DRPolicyTree(max_depth=3, min_samples_leaf=11, min_balancedness_tol=0.5, honest=False, **DR_SETTINGS)
    expected = tree.fit((TRAIN.y - TRAIN.y.mean()) / TRAIN.y.std(), TRAIN.t, X=TRAIN_RANKS).predict(TRAIN_RANKS)
    assert len(set(expected)) > 1
    assert np.array_equal(fit_method("policy_tree:splits=value").predict(TRAIN.x).recommended_arms, expected)


def test_variance_splits_find_interaction_that_value_splits_miss():
    rng = np.random.default_rng(0)
    x, t = rng.integers(2, size=(600, 12)), rng.integers(2, size=600)
    benefits = x[:, 0] * x[:, 1]
    rows = Sample(x, t, t * (3 * benefits - 2) + 0.1 * rng.normal(size=600), 2)
    by_value, by_variance = (
        fit_method(f"policy_tree:depth=2:splits={splits}", rows).predict(rows.x) for splits in ("value", "variance")
    )
    assert np.array_equal(by_variance.recommended_arms, benefits)
    assert not np.array_equal(by_value.recommended_arms, benefits)


@pytest.mark.slow
@pytest.mark.parametrize(
    "spec", ["dr_learner", "r_learner", "dr_learner:trees=20", "r_learner:trees=20", "policy_tree:depth=1:trees=20"]
)
def test_known_propensity_scores_remove_unobserved_confounding(spec):
    rng = np.random.default_rng(0)
    x, confounder = rng.normal(size=(1500, 1)), rng.choice([-1, 1], 1500)
    p = expit(1.5 * confounder)
    t = rng.random(1500) < p
    sample = Sample(x, t, 2 * confounder - t + rng.normal(size=1500), 2, propensity=np.column_stack([1 - p, p]))
    with_scores, without_scores = (
        fit_method(spec, rows).predict(x) for rows in (sample, replace(sample, propensity=None))
    )
    assert with_scores.recommended_arms.mean() < 0.1 < 0.9 < without_scores.recommended_arms.mean()
    if with_scores.effects is not None:
        assert with_scores.effects.mean() == pytest.approx(-1, abs=0.25)


def test_x_learner_weights_models_by_known_propensity_score():
    def predict_effects(p):
        scores = np.tile([1 - 2 * p, p, p], (len(TRAIN), 1))
        return fit_method("x_learner:trees=10", replace(TRAIN, propensity=scores)).predict(DRAW.test.x).effects

    tau1, tau0 = predict_effects(1e-9), predict_effects(0.5 - 1e-9)
    assert np.std(tau1 - tau0) > 0.1
    assert predict_effects(0.2) == pytest.approx(0.25 * tau0 + 0.75 * tau1, abs=1e-5)


@pytest.mark.slow
def test_policy_tree_trials_share_aipw_scores(monkeypatch):
    spy = Mock(wraps=policy_tree.fit_econml_dr_learner)
    monkeypatch.setattr(policy_tree, "fit_econml_dr_learner", spy)
    for depth in (1, 2):
        fit_method(f"policy_tree:trees=7:depth={depth}")
    assert spy.call_count == 1
    fit_method("policy_tree:trees=8")
    fit_method("policy_tree:trees=8", replace(TRAIN, y=TRAIN.y[::-1]))
    assert spy.call_count == 3


@pytest.mark.parametrize("trees", [30, "none"])
@pytest.mark.parametrize("name", ["dr_learner", "r_learner"])
def test_cross_fitting_keeps_cluster_in_one_fold(name, trees):
    rng = np.random.default_rng(0)
    x, t, duplicate_indices = rng.normal(size=(120, 3)), rng.integers(2, size=120), np.repeat(np.arange(120), 8)
    rows = ctbench.Sample(x, t, t + 0.3 * rng.normal(size=120), 2, clusters=np.arange(120)).take(duplicate_indices)
    for train_indices, test_indices in build_cv_splits(rows, seed=0):
        assert not {*rows.clusters[train_indices]} & {*rows.clusters[test_indices]}
    method = resolve_specs(f"{name}:trees={trees}:effect_trees=10", METHOD)[0].build()
    assert Model.fit(method, rows).predict(x).effects.mean() == pytest.approx(1, abs=0.25)
