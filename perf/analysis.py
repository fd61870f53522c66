"""`ctbench analyze` on several sizes of table, and its ATE beside DoubleML's with LightGBM.

First install the peer apart from the project:
pip install --no-deps --target .scratch/peers doubleml==0.11.4 plotly seaborn
Arguments select parts: `peer`, numbers of rows, or `ROWSxCOLUMNS`.
"""

import sys
import tempfile
import warnings

from common import QUICK, time_command, measure_cpu_time, select_size  # isort: skip

import numpy as np
import pandas as pd
from scipy.special import expit

from ctbench.analysis.scores import AIPWScores
from ctbench.datasets.real.packaged import find_packaged_file, load_r_dataset
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

NHEFS_COVARIATES = ["sex", "race", "age", "education", "smokeintensity", "smokeyrs", "exercise", "active", "wt71"]
# LightGBM is regularised, because at its defaults the propensity scores are extreme on small tables.
LIGHTGBM_PARAMETERS = {"n_estimators": 200, "learning_rate": 0.05, "max_depth": 3, "n_jobs": 1, "verbose": -1}


def simulate_table(row_count, column_count):
    rng = np.random.default_rng(row_count)
    x = pd.DataFrame(rng.normal(size=(row_count, column_count)).round(3)).add_prefix("x")
    arm = (rng.random(row_count) < expit(0.6 * x.x0 - 0.4 * x.x1)).astype(int)
    y = x.x0 + np.sin(x.x1) + (x.x2 > 0) + arm * (0.5 + (x.x3 > 0.5)) + rng.normal(size=row_count)
    return x.assign(x4=rng.choice(list("abcde"), row_count), arm=arm, y=y.round(3))


def load_tables():
    """Yield each table's name, the table, and its treatment, outcome and covariates."""
    yield "nhefs", find_packaged_file("causallib", "datasets/data/nhefs/NHEFS.csv"), "qsmk", "wt82_71", NHEFS_COVARIATES
    if QUICK:
        return
    yield (
        "401(k)",
        load_r_dataset("wooldridge/k401ksubs"),
        "e401k",
        "nettfa",
        ["inc", "marr", "male", "age", "fsize", "pira"],
    )
    parent_covariates = ["mage", "meduc", "fage", "feduc", "mwhte", "mblck", "drink"]
    yield "births", load_r_dataset("wooldridge/bwght2"), "male", "bwght", parent_covariates
    yield (
        "wages",
        load_r_dataset("AER/CPS1988"),
        "smsa",
        "wage",
        ["education", "experience", "ethnicity", "region", "parttime"],
    )
    yield "simulated", simulate_table(64_000, 30), "arm", "y", ["all"]


def estimate_ate(study, sample):
    return AIPWScores.from_sample(sample, study.parts, None, lambda: None).estimate_ate(1)


def fit_doubleml(sample):
    from doubleml import DoubleMLData, DoubleMLIRM
    from lightgbm import LGBMClassifier, LGBMRegressor

    np.random.seed(0)  # noqa: NPY002  (it assigns folds with the global generator)
    data = DoubleMLData.from_arrays(sample.x, sample.y, sample.t)
    with warnings.catch_warnings(action="ignore"):
        return DoubleMLIRM(
            data, LGBMRegressor(**LIGHTGBM_PARAMETERS), LGBMClassifier(**LIGHTGBM_PARAMETERS), n_folds=5
        ).fit()


def compare_with_doubleml():
    print("| Table | Rows | ctbench | DoubleML | Apart, in its standard errors | Speed |\n|---|--:|--:|--:|--:|--:|")
    for index, (name, table, *column_names) in enumerate(load_tables()):
        study = prepare_study(table, TableOptions(*column_names), skip_leakage_checks=True)
        rows = np.arange(len(study.y))
        sample = study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows)
        if index == 0:  # for the imports
            estimate_ate(study, sample), QUICK or fit_doubleml(sample)
        seconds, ate = measure_cpu_time(lambda: estimate_ate(study, sample))  # noqa: B023
        if QUICK:
            print(ate)
            return
        peer_seconds, peer = measure_cpu_time(lambda: fit_doubleml(sample))  # noqa: B023
        peer_estimate, peer_standard_error = peer.coef.item(), peer.se.item()
        cells = f"{ate.estimate:.4g} ± {ate.margin / 1.96:.2g} | {peer_estimate:.4g} ± {peer_standard_error:.2g}"
        distance, speedup = abs(ate.estimate - peer_estimate) / peer_standard_error, peer_seconds / seconds
        print(f"| {name} | {len(rows):,} | {cells} | {distance:.2f} | {speedup:.1f}× |", flush=True)


def time_analysis(row_count, column_count=30):
    with tempfile.TemporaryDirectory() as directory:
        simulate_table(row_count, column_count).to_csv(f"{directory}/t.csv", index=False)
        options = "--treatment arm --outcome y --covariates all --by x4 --budget 0.3 --report r.html"
        seconds, megabytes, _ = time_command(f"analyze --data t.csv {options}{select_size('', ' -m ridge')}", directory)
    print(f"{row_count:,} rows of {column_count:,} covariates: {seconds:.1f} s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    selected_parts = [argument for argument in sys.argv[1:] if argument != "--quick"] or select_size(
        ["peer", 2000, 64_000, 10**6, "5000x1990"], ["peer", 300]
    )
    for part in selected_parts:
        if part == "peer":
            compare_with_doubleml()
        else:
            time_analysis(*map(int, str(part).split("x")))
