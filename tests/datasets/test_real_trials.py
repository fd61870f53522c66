"""The real trials, against their published sizes and means."""

import numpy as np
import pytest
from scipy.stats import skew

from ctbench.registry import DATASET, resolve_specs


def load_study(name):
    return resolve_specs(name, DATASET)[0].build().load_study()


@pytest.mark.parametrize(
    ("name", "arm_sizes", "arm_means", "tolerance"),
    [
        ("colon", None, [0.518, 0.532, 0.628], 0.0006),
        ("star", [2005, 1738, 2043], [483.3, 491.4, 482.9], 0.06),
        ("nsw", [260, 185], [4555, 4555 + 1794], 1),
    ],
)
def test_trials_match_their_reference_values(name, arm_sizes, arm_means, tolerance):
    study = load_study(name)
    assert np.bincount(study.t).tolist() == arm_sizes if arm_sizes else len(study.t) == 315 + 310 + 304 - 14
    assert np.bincount(study.t, study.y) / np.bincount(study.t) == pytest.approx(arm_means, abs=tolerance)


def test_randhie_matches_its_reference_values_and_has_no_plan_columns():
    study = load_study("randhie")
    assert (len(study.t), study.t.sum(), round((study.y == 0).mean(), 2), round(skew(study.y))) == (
        5638,
        1872,
        0.21,
        22,
    )
    assert "site" in study.covariates
    assert not {"coins", "logc", "idp", "fmde", "mdeoff", "pioff", "lpi", "mdvis", "plan"} & set(study.covariates)
