from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctbench import Method, Sample, UsageError, parameter
from ctbench.contracts import Model
from ctbench.contracts.parameters import format_spec_value, get_parameters
from ctbench.contracts.weights import BanditFeedback

X = np.zeros((2, 1))


class ArmMeans(Method):
    def fit(self, train, validation, seed):
        self.fit_inputs = train.n_arms, validation and validation.t.tolist()
        self.means = np.bincount(train.t, weights=train.y) / np.bincount(train.t)

    def predict_outcomes(self, x):
        return np.tile(self.means, (len(x), 1))


def build_sample(t, y, k, **fields):
    return Sample(np.zeros((len(t), 1)), np.array(t), np.array(y), k, **fields)


@pytest.mark.parametrize(("maximize", "best_arm"), [(True, 1), (False, 2)])
def test_effects_and_policy_are_derived_from_outcomes(maximize, best_arm):
    prediction = Model.fit(ArmMeans(), build_sample([0, 1, 2], [1, 4, -1], 3, maximize=maximize)).predict(X)
    assert prediction.effects.tolist() == [[3, -2]] * 2
    assert prediction.recommended_arms.tolist() == [best_arm] * 2


def test_implemented_prediction_overrides_derived_one():
    class FixedPolicy(ArmMeans):
        def predict_policy(self, x):
            return np.tile([0.9, 0.1], (len(x), 1))

    prediction = Model.fit(FixedPolicy(), build_sample([0, 1], [0, 5], 2)).predict(X)
    assert (prediction.effects[0, 0], prediction.recommended_arms[0]) == (5, 0)


def test_intervals_are_derived_from_draws():
    class Sampler(Method):
        def fit(self, train, validation, seed):
            pass

        def sample_outcomes(self, x):
            effects = np.random.default_rng(0).normal(3, 1, (40_000, len(x)))
            return np.stack([np.zeros_like(effects), effects], axis=2)

    intervals = Model.fit(Sampler(), build_sample([0, 1], [0, 0], 2)).predict(X, intervals=True).intervals
    assert intervals.low == pytest.approx(3 - 1.96, abs=0.05)
    assert intervals.average_high == pytest.approx(3 + 1.96 / np.sqrt(2), abs=0.05)


@given(st.sets(st.integers(0, 5), min_size=2), st.booleans(), st.sampled_from([-10.0, 0.0, 10.0]))
def test_arm_without_training_rows_is_hidden_and_never_recommended(arms, maximize, baseline):
    arms = sorted(arms)
    validation = build_sample(range(6), np.zeros(6), 6)
    model = Model.fit(ArmMeans(), build_sample(arms, baseline + np.array(arms), 6, maximize=maximize), validation)
    prediction = model.predict(X)
    assert model.method.fit_inputs == (len(arms), list(range(len(arms))))
    assert prediction.recommended_arms[0] == (arms[-1] if maximize else arms[0])
    assert prediction.outcomes[0, arms].tolist() == [baseline + arm for arm in arms]
    assert prediction.effects == pytest.approx(prediction.outcomes[:, 1:] - prediction.outcomes[:, :1])


@pytest.mark.parametrize(("t", "y"), [([0, 2], [0, 0]), ([0, 0.5], [0, 0]), ([0, 1], [0, np.nan]), ([0, 1], [0])])
def test_sample_rejects_invalid_rows(t, y):
    with pytest.raises(ValueError, match=r"must|Expected"):
        build_sample(t, y, 2)


@dataclass
class ExampleParameters:
    rate: float = parameter(0.5, above=0, at_most=1)
    count: int | None = None
    flag: bool = False
    shape: Literal["round", "flat"] = "round"


@given(st.floats(1e-300, 1))
def test_formatted_number_parses_to_the_same_value(rate):
    assert get_parameters(ExampleParameters)["rate"].parse_value(format_spec_value(rate)) == rate


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [("count", "1e3", 1000), ("count", "None", None), ("flag", "TRUE", True), ("shape", "Flat", "flat")],
)
def test_parameter_is_parsed_by_its_type(name, text, value):
    assert get_parameters(ExampleParameters)[name].parse_value(text) == value


@pytest.mark.parametrize(
    ("name", "text"), [("rate", "0"), ("rate", "1.1"), ("rate", "nan"), ("count", "1.5"), ("flag", "2"), ("shape", "")]
)
def test_invalid_parameter_value_is_rejected(name, text):
    with pytest.raises(UsageError, match=f"{name} must be"):
        get_parameters(ExampleParameters)[name].parse_value(text)


def test_cross_entropy_weights_equal_equation_5_when_successes_are_rare():
    rows = build_sample([0, 1, 2, 0], [1, 0, 0, 0], 3)
    weights = BanditFeedback.from_sample(
        rows, np.tile([0.5, 0.25, 0.25], (4, 1)), np.zeros(4)
    ).compute_cross_entropy_weights()
    assert weights.tolist() == [[2, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 0]]


def test_cross_entropy_weights_favour_the_best_arm_over_an_unsupported_one():
    rng, propensity = np.random.default_rng(0), np.array([0.8, 0.1999, 0.0001])
    t = rng.choice(3, 20_000, p=propensity)
    for y in (rng.normal(np.array([-5.0, -4.5, -9])[t]), 1.0 * (rng.random(len(t)) < np.array([0.85, 0.95, 0.1])[t])):
        feedback = BanditFeedback.from_sample(
            build_sample(t, y, 3), np.tile(propensity, (len(t), 1)), np.full(len(t), y.mean() + 1)
        )
        assert feedback.compute_cross_entropy_weights().min() >= 0
        assert feedback.compute_cross_entropy_weights().mean(axis=0).argmax() == 1
