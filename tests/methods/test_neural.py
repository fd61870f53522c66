"""The statistical behaviour of the neural methods and of `BiasRemover`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.stats import ttest_rel
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import ctbench
from ctbench.contracts import Model
from ctbench.methods.neural import trainer
from ctbench.methods.neural.bias_removal import choose_encoder_sizes
from ctbench.methods.neural.losses import compute_linear_discrepancy
from ctbench.problems.discrete_arms.metrics import compute_root_pehe
from ctbench.registry import METHOD, resolve_specs
from support import SMALL_SPECS, list_learning_methods

POLICY_NETWORKS = ["deeptreat", "ponet", "poem", "mlp"]

load_draw = cache(ctbench.load)


@pytest.fixture
def _short_training(monkeypatch):
    """Stop networks after 200 steps, for tests that do not need them to converge."""

    class ShortTrainer(trainer.Trainer):
        def __init__(self, members, device):
            super().__init__(members, device)
            self.schedule = replace(self.schedule, max_steps=200)

    monkeypatch.setattr(trainer, "Trainer", ShortTrainer)


@cache
def resolve_small_method(spec):
    return resolve_specs(SMALL_SPECS.get(spec, spec), METHOD)[0]


def recommend_arms(name, draws):
    spec = resolve_small_method(name)
    models, fits = zip(
        *(Model.prepare_fit(spec.build(), draw.train, draw.validation, 0) for draw in draws), strict=True
    )
    spec.plugin.load().fit_many(fits)
    return [model.predict(draw.test.x).recommended_arms for model, draw in zip(models, draws, strict=True)]


def compute_accuracy(recommended, draw):
    return np.mean(recommended == draw.truth.test.argmax(axis=1))


def compute_logging_accuracy(draw):
    return draw.truth.logging_policy[np.arange(len(draw.test)), draw.truth.test.argmax(axis=1)].mean()


def test_larger_lambda1_makes_arm_less_predictable():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 10))
    t = np.where(rng.random(3000) < 1 / (1 + np.exp(-2 * x[:, 0])), "drug", "placebo")
    losses = []
    for lambda1 in (0.001, 10, 100):
        pipeline = make_pipeline(ctbench.BiasRemover(lambda1), LogisticRegression()).fit(x[:2000], t[:2000])
        losses.append(log_loss(t[2000:], pipeline.predict_proba(x[2000:])))
    assert min(losses[1:]) > losses[0] + 0.05  # from 0.49 towards log 2 = 0.69


def test_bias_remover_preserves_information_in_outcome_pipeline():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(400, 4)), rng.integers(3, size=400)
    pipeline = clone(make_pipeline(ctbench.BiasRemover(sizes=(8, 4)), Ridge())).fit(
        x, x[:, 1], biasremover__treatment=t
    )
    assert pipeline.score(x, x[:, 1]) > 0.95
    with pytest.raises(ValueError, match="not the outcome"):
        pipeline.fit(x, x[:, 1])


def test_linear_discrepancy_equals_spectral_norm_definition():
    rng = np.random.default_rng(0)
    phi, t = rng.normal(size=(50, 4)), 1.0 * (rng.random(50) < 0.3)
    factual, counterfactual = np.column_stack([phi, t]), np.column_stack([phi, 1 - t])
    expected = np.linalg.norm((factual.T @ factual - counterfactual.T @ counterfactual) / 50, 2)
    discrepancy = compute_linear_discrepancy(torch.tensor(phi.T[None]), torch.tensor(2 * t - 1)[None, None])
    assert discrepancy.item() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICY_NETWORKS)
def test_policy_outperforms_logging_and_constant_policies(name):
    draws = [load_draw("nsabp:n=4000", number) for number in (11, 12, 13)]
    accuracies, constant_accuracies = (
        list(map(compute_accuracy, recommend_arms(method, draws), draws, strict=True)) for method in (name, "constant")
    )
    for baseline in (constant_accuracies, list(map(compute_logging_accuracy, draws))):
        assert ttest_rel(accuracies, baseline, alternative="greater").pvalue < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", [*POLICY_NETWORKS, "lr"])
@pytest.mark.usefixtures("_short_training")
def test_policy_is_invariant_to_outcome_shift_scale_and_sign(name):
    draw = load_draw("nsabp:n=3000:outcome=rate", 11)

    def transform_outcome(scale, shift):
        train, validation = (
            replace(sample, y=scale * sample.y + shift, maximize=scale > 0) for sample in (draw.train, draw.validation)
        )
        return replace(draw, train=train, validation=validation)

    original, *transformed = recommend_arms(
        name, [draw, transform_outcome(1, -100), transform_outcome(1000, 0), transform_outcome(-1, 0)]
    )
    assert min(np.mean(original == recommended) for recommended in transformed) >= 0.99
    assert compute_accuracy(original, draw) > compute_logging_accuracy(draw) + 0.1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ponet", "poem"])
def test_policy_avoids_unsupported_arms_under_accurate_logging_policy(name):
    draw = load_draw("digits:kappa=0.5", 11)
    assert compute_accuracy(recommend_arms(name, [draw])[0], draw) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("name", list_learning_methods())
@pytest.mark.usefixtures("_short_training")
def test_method_fits_with_empty_arm_and_single_row_arm(name):
    draw = load_draw("nsabp:n=500:kappa=4", 11)
    if reason := resolve_small_method(name).plugin.load().limits.get_skip_reason(6, len(draw.train), "binary"):
        pytest.skip(reason)
    train = replace(draw.train, t=np.where(np.isin(draw.train.t, [0, 1]), 3, draw.train.t))
    train.t[0] = 1
    assert 0 not in recommend_arms(name, [replace(draw, train=train)])[0]


def compute_pehe(draw, spec):
    model = Model.fit(resolve_small_method(spec).build(), draw.train, draw.validation)
    return compute_root_pehe(model.predict(draw.test.x).effects, draw.truth.test)


def generate_wide_draw(covariate_count, row_count, effect_coefficient):
    """Return a draw whose effect depends on the last covariate. All others are noise."""
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(row_count, covariate_count)), rng.integers(2, size=row_count)
    outcomes = np.column_stack([x[:, -1], 3 + (1 + effect_coefficient) * x[:, -1]])
    sample = ctbench.Sample(x, t, outcomes[np.arange(row_count), t] + 0.3 * rng.normal(size=row_count), 2)
    return ctbench.Draw.split(sample, outcomes, rng)


@pytest.mark.slow
def test_deeptreat_matches_ponet_with_many_covariates():
    draw = generate_wide_draw(100, 1000, effect_coefficient=2)
    assert (
        compute_pehe(draw, "deeptreat") < 1.05 * compute_pehe(draw, "ponet") < 1
    )  # the effect's standard deviation is 2


@pytest.mark.parametrize(("dataset", "sizes"), [("ihdp", (50, 50)), ("nsabp:n=500", (25,))])
def test_encoder_sizes_match_paper_on_its_datasets(dataset, sizes):
    assert choose_encoder_sizes(load_draw(dataset).train) == sizes


@pytest.mark.slow
def test_mlp_detects_effect_with_many_covariates():
    assert compute_pehe(generate_wide_draw(300, 400, effect_coefficient=0), "mlp") < 1  # an effect of 3 for everyone
