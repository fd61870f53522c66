"""The rank transform, and the invariance that it gives the tree-based methods."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

import ctbench
from ctbench.contracts import Model
from ctbench.methods.preprocessing import RankTransform
from ctbench.registry import METHOD, resolve_specs
from support import SMALL_SPECS


@given(st.integers(0, 10_000), st.integers(-12, 12), st.floats(-1e6, 1e6))
def test_ranks_are_invariant_to_units_even_midway_between_knots(seed, power, offset):
    rng = np.random.default_rng(seed)
    train_x, test_x = 2.0 * rng.integers(20, size=(30, 2)), 1.0 * rng.integers(-3, 44, size=(30, 2))
    transform = RankTransform.from_covariates((train_x + offset) * 10.0**power)
    assert np.array_equal(transform.apply((train_x + offset) * 10.0**power), rankdata(train_x, "dense", axis=0))
    assert np.array_equal(
        transform.apply((test_x + offset) * 10.0**power), RankTransform.from_covariates(train_x).apply(test_x)
    )


def test_long_column_is_ranked_with_limited_knots():
    x = np.sort(np.random.default_rng(0).normal(size=(5000, 1)), axis=0)
    transform = RankTransform.from_covariates(x)
    assert len(transform.knots[0]) == 1000
    assert transform.apply(x)[:, 0] == pytest.approx(np.linspace(1, 1000, 5000), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["causal_forest", "policy_tree", "s_learner", "x_learner"])
def test_tree_methods_are_invariant_to_units_and_outliers(name):
    """The conformance check allows a tolerance. Here policies must be equal, under an offset too large for float32."""
    train = ctbench.load("synthetic:n=300:d=3", 401).train
    x = 1e-40 * train.x
    x[x[:, 0].argmax(), 0] = 1e30
    spec = "causal_forest:trees=8:center=false" if name == "causal_forest" else SMALL_SPECS.get(name, name)
    original, transformed = (
        Model.fit(resolve_specs(spec, METHOD)[0].build(), rows).predict(rows.x)
        for rows in (train, replace(train, x=x, y=train.y + 1e8))
    )
    assert np.array_equal(original.policy, transformed.policy)
    assert original.effects == pytest.approx(transformed.effects, abs=1e-5)
