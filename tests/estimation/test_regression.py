"""Ridge, logistic and kernel ridge regression, against scikit-learn and closed forms."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from ctbench import Sample
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.kernel_ridge import CLUSTER_FOLD_COUNT, GCV_INFLATION, PENALTIES, KernelFeatures, RidgePath
from ctbench.estimation.regression import LogisticPropensity, solve_ridge


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_ridge_matches_scikit_learn(shape):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape), rng.normal(size=(shape[0], 2))
    assert solve_ridge(x, y, 3.0) == pytest.approx(Ridge(3.0, fit_intercept=False).fit(x, y).coef_.T)


@pytest.mark.parametrize("arms", [[0, 3], [0, 1, 3]])
@pytest.mark.parametrize("penalty", [0.1, 30])
def test_logistic_propensity_matches_scikit_learn(arms, penalty):
    rng = np.random.default_rng(0)
    x = np.column_stack([1e4 * rng.normal(size=300), rng.random(300) < 0.05, np.ones(300)])
    t = np.array(arms)[(x[:, :1] / 1e4 * np.arange(len(arms)) + rng.gumbel(size=(300, len(arms)))).argmax(axis=1)]
    model = LogisticPropensity.fit(Sample(x, t, np.zeros(300), 4), penalty)
    scaled_x = model.scaler.apply(x)
    reference = LogisticRegression(C=1 / penalty, tol=1e-8).fit(scaled_x, t)
    assert model(x)[:, arms] == pytest.approx(reference.predict_proba(scaled_x), abs=1e-3)
    assert not model(x)[:, 2].any()


@pytest.mark.parametrize("shape", [(30, 5), (5, 30)])
def test_weighted_ridge_matches_scikit_learn(shape):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=shape), rng.normal(size=(shape[0], 2)), rng.uniform(0.1, 5, shape[0])
    assert solve_ridge(x, y, 3.0, weights) == pytest.approx(Ridge(3.0, fit_intercept=False).fit(x, y, weights).coef_.T)


@pytest.mark.parametrize("arm_count", [2, 3])
def test_weighted_logistic_propensity_matches_scikit_learn(arm_count):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(300, 2)), np.exp(5 + rng.normal(size=300))
    t = (x[:, :1] * np.arange(arm_count) + rng.gumbel(size=(300, arm_count))).argmax(axis=1)
    model = LogisticPropensity.fit(Sample(x, t, np.zeros(300), arm_count, weights=weights), 5.0)
    scaled_x = model.scaler.apply(x)
    reference = LogisticRegression(C=1 / 5.0, tol=1e-8).fit(scaled_x, t, weights / weights.mean())
    assert model(x) == pytest.approx(reference.predict_proba(scaled_x), abs=1e-3)


@pytest.mark.slow
def test_smooth_models_never_import_scikit_learn():
    code = (
        "import sys, numpy as np; from ctbench import Sample; from ctbench.estimation import nuisance;"
        "nuisance.NuisanceModels(Sample(np.eye(6), np.arange(6) % 2, np.arange(6), 2));"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("shape", [(40, 6), (20, 60)])
def test_generalized_cross_validation_matches_the_hat_matrix(shape):
    rng, n = np.random.default_rng(0), shape[0]
    x, y = rng.normal(size=shape), rng.normal(size=(n, 1))
    hat_matrix = x @ np.linalg.inv(x.T @ x + PENALTIES[12] * np.eye(shape[1])) @ x.T
    expected = ((y - hat_matrix @ y) ** 2).sum() / (1 - (1 + GCV_INFLATION * np.trace(hat_matrix)) / n) ** 2
    assert RidgePath(x).estimate_errors(y)[12, 0] == pytest.approx(expected)


def test_whitened_features_reproduce_a_gaussian_kernel_at_their_landmarks():
    x = np.random.default_rng(0).normal(size=(40, 6)) * np.arange(1, 7) + 100
    kernel_features = KernelFeatures(Sample(x, np.zeros(40), np.zeros(40), 2), landmark_count=40).compute_whitened(x)[
        :, 6:
    ]
    assert kernel_features @ kernel_features.T == pytest.approx(rbf_kernel(x / x.std(axis=0), gamma=1 / 12), abs=1e-6)


@pytest.mark.parametrize("n", [24, 45, 400], ids=["few rows", "few once some are held out", "many rows"])
def test_ridge_path_on_raw_features_matches_scikit_learn_on_whitened_ones(n):
    rng, penalty = np.random.default_rng(0), PENALTIES[17]
    x, y, clusters = rng.normal(size=(n, 3)), rng.normal(size=(n, 2)), np.arange(n) // 3
    features = KernelFeatures(Sample(x, np.zeros(n), np.zeros(n), 2), landmark_count=35)
    raw, whitened, y = features(x) - features(x).mean(axis=0), features.compute_whitened(x), y - y.mean(axis=0)
    blocks = [RidgePath(block) for block in np.array_split(raw, 2)]
    path = RidgePath(raw, clusters, features.whitening, blocks)
    expected = Ridge(penalty).fit(whitened, y[:, 0]).predict(whitened)
    assert raw @ path.compute_coefficients(y[:, 0], penalty) == pytest.approx(expected, abs=1e-6)

    folds = PredefinedSplit(assign_folds(np.zeros(n, int), CLUSTER_FOLD_COUNT, np.random.default_rng(0), clusters))
    predictions = cross_val_predict(Ridge(penalty), whitened, y, cv=folds)
    assert path.estimate_errors(y)[17] == pytest.approx(((y - predictions) ** 2).sum(axis=0))


def test_cluster_cross_validation_does_not_reward_memorizing_clusters():
    """The outcomes are noise, so no penalty can explain any of them in a new cluster."""
    rng, clusters = np.random.default_rng(0), np.arange(400) // 10
    x, y = rng.normal(size=(40, 30))[clusters], rng.normal(size=(40, 10))[clusters]
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    paths = RidgePath(x), RidgePath(x, clusters)
    row_error, cluster_error = (path.estimate_errors(y).sum(axis=1).min() / (y**2).sum() for path in paths)
    assert row_error < 0.5 < 0.95 < cluster_error
