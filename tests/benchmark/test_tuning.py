import json
from dataclasses import dataclass, make_dataclass, replace
from functools import cache, partial
from unittest.mock import Mock, call

import numpy as np
import optuna
import pytest
import torch
from optuna.distributions import FloatDistribution

import ctbench
from ctbench.contracts import Prediction, Record, Settings
from ctbench.estimation.nuisance import NuisancePredictions
from ctbench.problems import LOSSES
from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer
from ctbench.registry import METHOD, resolve_specs
from ctbench.runner.compute import compute_block
from ctbench.runner.plan import make_plan
from ctbench.runner.requests import Request
from ctbench.runner.worker import run_gpu_test
from ctbench.tuning.fitting import Fitter
from ctbench.tuning.runtime import GpuError
from ctbench.tuning.search import TuningTask, tune_and_fit

DRAW = ctbench.load("synthetic:effect=constant:noise=0.2:confounding=0")
EFFECT = np.diff(DRAW.truth.test[0])[0]


def build_method(stops_early=False, default=5.0, should_fail=lambda effect: False):
    """Return a method whose parameter is its predicted effect, and the list that logs its fits."""
    calls = []

    @dataclass
    class ConstantEffect(ctbench.Method):
        search_space = {"effect": FloatDistribution(0, 2)}
        early_stopping = stops_early
        effect: float = default

        def fit(self, train, validation, seed):
            calls.append((self.effect, len(train), validation and len(validation)))
            if should_fail(self.effect):
                raise RuntimeError("invalid effect")

        def predict_effects(self, x):
            return np.full((len(x), 1), self.effect)

    return ConstantEffect, calls


@cache
def get_scorer(draw):
    return DiscreteArmsScorer(draw)


def tune_method(method, trials, draw=DRAW, loss="r-loss", device="cpu"):
    task = TuningTask(draw.train, draw.validation, lambda: get_scorer(draw).validation_nuisance, 0)
    settings = Settings(0, trials, loss if trials else None)
    return tune_and_fit(Fitter(method, method, device), method.search_space, [task], settings)[0]


def test_search_starts_at_the_defaults_and_ends_with_one_fit_on_all_rows():
    method, calls = build_method()
    result = tune_method(method, 12)
    assert calls[0] == (5.0, 560, None)
    assert [fit_call[1:] for fit_call in calls] == [(560, None)] * 12 + [(700, None)]
    assert result.model.method.effect == pytest.approx(EFFECT, abs=0.2)


def test_early_stopping_method_keeps_its_best_trial():
    method, calls = build_method(stops_early=True)
    selected = tune_method(method, 8).model.method.effect
    assert selected == min((fit_call[0] for fit_call in calls), key=lambda effect: abs(effect - EFFECT))
    assert [fit_call[1:] for fit_call in calls] == [(560, 140)] * 8


@pytest.mark.parametrize(("stops_early", "rows"), [(False, (700, None)), (True, (560, 140))])
def test_zero_trials_give_one_fit_at_the_defaults(stops_early, rows):
    method, calls = build_method(stops_early)
    tune_method(method, 0)
    assert calls == [(5.0, *rows)]


@pytest.mark.slow
def test_margin_keeps_good_defaults_despite_noisy_losses(monkeypatch):
    draws = [ctbench.load("synthetic:n=400:effect=constant:noise=5", number) for number in range(1, 21)]
    effects = [np.diff(draw.truth.test[0])[0] for draw in draws]

    def compute_default_share():
        results = [
            tune_method(build_method(default=effect)[0], 6, draw) for effect, draw in zip(effects, draws, strict=True)
        ]
        return np.equal([result.model.method.effect for result in results], effects).mean()

    with_margin = compute_default_share()
    monkeypatch.setitem(LOSSES, "r-loss", replace(LOSSES["r-loss"], margin=0))
    assert with_margin > compute_default_share() + 0.3


@pytest.mark.parametrize("stops_early", [False, True])
def test_is_trial_is_set_only_for_discarded_models(stops_early):
    class Recording(build_method(stops_early)[0]):
        def fit(self, train, validation, seed):
            is_trial_values.append(self.is_trial)

    is_trial_values = []
    tune_method(Recording, 3)
    assert is_trial_values == ([False] * 3 if stops_early else [True] * 3 + [False])


@pytest.mark.parametrize(("method", "dataset"), [("knn", "ihdp"), ("tarnet:width=8", "hahn"), ("knn", "colon")])
@pytest.mark.slow
def test_tuned_record_contains_the_untuned_record(method, dataset):
    def compute_records(trials):
        blocks = make_plan([Request([method], [dataset], "1-4", trials=trials)], timeout=60).blocks
        return [
            record for block in blocks for record in compute_block(block, "cpu", lambda fit_count, grace_seconds: None)
        ]

    tuned_records, untuned_records = compute_records(6), compute_records(0)
    assert any(record.params != untuned_records[0].params for record in tuned_records)
    for record, expected in zip(tuned_records, untuned_records, strict=True):
        derived = Record.from_dict(json.loads(json.dumps(record.to_dict()))).to_untuned()
        assert derived.metrics == pytest.approx(expected.metrics, rel=0.02, abs=0.01)  # a stack's size changes rounding
        assert (derived.params, derived.settings, derived.rows) == (expected.params, expected.settings, expected.rows)
        assert 0 < derived.seconds < record.seconds
        assert expected.to_untuned() is None


def test_default_loss_keeps_defaults_that_beat_a_confounded_nuisance_model():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(4000, 1)), rng.integers(2, size=4000)
    outcomes = x + np.array([0.0, 1.0])
    rows = ctbench.Sample(x, t, outcomes[np.arange(4000), t] + 0.1 * rng.normal(size=4000), 2)
    nuisance, loss = (
        NuisancePredictions(rows, outcomes + np.array([-0.5, 0.5]), np.full((4000, 2), 0.5)),
        LOSSES["shrunk-dr-loss"],
    )
    exact, biased = (
        Prediction(nuisance.propensity, np.diff(values), values) for values in (outcomes, nuisance.outcomes)
    )
    assert loss.compute_row_losses(biased, nuisance).mean() < loss.compute_row_losses(exact, nuisance).mean()
    stacked = loss.prepare_nuisance(nuisance, exact)
    assert loss.compute_row_losses(exact, stacked).mean() < 0.01 < loss.compute_row_losses(biased, stacked).mean()


def test_failed_trial_does_not_fail_the_search():
    result = tune_method(build_method(should_fail=lambda effect: effect > 1.6)[0], 12)
    assert result.model.method.effect <= 1.6
    assert result.failed_trial_count >= 1
    all_failed = tune_method(build_method(should_fail=lambda effect: True)[0], 3)
    assert all_failed.model is None
    assert "invalid effect" in all_failed.error


def test_failed_fit_does_not_fail_its_stack():
    class Stacking(build_method(should_fail=lambda effect: effect == 5)[0]):
        @classmethod
        def fit_many(cls, fits):
            super().fit_many(fits)

    assert tune_method(Stacking, 6).failed_trial_count == 1


@pytest.fixture
def cuda(monkeypatch):
    """A fake initialised CUDA. An error in `cuda.synchronize.side_effect` persists, as a real one does."""
    fake = Mock()
    for name in ("is_initialized", "synchronize", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, getattr(fake, name))
    return fake


def build_method_failing_in_trial_8(stage, fail):
    method, calls = build_method(stops_early=True)

    def call_then_fail(self, *arguments):
        result = getattr(method, stage)(self, *arguments)
        if len(calls) == 8:
            fail()
        return result

    return type("Failing", (method,), {stage: call_then_fail})


@pytest.mark.parametrize("stage", ["fit", "predict_effects"])
@pytest.mark.parametrize(
    "message", ["CUDA error: unspecified launch failure", "CUDA out of memory. Tried", "CUBLAS_STATUS_ALLOC_FAILED"]
)
def test_gpu_error_in_any_round_ends_the_tuning(cuda, stage, message):
    with pytest.raises(GpuError, match=message):
        tune_method(build_method_failing_in_trial_8(stage, Mock(side_effect=RuntimeError(message))), 8, device="cuda:0")


@pytest.mark.parametrize("method_error", [None, ValueError("the method's own error")])
def test_gpu_error_raised_on_synchronization_ends_the_tuning(cuda, method_error):
    def break_gpu():
        cuda.synchronize.side_effect = RuntimeError("CUDA error: device-side assert triggered")
        if method_error:
            raise method_error

    with pytest.raises(GpuError, match="device-side assert"):
        tune_method(build_method_failing_in_trial_8("fit", break_gpu), 8, device="cuda:0")


def test_method_error_on_a_healthy_gpu_fails_only_its_trial_and_cuda_is_seeded(cuda):
    result = tune_method(
        build_method_failing_in_trial_8("fit", Mock(side_effect=ValueError("diverged"))), 8, device="cuda:0"
    )
    assert (result.fit_count, result.failed_trial_count) == (8, 1)
    assert cuda.manual_seed_all.call_args_list == [call(0)] * 8


def test_stack_that_exceeds_gpu_memory_is_halved(cuda):
    class OutOfMemory(build_method()[0]):
        @classmethod
        def fit_many(cls, fits):
            if len(fits) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
            super().fit_many(fits)

    assert tune_method(OutOfMemory, 6, device="cuda:0").failed_trial_count == 0


def test_gpu_test_passes_only_where_kernels_run():
    run_gpu_test("cpu", extend_deadline=Mock())
    with pytest.raises((AssertionError, RuntimeError)):
        run_gpu_test("cuda:99", extend_deadline=Mock())


@pytest.mark.parametrize(
    ("name", "dataset", "loss"), [("deeptreat", "ihdp", "r-loss"), ("knn", "nsabp:n=600", "policy")]
)
@pytest.mark.slow
def test_neither_truth_nor_test_outcomes_reach_a_method(name, dataset, loss):
    draw, rng = ctbench.load(dataset), np.random.default_rng(0)
    random_truths = [rng.normal(size=part.shape) for part in (draw.truth.train, draw.truth.validation, draw.truth.test)]
    test = replace(draw.test, x=draw.test.x * 3, y=rng.normal(size=len(draw.test)), t=rng.permutation(draw.test.t))
    corrupt = replace(draw, test=test, truth=ctbench.Truth(*random_truths))
    method = resolve_specs(name, METHOD)[0].plugin.load()
    expected, actual = (
        tune_method(method, 4, data, loss).model.predict(draw.test.x).effects for data in (draw, corrupt)
    )
    assert np.array_equal(expected, actual)


@pytest.mark.parametrize("default", [{"multivariate": False}, {"constant_liar": False}, {"n_ei_candidates": 5}])
def test_trials_do_not_depend_on_optunas_defaults(default, monkeypatch):
    base, calls = build_method()
    search_space = base.search_space | {"unused": FloatDistribution(0, 1)}
    method = make_dataclass(
        "ConstantEffect", [("unused", float, 0.5)], bases=(base,), namespace={"search_space": search_space}
    )
    tune_method(method, 18)
    expected_calls = calls.copy()
    calls.clear()
    monkeypatch.setattr(optuna.samplers, "TPESampler", partial(optuna.samplers.TPESampler, **default))
    tune_method(method, 18)
    assert calls == expected_calls
