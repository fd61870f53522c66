from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pinned.pins import (
    GROUPS,
    collect_constants,
    compute_method_pin,
    diff_constants,
    find_changed_keys,
    read_pins,
    summarize_array,
)

from ctbench.methods.neural import bias_removal, propensity

UPDATE_INSTRUCTION = "run `python tests/pinned/pins.py`"
AUTO_ENCODER_METHODS = ["debiased_lr", "debiased_poem", "deeptreat"]


@pytest.mark.slow
@pytest.mark.parametrize(("group", "name"), [(group, name) for group in GROUPS for name in GROUPS[group][1]])
def test_pinned_scores_are_unchanged_at_same_revision(group, name):
    compute_pin, _, revision_name = GROUPS[group]
    assert name in read_pins(group), f"{name} is new: {UPDATE_INSTRUCTION}."
    old, new = read_pins(group)[name], compute_pin(name)
    assert old["revision"] == new["revision"], f"A revision was raised: {UPDATE_INSTRUCTION}."
    changed_keys = find_changed_keys(old["pinned"], new["pinned"])
    assert not changed_keys, f"Scores have moved. Raise {revision_name}, and {UPDATE_INSTRUCTION}."


def test_pinned_constants_are_unchanged():
    changes = diff_constants(read_pins("constants"), collect_constants())
    assert not changes, (
        "If this can move a score, raise the plugin's `revision`, or PROTOCOL. "
        "Then run `python tests/pinned/pins.py constants`."
    )


@pytest.mark.parametrize(
    "source", ["LIMIT = 3 * 3", "MAXIMUM = 2 * 3", "LIMIT = -2 * 3", "LIMIT = 2**3", "", "LIMIT = 2 * 3\nOTHER = 1"]
)
def test_changed_renamed_removed_or_added_constant_is_detected(source):
    path = Path("methods/example.py")
    path.parent.mkdir()
    path.write_text("LIMIT = 2*3  # a comment")
    original = collect_constants(Path())
    assert original == {"methods/example.py: LIMIT": "2 * 3"}
    path.write_text(source)
    assert diff_constants(original, collect_constants(Path()))


def add_rounding_noise(rows):
    """Perturb the non-integer covariates by about one unit in the last place of a float32."""
    noise = 1e-7 * np.random.default_rng(0).standard_normal(rows.x.shape)
    return replace(rows, x=rows.x * (1 + noise * (rows.x % 1 != 0)))


@pytest.mark.slow
@pytest.mark.parametrize("name", AUTO_ENCODER_METHODS)
def test_pin_tolerates_rounding_noise(name):
    perturbed = compute_method_pin(name, add_rounding_noise)
    assert not find_changed_keys(read_pins("methods")[name]["pinned"], perturbed["pinned"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "module", "constant"),
    [
        *((name, bias_removal, "LEARNING_RATE") for name in AUTO_ENCODER_METHODS),
        ("poem", propensity, "BASELINE_PENALTY"),
    ],
)
def test_pin_detects_a_ten_percent_change_of_a_constant(name, module, constant, monkeypatch):
    monkeypatch.setattr(module, constant, 1.1 * getattr(module, constant))
    assert find_changed_keys(read_pins("methods")[name]["pinned"], compute_method_pin(name)["pinned"])


def test_defaults_are_compared_exactly():
    assert find_changed_keys({"defaults": {"penalty": 1e-7}}, {"defaults": {"penalty": 2e-7}}) == ["defaults"]


@pytest.mark.parametrize("transform", [np.negative, np.flipud, np.fliplr])
def test_summary_detects_changed_signs_and_order(transform):
    policy = np.random.default_rng(0).dirichlet([1, 1, 1], size=40)
    assert find_changed_keys({"policy": summarize_array(policy)}, {"policy": summarize_array(transform(policy))})
