import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import ctbench
from ctbench import Sample
from ctbench.datasets.experiments import compute_confounded_propensity, load_study, select_by_rejection
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.problems.discrete_arms.held_out import compute_q_rows


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "row_count", "treated_count", "ate", "tolerance"),
    [
        ("opt", 659, 320, -0.388, 0.02),
        ("samesex", 60_000, None, 0.068, 0.01),
        ("verbagg", 3792, None, -0.112, 0.02),
        ("randhie", 5638, 1872, 0.120, 0.01),
        ("broockman", 5593, 2779, -0.267, 0.01),
        ("resume", 4870, 2435, -0.031, 0.002),
        ("jobs2", 899, 600, -0.052, 0.02),
        ("star", 5786, 1738, 8.3, 1.5),  # the difference in means, which ignores the schools
    ],
)
def test_study_matches_reference_size_and_ate(name, row_count, treated_count, ate, tolerance):
    study = load_study(name)
    assert (len(study.y), study.t.sum()) == (row_count, treated_count or pytest.approx(row_count / 2, rel=0.03))
    means = [np.average(study.y, weights=(study.t == arm) / study.propensity[:, arm]) for arm in (0, 1)]
    assert means[1] - means[0] == pytest.approx(ate, abs=tolerance)


def test_rejection_sampling_gives_target_propensity_and_preserves_covariate_distribution():
    rng, n = np.random.default_rng(0), 100_000
    x = rng.normal(size=(n, 2))
    propensity = np.where(x[:, 1] > 0, 0.3, 0.6)
    t = (rng.random(n) < propensity).astype(int)
    trial = Sample(x, t, x[:, 0] + rng.normal(size=n), 2, propensity=np.column_stack([1 - propensity, propensity]))
    accepted = trial.take(select_by_rejection(trial, compute_confounded_propensity(trial, 0.7, rng), rng))
    assert LogisticRegression().fit(accepted.x, accepted.t).coef_[0] == pytest.approx([0.7, 0], abs=0.04)
    assert (*accepted.x.mean(axis=0), *accepted.x.std(axis=0)) == pytest.approx([0, 0, 1, 1], abs=0.02)


def test_training_rows_are_confounded_and_test_rows_stay_randomized():
    folds = [ctbench.load("experiments:design=verbagg", number) for number in range(1, 5)]
    for fold in folds:
        assert fold.train.propensity is None
        assert (fold.test.propensity == 0.5).all()
        assert not {*fold.train.clusters, *fold.validation.clusters} & {*fold.test.clusters}
    test_ids = np.concatenate([fold.test.ids for fold in folds])
    assert len(set(test_ids)) == len(test_ids) == pytest.approx(0.8 * 3792, rel=0.01)
    rows = folds[-1].train
    assert rows.y[rows.t == 1].mean() - rows.y[rows.t == 0].mean() > 0  # the true ATE is −0.11


@pytest.mark.slow
def test_q_equals_mean_squared_error_minus_a_method_independent_term():
    rng, n = np.random.default_rng(0), 400_000
    x, t = rng.normal(size=(n, 1)), rng.choice(3, n, p=[0.5, 0.3, 0.2])
    effects = np.hstack([1 + x, -x])
    y = np.column_stack([np.zeros(n), effects])[np.arange(n), t] + rng.normal(size=n)
    nuisances = NuisancePredictions(Sample(x, t, y, 3), np.zeros((n, 3)), np.tile([0.5, 0.3, 0.2], (n, 1)))
    for estimates in (effects, 0.5 * effects, np.ones((n, 2))):
        expected = np.mean((estimates - effects) ** 2) - np.mean(effects**2)
        assert compute_q_rows(estimates, nuisances).values.mean() * y.var() == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_q_ranks_adjusted_estimate_above_confounded_one():
    class PolicyOnly(ctbench.Method):
        """Predicts no effects, so it has no Q and no row on the board."""

        def fit(self, train, validation, seed):
            pass

        def predict_policy(self, x):
            return np.full((len(x), 2), 0.5)

    results = ctbench.run(["constant", "ridge", PolicyOnly], "experiments:design=verbagg", trials=0, jobs=1)
    rows = results.leaderboard().set_index("method")
    assert rows.tied_with_leader.to_dict() == {"ridge": True, "constant": False}
    assert rows.high["ridge"] < rows.low["constant"]
    assert "personalising" not in repr(results)
