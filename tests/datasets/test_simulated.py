from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import entropy, skew

import ctbench
from ctbench.datasets.costs import Costs
from ctbench.datasets.ihdp import simulate_replication
from ctbench.datasets.nsabp import simulate_cohort


def join_parts(draw):
    truth = draw.truth
    return draw.train.join(draw.validation).join(draw.test), np.concatenate([truth.train, truth.validation, truth.test])


@pytest.mark.parametrize(
    ("number", "mean", "sd", "first_outcome"),
    [(1, 4.016067, 0.859161, 5.5999162855), (100, 4.031655, 2.458912, 14.5664288521)],
)
def test_ihdp_reproduces_published_replications(number, mean, sd, first_outcome):
    sample, outcomes = simulate_replication(number)
    effects = outcomes[:, 1] - outcomes[:, 0]
    assert (sample.x.shape, sample.t.sum()) == ((747, 25), 139)
    assert (effects.mean(), effects.std(), sample.y[0]) == pytest.approx((mean, sd, first_outcome), abs=1e-6)
    assert effects[sample.t == 1].mean() == pytest.approx(4)


@pytest.mark.parametrize(("spec", "sizes"), [("ihdp", (418, 105, 224)), ("ihdp:test=0.1", (538, 134, 75))])
def test_ihdp_splits_every_row_once(spec, sizes):
    draw = ctbench.load(spec, 1000)
    assert (len(draw.train), len(draw.validation), len(draw.test)) == sizes
    assert sorted(join_parts(draw)[0].y) == sorted(simulate_replication(1000)[0].y)


def test_ihdp_additive_surface_shares_a_baseline_and_keeps_the_noise():
    (published, means), (additive, additive_means) = (
        join_parts(ctbench.load(spec, 9)) for spec in ("ihdp", "ihdp:surface=additive")
    )
    rows = np.arange(747)
    assert additive_means[:, 1] - additive_means[:, 0] == pytest.approx(means[:, 1])
    assert additive.y - additive_means[rows, additive.t] == pytest.approx(published.y - means[rows, published.t])


@pytest.mark.slow
def test_ihdp_files_keep_their_published_split():
    replications = [simulate_replication(number) for number in (1, 2)]
    columns = [(sample.x, 1.0 * sample.t, sample.y, *outcomes.T) for sample, outcomes in replications]
    arrays = [np.stack(values, axis=-1) for values in zip(*columns, strict=True)]
    for part, rows in (("train", slice(672)), ("test", slice(672, None))):
        fields = {name: array[rows] for name, array in zip(("x", "t", "yf", "mu0", "mu1"), arrays, strict=True)}
        np.savez(f"ihdp_npci_1-2.{part}.npz", ate=4, **fields)
    sample, outcomes = replications[1]
    draw = ctbench.load("ihdp:files=.", 2)
    assert np.array_equal(draw.truth.test, outcomes[672:])
    assert sorted(draw.train.join(draw.validation).y) == sorted(sample.y[:672])
    assert len(ctbench.run("constant", "ihdp:files=.", jobs=1)) == 2
    Path("ihdp_npci_1-2.test.npz").write_text("not an archive")
    with pytest.raises(ctbench.UsageError, match="npz archive"):
        ctbench.load("ihdp:files=.")


@cache
def load_nsabp_draws(kappa):
    return [ctbench.load(f"nsabp:kappa={kappa}", number) for number in range(1, 6)]


@pytest.mark.slow
@pytest.mark.parametrize(("kappa", "published_entropy"), [(0.25, 1.71), (0.5, 1.49), (1, 1.13), (2, 1.02), (4, 0.9545)])
def test_nsabp_matches_published_entropy_of_logged_arms(kappa, published_entropy):
    entropies = [entropy(np.bincount(join_parts(draw)[0].t)) for draw in load_nsabp_draws(kappa)]
    assert np.mean(entropies) == pytest.approx(published_entropy, abs=0.1)


@pytest.mark.slow
def test_nsabp_matches_published_logging_accuracy():
    accuracies = [(draw.truth.logging_policy * draw.truth.test).sum(axis=1).mean() for draw in load_nsabp_draws(0.25)]
    assert np.mean(accuracies) == pytest.approx(0.2784, abs=0.02)


def test_nsabp_cohort_is_frozen():
    x, rates = simulate_cohort(10_000)
    best_arm_fractions = np.bincount(rates.argmax(axis=1)) / 10_000
    assert x.shape == (10_000, 14)
    assert 0.01 <= best_arm_fractions.min() < best_arm_fractions.max() <= 0.65
    assert best_arm_fractions.tolist() == [0.0816, 0.0347, 0.0337, 0.4608, 0.3335, 0.0557]


def test_nsabp_outcome_parameter_changes_only_the_logged_outcome():
    (best, one_hot), (rate, rates), (survival, _) = (
        join_parts(ctbench.load(f"nsabp:outcome={outcome}")) for outcome in ("best", "rate", "survival")
    )
    assert np.array_equal(best.y, rates.argmax(axis=1) == best.t)
    assert np.array_equal(one_hot.argmax(axis=1), rates.argmax(axis=1))
    assert np.array_equal(rate.y, rates[np.arange(8000), rate.t])
    assert (survival.outcome_kind, survival.y.mean()) == ("binary", pytest.approx(rate.y.mean(), abs=0.015))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nsabp", "digits"])
def test_arms_follow_the_reported_logging_policy(name):
    draws = [ctbench.load(f"{name}:kappa=0.5", number) for number in (1, 2, 3)]
    policy = np.vstack([draw.truth.logging_policy for draw in draws])
    t = np.concatenate([draw.test.t for draw in draws])
    assert policy[np.arange(len(t)), t].mean() == pytest.approx((policy**2).sum(axis=1).mean(), abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["clustered", "parametric", "seer"])
def test_costs_closed_form_equals_the_conditional_mean(design):
    sample, outcomes, _ = Costs(design, 400_000).simulate(np.random.default_rng(0))
    expected = outcomes[np.arange(len(sample)), sample.t]
    bins = 2 * np.digitize(expected, np.quantile(expected, [0.2, 0.4, 0.6, 0.8])) + sample.t
    residuals = sample.y - expected
    assert np.abs(np.bincount(bins, residuals) / np.sqrt(np.bincount(bins, residuals**2))).max() < 3.5
    assert (sample.maximize, sample.outcome_kind, skew(sample.y) > 2) == (False, "zero_inflated", True)


@pytest.mark.slow
def test_costs_seer_design_matches_published_summary_statistics():
    sample = Costs("seer", 200_000).simulate(np.random.default_rng(0))[0]
    zero_fractions = [(sample.y[sample.t == arm] == 0).mean() for arm in (0, 1)]
    statistics = sample.t.mean(), *zero_fractions, sample.y.mean(), sample.y.std(), sample.x[:, 0].mean()
    assert statistics == pytest.approx((0.088, 0.079, 0.152, 23_300, 34_000, 73.3), rel=0.1)


@pytest.mark.parametrize(
    ("shape", "has_ate", "cate_sd", "is_nonlinear"),
    [("none", False, 0, False), ("constant", True, 0, False), ("linear", True, 1, False), ("nonlinear", True, 1, True)],
)
def test_synthetic_parameters_control_generated_data(shape, has_ate, cate_sd, is_nonlinear):
    sample, outcomes = join_parts(ctbench.load(f"synthetic:effect={shape}:n=4000:d=7:arms=3:noise=2"))
    assert sample.x.shape == (4000, 7)
    assert (sample.y - outcomes[np.arange(4000), sample.t]).std() == pytest.approx(2, rel=0.05)
    cate = outcomes[:, 2] - outcomes[:, 0]
    (residual_sum_of_squares,) = np.linalg.lstsq(np.column_stack([np.ones(4000), sample.x]), cate)[1]
    assert (abs(cate.mean()) > 0.4) == has_ate
    assert cate.std().round() == cate_sd
    assert (residual_sum_of_squares > 400) == is_nonlinear


@pytest.mark.parametrize(("confounding", "expected_bias"), [(0, 0), (3, 1.2)])
def test_synthetic_confounding_controls_selection_bias(confounding, expected_bias):
    sample, outcomes = join_parts(ctbench.load(f"synthetic:confounding={confounding}:n=4000"))
    bias = outcomes[sample.t == 1, 0].mean() - outcomes[sample.t == 0, 0].mean()
    assert bias == pytest.approx(expected_bias, abs=0.2)
