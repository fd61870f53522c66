"""Synthetic records whose site has every kind of page."""

from itertools import product

import numpy as np
import pytest

from ctbench.contracts import Settings
from ctbench.contracts.files import write_files
from ctbench.contracts.method import Limits
from ctbench.leaderboard.ranking import build_boards
from ctbench.leaderboard.site.documents import build_site
from ctbench.leaderboard.site.markdown import build_markdown_files
from support import make_record

UNSAFE_NAME = "=1+1 <img src=x onerror=alert(1)> </script> | [a](b) $x_1$"
EFFECT_METHODS = ["ensemble", "zeta", "bart", UNSAFE_NAME, "deeptreat", *(f"knn_{letter}" for letter in "abcde")]
POLICY_METHODS = ["ponet", "deeptreat", "logging"]
SETTING_FAMILIES = {
    "survival_rmse": ("cui", "xu"), "rmise": ("vcnet", "zhu"), "complier_rmse": ("athey_wager", "syrgkanis"),
}  # fmt: skip
TRAITS = {"covariates": 20, "arms": 2, "overlap": 0.7, "binary_outcome": 0, "zero_inflated_outcome": 0}


@pytest.fixture(scope="session")
def site_records():
    """Mean errors rise from 6 to 15 along EFFECT_METHODS, except on the development family `ihdp`, where they fall."""
    rng, records = np.random.default_rng(0), []
    for dataset in ("acic2016", "curth", "kunzel", "kennedy", "experiments", "nsw", "ihdp"):
        for index, method in enumerate(EFFECT_METHODS[::-1] if dataset == "ihdp" else EFFECT_METHODS):
            for draw in range(1, 7):
                fields = {
                    "seconds": 20.0 / (1 + index),
                    "traits": TRAITS | {"rows": 100 if dataset == "curth" else 1000},
                }
                if dataset == "curth":
                    fields["dataset_params"] = {"design": "i" if draw % 2 else "ii"}
                records.append(make_record(method, draw, rng.normal(6 + index, 0.2), dataset, **fields))
    records.append(make_record("broken", 1, 0, "ihdp", status="failed", error=UNSAFE_NAME))
    for kappa, dataset in ((0.25, "nsabp"), (1, "nsabp:kappa=1"), (2, "nsabp:kappa=2")):
        fields = {"ranked_by": "accuracy", "goal": "policy", "dataset_params": {"kappa": kappa}}
        for index, method in enumerate(POLICY_METHODS):
            for draw in range(1, 7):
                records.append(make_record(method, draw, rng.normal(0.8 - index / 10, 0.01), dataset, **fields))
    return records + make_setting_records()


def make_setting_records():
    """In each setting, `tuned` is best, the external `outside` is next, and `tuned` at its defaults is worst."""
    records = []
    for metric, datasets in SETTING_FAMILIES.items():
        for dataset, draw in product(datasets, range(1, 4)):
            fields = {"ranked_by": metric, "traits": {"rows": 1000}}
            tuning = {"settings": Settings(trials=12, tune_on="loss"), "seconds": 30.0}
            tuning["at_defaults"] = {"seconds": 2.0, "metrics": {metric: 3 + draw / 10}}
            records.append(make_record("tuned", draw, 1 + draw / 10, dataset, **fields, **tuning))
            fields |= {"provenance": {"external": "r-forest 2.6.1, r-base 4.5.3"}, "seconds": 0.0}
            records.append(make_record("outside", draw, 2 + draw / 10, dataset, **fields))
    return records


@pytest.fixture(scope="session")
def site_directory(site_records, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CTBENCH_REPOSITORY", raising=False)
        write_files(directory, build_site(build_boards(site_records), {}, {}, {"ensemble": Limits(max_arms=2)}))
    return directory


@pytest.fixture(scope="session")
def markdown_files(site_records):
    return build_markdown_files(build_boards(site_records))


@pytest.fixture
def unsafe_name():
    return UNSAFE_NAME
