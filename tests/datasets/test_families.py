"""Properties that every family of tasks has, whatever it simulates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ctbench
from ctbench.conformance import check_plugin
from ctbench.datasets.families.population import assign_arms
from ctbench.datasets.hahn import Hahn
from ctbench.registry import DATASET, resolve_specs
from ctbench.registry.discovery import list_plugins
from ctbench.runner.worker import Worker

DESIGN_COUNTS = {
    "acic2016": 10,
    "acic2017": 32,
    "bennett_kallus": 2,
    "caron": 4,
    "curth": 3,
    "ep_learner": 8,
    "grf": 7,
    "hahn": 4,
    "jacob": 2,
    "kennedy": 2,
    "kunzel": 5,
    "labelled": 10,
    "mo_liu": 8,
    "nie_wager": 4,
    "oprescu": 2,
    "policy_designs": 4,
    "polynomials": 3,
    "powers": 15,
    "prism": 2,
    "random_kernels": 6,
    "retargeting": 6,
}
SINGLE_DESIGN_DATASETS = ["belloni", "kallus_mao_zhou", "latent_classes", "tao", "tian", "uplift"]
REAL_OUTCOME_DATASETS = {"colon", "experiments", "nsw", "randhie", "star"}
# Prefixes of "name design".
TRIAL_PREFIXES = ("policy_designs zhao", "jacob 1", "prism", "tian", "latent_classes", "uplift")


def build_dataset(spec):
    return resolve_specs(spec, DATASET)[0].build()


@pytest.fixture(scope="module")
def worker():
    with Worker(timeout=60) as running_worker:
        yield running_worker


@pytest.mark.slow
def test_there_are_at_least_100_tasks_in_at_least_15_families():
    design_counts = [build_dataset(name).designs_in_turn() for name in list_plugins(DATASET)]
    assert len(design_counts) >= 15
    assert sum(design_counts) >= 100


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGN_COUNTS)
def test_every_task_conforms(name, worker):
    designs = ",".join(map(str, build_dataset(name).designs))
    specs = resolve_specs(f"{name}:design={designs}", DATASET)
    assert len(specs) == DESIGN_COUNTS[name]
    findings = [(spec.text, finding) for spec in specs for finding in check_plugin(spec, worker)]
    assert [(text, finding) for text, finding in findings if finding.passed is False] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGN_COUNTS)
def test_family_draws_cycle_through_its_designs(name):
    family = build_dataset(name)
    assert family.designs_in_turn() == DESIGN_COUNTS[name]
    assert family.default_draws % DESIGN_COUNTS[name] == 0
    second_design = family.designs[1]
    task = build_dataset(f"{name}:design={second_design}")
    assert task.designs_in_turn() == 1
    task_draw, family_draw = task.draw(3), family.draw(2 * DESIGN_COUNTS[name] + 2)
    assert task_draw.compute_checksum() == family_draw.compute_checksum()
    assert task_draw.design == family_draw.design == str(second_design)


@pytest.mark.slow
@given(st.lists(st.integers(1, 100_000), min_size=2, max_size=2, unique=True))
def test_distinct_draws_share_no_rows(numbers):
    first, second = (Hahn(n=50, test_rows=50).draw(number) for number in numbers)
    assert not np.isin(first.train.x[:, 0], second.train.x[:, 0]).any()


@given(st.integers(50, 700), st.integers(50, 700))
def test_n_and_test_rows_set_exact_part_sizes(n, test_rows):
    draw = Hahn(n=n, test_rows=test_rows).draw(1)
    assert (len(draw.train) + len(draw.validation), len(draw.test)) == (n, test_rows)


@given(st.lists(st.integers(0, 5), min_size=2, max_size=6).filter(any))
def test_arm_frequencies_match_propensity_scores(weights):
    propensities = np.array(weights) / sum(weights)
    t = assign_arms(np.tile(propensities, (4000, 1)), np.random.default_rng(0))
    frequencies = np.bincount(t, minlength=len(propensities)) / 4000
    assert frequencies == pytest.approx(propensities, abs=0.03)
    assert not frequencies[propensities == 0].any()


@pytest.mark.parametrize("name", sorted(set(list_plugins(DATASET)) - REAL_OUTCOME_DATASETS))
def test_simulated_family_has_enough_default_draws_and_three_per_task(name):
    dataset = build_dataset(name)
    min_draw_count = 20 if name in ("cui", "survhte", "xu") else 30  # every effect method runs on the survival families
    assert dataset.default_draws >= max(min_draw_count, 3 * dataset.designs_in_turn())


@pytest.mark.slow
@pytest.mark.parametrize("name", [*DESIGN_COUNTS, *SINGLE_DESIGN_DATASETS])
def test_only_randomized_trials_give_methods_the_propensity_score(name):
    family = build_dataset(name)
    for number in range(1, min(family.designs_in_turn(), 4) + 1):
        draw = family.draw(number)
        assert (draw.train.propensity is not None) == f"{name} {draw.design}".startswith(TRIAL_PREFIXES)
        assert (draw.truth.logging_policy is None) == (name == "acic2016")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("powers:design=11", "design must be"),
        ("nie_wager:design=E", "design must be"),
        ("nie_wager:d=4", "at least 5"),
        ("acic2017:design=33", "at most 32"),
        ("acic2017:n=4500", "at most the 4,802 births; found 5,000"),
        ("acic2016:split=literature:test=0.1", "its own test rows"),
        ("caron:d=10", "only with design=width"),
        ("mo_liu:d=5:arms=7", "arms must be at most d, which is 5; found 7"),
        ("random_kernels:table=credit:n=5000", r"at most the 4,4\d\d distinct rows of modeldata/credit_data"),
    ],
)
def test_invalid_parameters_are_rejected(spec, message):
    with pytest.raises(ctbench.UsageError, match=message):
        ctbench.load(spec)
