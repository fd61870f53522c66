from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctbench


def save_visits(unit_name, level_unit_count, **options):
    """Return the model file of 30 units with six rows each, of which the first few have the occupation "zzyzx"."""
    rng, units = np.random.default_rng(0), np.arange(180) // 6
    table = pd.DataFrame({
        unit_name: [f"qq{unit}" for unit in units],
        "occupation": np.where(units < level_unit_count, "zzyzx", np.where(units % 2, "nurse", "clerk")),
        "age": rng.normal(50, 10, 180),
        "arm": np.arange(180) % 2,
        "y": rng.normal(size=180),
    })  # fmt: skip
    covariates = ["occupation", "age"]
    ctbench.fit("ridge", data=table, treatment="arm", outcome="y", covariates=covariates, trials=0, **options).save("m")
    return Path("m").read_bytes()


@pytest.mark.parametrize(
    ("unit_name", "options", "largest_hidden_count"),
    [
        ("patient_id", {}, 4),
        ("patient_id", {"cluster": "none"}, 4),
        ("patient", {"cluster": "patient"}, 4),
        ("who", {"cluster": "who"}, 1),
    ],
)
def test_level_is_named_only_if_enough_people_have_it(unit_name, options, largest_hidden_count):
    content = save_visits(unit_name, largest_hidden_count, **options)
    assert b"zzyzx" not in content
    assert b"qq1" not in content
    assert b"nurse" in content
    assert b"zzyzx" in save_visits(unit_name, largest_hidden_count + 1, **options)


def test_cluster_that_is_a_site_keeps_its_levels_and_its_scores():
    content = save_visits("school", 1, cluster="school")
    assert b"zzyzx" in content
    assert b"qq1" in content
