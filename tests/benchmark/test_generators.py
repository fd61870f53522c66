"""Work that ctbench does in its caller's process must not change the caller's global random generators."""

# ruff: noqa: NPY002

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import ctbench
from ctbench.api.models import FitError
from ctbench.runner.requests import Request
from ctbench.runner.run import RunOptions, prepare_run
from ctbench.tuning.runtime import preserve_global_generators, seed_global_generators
from support import make_patient_table, write_plugin

TABLE = make_patient_table(100)


def draw_numbers():
    return [random.gauss(0, 1), np.random.normal(), torch.rand(1).item()]


def draw_numbers_after(action):
    random.seed(1)
    np.random.seed(2)
    torch.default_generator.manual_seed(3)
    draw_numbers()  # two of the generators then cache the second of a pair of normal variates
    action()
    return draw_numbers()


@dataclass
class GlobalRandomMethod(ctbench.Method):
    fails: bool = False

    def fit(self, train, validation, seed):
        self.effect = sum(draw_numbers())
        assert not self.fails

    def predict_effects(self, x):
        return np.full((len(x), 2), self.effect + sum(draw_numbers()))


def fit_model(method=GlobalRandomMethod, **options):
    return ctbench.fit(method, data=TABLE, treatment="arm", outcome="cd4", covariates="all", **options)


def fail_to_fit():
    with pytest.raises(FitError):
        fit_model(GlobalRandomMethod(fails=True))


def fit_in_threads():
    with ThreadPoolExecutor(4) as pool:
        assert len({model.method.effect for model in pool.map(lambda _: fit_model(), range(8))}) == 1


def plan_run(tmp_path):
    seeds_on_import = write_plugin("seeds", imports="import random; random.seed(0); np.random.seed(0)")
    with prepare_run([Request([seeds_on_import], ["synthetic:n=100"], draws=1)], RunOptions(tmp_path / "store")):
        pass


@pytest.mark.parametrize(
    "action",
    [
        lambda: fit_model("ridge", trials=2),
        lambda: fit_model().predict(TABLE),
        lambda: (fit_model().save("m.model"), ctbench.load_model("m.model", trust_code=True)),
        fail_to_fit,
        fit_in_threads,
    ],
    ids=["tuning", "predicting", "saving and loading", "failing", "threads"],
)
@pytest.mark.slow
def test_fitting_and_predicting_preserve_the_global_generators(action):
    assert draw_numbers_after(action) == draw_numbers_after(lambda: None)


def test_planning_preserves_the_global_generators_if_a_plugin_seeds_them_on_import(tmp_path):
    assert draw_numbers_after(lambda: plan_run(tmp_path)) == draw_numbers_after(lambda: None)


def test_method_that_uses_global_generators_depends_only_on_the_seed():
    effects = []
    for seed in (0, 0, 1):
        draw_numbers()
        effects.append(fit_model(seed=seed).predict_effects(TABLE)[0, 0])
    assert effects[0] == effects[1] != effects[2]


@pytest.mark.parametrize("is_initialized", [True, False])
def test_cuda_generators_are_restored_without_initialising_cuda(is_initialized, monkeypatch):
    states = ["the caller's"]  # stands in for one GPU's generator
    cuda = Mock(is_initialized=lambda: is_initialized, get_rng_state_all=Mock(side_effect=states.copy))
    cuda.manual_seed_all = lambda seed: states.__setitem__(0, seed)
    cuda.set_rng_state_all = lambda saved: states.__setitem__(0, saved[0])
    monkeypatch.setattr(torch, "cuda", cuda)
    with preserve_global_generators():
        seed_global_generators(7)
        assert (states == [7]) == is_initialized
    assert (states, cuda.get_rng_state_all.called) == (["the caller's"], is_initialized)


def test_torch_imported_during_a_fit_is_not_left_seeded(monkeypatch):
    def draw_after_first_import():
        monkeypatch.delitem(sys.modules, "torch")
        with preserve_global_generators():
            sys.modules["torch"] = torch
            seed_global_generators(7)
        return torch.rand(4).tolist()

    assert draw_after_first_import() != draw_after_first_import()
