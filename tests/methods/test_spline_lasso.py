"""`spline_lasso` and `zero`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Lasso

from ctbench import Sample
from ctbench.contracts import Model
from ctbench.methods import spline_lasso
from ctbench.methods.spline_lasso import SplineLasso
from ctbench.methods.zero import Zero
from ctbench.problems.checks import Violation
from ctbench.problems.discrete_arms.checks import MethodChecks
from ctbench.registry import METHOD, resolve_specs
from support import write_plugin


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), arm_count=st.integers(2, 4), row_count=st.sampled_from([20, 90]))
def test_compressed_problem_matches_a_weighted_lasso_on_all_rows(seed, arm_count, row_count):
    rng = np.random.default_rng(seed)
    features, t = rng.normal(size=(row_count, 6)), np.arange(row_count) % arm_count
    y = t + features[:, 0] + (t == 1) * features[:, 1] + rng.normal(size=row_count)
    weights = rng.uniform(1, 5, row_count)
    problem = spline_lasso._LassoProblem(features, t, y, weights, np.zeros(row_count, bool), arm_count, penalty=1.5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spline_lasso, "TOLERANCE", 1e-12)
        (solution,) = problem.iterate_path(np.ones(problem.design.shape[1]), np.array([0.1]))
    coefficients, intercepts = problem.compute_arm_models(solution)

    arms = np.eye(arm_count)[t]
    # Scaling up the arm indicators makes their penalty negligible.
    design = np.hstack([features, *(arms[:, [k]] * features / 1.5 for k in range(arm_count)), 1e5 * arms])
    expected = Lasso(0.1, fit_intercept=False, tol=1e-12, max_iter=100_000).fit(design, y, weights).predict(design)
    assert intercepts[t] + (features * coefficients[t]).sum(axis=1) == pytest.approx(expected, abs=1e-3)


def test_additive_effects_are_recovered_for_every_arm():
    rng = np.random.default_rng(0)
    x, t = np.column_stack([rng.uniform(-2, 2, (1500, 8)), rng.integers(2, size=1500)]), rng.integers(4, size=1500)
    effects = np.column_stack([x[:, 0] ** 2, np.abs(x[:, 1]) - x[:, -1], np.zeros(1500)])
    y = 3 * x[:, 2] + np.column_stack([np.zeros(1500), effects])[np.arange(1500), t] + rng.normal(0, 0.3, 1500)
    errors = Model.fit(SplineLasso(), Sample(x, t, y, 4)).predict(x).effects - effects
    assert np.sqrt(np.mean(errors**2, axis=0)).max() < 0.12


@pytest.mark.parametrize("constant", ["x", "y"])
def test_constant_data_gives_the_arm_means(constant):
    rng = np.random.default_rng(0)
    train = Sample(rng.normal(size=(40, 2)), np.arange(40) % 2, rng.normal(size=40), 2)
    train = replace(train, **{constant: np.full_like(getattr(train, constant), 0.1)})
    outcomes = Model.fit(SplineLasso(), train).predict(train.x[:1]).outcomes
    assert outcomes[0] == pytest.approx([train.y[0::2].mean(), train.y[1::2].mean()])


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize(("costs", "expected_arm"), [((), 0), ((1.0, 2.0, 0.5), 2)])
def test_zero_recommends_the_control_or_the_cheapest_arm(maximize, costs, expected_arm):
    t = np.arange(30) % 3
    prediction = Model.fit(Zero(), Sample(np.eye(30), t, 5.0 * (t == 1), 3, maximize, costs=costs)).predict(np.eye(30))
    assert np.array_equal(prediction.effects, np.zeros((30, 2)))
    assert set(prediction.recommended_arms) == {expected_arm}


def test_conformance_check_rejects_predicts_no_effect_with_nonzero_effects():
    with pytest.raises(Violation, match="not all 0"):
        MethodChecks(
            resolve_specs(write_plugin("arm_means", body="predicts_no_effect = True"), METHOD)[0]
        ).check_planted_effect()
