"""The ATT and the overlap effect: beside DoubleML's on real tables, and their coverage on simulated ones.

Install the peer as `analysis.py` describes. Arguments select parts: `peer`, or names in `DESIGNS`.
A number sets the tables for each design.
"""

import sys
import warnings

from common import QUICK, select_size  # isort: skip

import numpy as np
import pandas as pd
from analysis import LIGHTGBM_PARAMETERS, load_tables
from scipy.special import softmax

from ctbench.analysis.scores import AIPWScores, IntervalEstimate
from ctbench.datasets.real.packaged import load_r_dataset
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

ESTIMANDS = ("att", "overlap")
PSID_COVARIATES = ["age", "educ", "black", "hisp", "marr", "nodeg", "re74", "re75"]
PEER_REPETITIONS = 3
DESIGNS = ("good_overlap", "poor_overlap", "clusters", "weights", "censoring", "three_arms")
ROW_COUNT, POPULATION_SIZE, CLUSTER_SIZE, HORIZON = 3000, 600_000, 20, 12.0


def cross_fit_table(table, options):
    """Return the encoded rows of `table`, and their scores."""
    study = prepare_study(table, options, skip_leakage_checks=True)
    rows = np.arange(len(study.y))
    sample = study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows)
    return sample, AIPWScores.from_sample(sample, study.parts, study.censoring.horizon if study.censoring else None)


def fit_doubleml(sample, estimand):
    """Return the estimate and standard error of the ATTE score or, for overlap, of the partially linear model."""
    from doubleml import DoubleMLData, DoubleMLIRM, DoubleMLPLR
    from lightgbm import LGBMClassifier, LGBMRegressor

    np.random.seed(0)  # noqa: NPY002  (it assigns folds with the global generator)
    model_class, score = (DoubleMLIRM, "ATTE") if estimand == "att" else (DoubleMLPLR, "partialling out")
    data = DoubleMLData.from_arrays(sample.x, sample.y, sample.t)
    learners = LGBMRegressor(**LIGHTGBM_PARAMETERS), LGBMClassifier(**LIGHTGBM_PARAMETERS)
    with warnings.catch_warnings(action="ignore"):
        model = model_class(data, *learners, n_folds=5, n_rep=PEER_REPETITIONS, score=score).fit()
    return model.coef.item(), model.se.item()


def compare_with_doubleml():
    print("| Table | Estimand | ctbench | DoubleML | Apart, in its standard errors |\n|---|---|--:|--:|--:|")
    tables = [entry for entry in load_tables() if entry[0] != "simulated"]
    if not QUICK:
        tables.append(("lalonde", load_r_dataset("DAAG/nsw74psid1"), "trt", "re78", PSID_COVARIATES))
    for name, table, *column_names in tables:
        sample, aipw = cross_fit_table(table, TableOptions(*column_names))
        for estimand in ESTIMANDS:
            effect = aipw.with_estimand(estimand).estimate_ate(1)
            if QUICK or not isinstance(effect, IntervalEstimate):
                print(name, estimand, effect)
                continue
            estimate, standard_error = fit_doubleml(sample, estimand)
            cells = f"{effect.estimate:.4g} ± {effect.standard_error:.3g} | {estimate:.4g} ± {standard_error:.3g}"
            print(
                f"| {name} | {estimand} | {cells} | {abs(effect.estimate - estimate) / standard_error:.2f} |",
                flush=True,
            )


def simulate_rows(design, row_count, rng):
    """Return a table, its options, and each row's propensity scores and potential outcomes (each n × k)."""
    (a, b), c = rng.normal(size=(2, row_count)), rng.integers(2, size=row_count)
    sites = np.arange(row_count) // CLUSTER_SIZE
    units = sites if design == "clusters" else np.arange(row_count)  # a unit shares its arm, and a and b
    a, b = a[units], b[units]
    site_effects = rng.normal(size=sites.max() + 1)[sites] * (design == "clusters")
    logits = [0 * a, 2.5 * a - 3 + 0.5 * b if design == "poor_overlap" else a - 0.5 + 0.4 * np.abs(b)]
    baseline = a + np.sin(2 * b) + rng.normal(size=row_count)
    outcomes = [baseline, baseline + 1 + a + c + site_effects]
    if design == "three_arms":
        logits.append(b - 0.5)
        outcomes.append(baseline - b)
    propensities, outcomes = softmax(np.column_stack(logits), axis=1), np.column_stack(outcomes)
    arm = (rng.random((row_count, 1))[units] > propensities.cumsum(axis=1)[:, :-1]).sum(axis=1)
    table, options = pd.DataFrame({"a": a, "b": b, "c": c, "arm": arm, "y": outcomes[np.arange(row_count), arm]}), {}
    if design == "clusters":
        table, options = table.assign(site=sites), {"cluster": "site"}
    if design == "weights":
        probabilities = np.where(c, 1, 0.3)
        table, options = table.assign(w=1 / probabilities)[rng.random(row_count) < probabilities], {"weights": "w"}
    if design == "censoring":
        times, censoring_times = 5 * np.exp(table.y / 3), rng.exponential(25 * np.exp(b / 3))
        table = table.assign(y=np.minimum(times, censoring_times), event=(times <= censoring_times).astype(int))
        outcomes, options = np.minimum(5 * np.exp(outcomes / 3), HORIZON), {"event": "event", "horizon": HORIZON}
    return table, TableOptions("arm", "y", ["a", "b", "c"], **options), propensities, outcomes


def measure_coverage(designs, table_count):
    print("| Design | Estimand | Cover | Withheld | Bias / SD | Mean SE / SD |\n|---|---|--:|--:|--:|--:|")
    for design in designs:
        index = DESIGNS.index(design)
        *_, propensities, outcomes = simulate_rows(design, POPULATION_SIZE, np.random.default_rng(index))
        tilts = {"att": 1 - propensities[:, 0], "overlap": 1 / (1 / propensities).sum(axis=1)}
        results = {estimand: [] for estimand in ESTIMANDS}
        for seed in range(table_count):
            table, options, *_ = simulate_rows(design, ROW_COUNT, np.random.default_rng([index, seed + 1]))
            _, aipw = cross_fit_table(table, options)
            for estimand in ESTIMANDS:
                results[estimand].append(aipw.with_estimand(estimand).estimate_ate(1))
        for estimand, all_effects in results.items():
            truth = np.average(outcomes[:, 1] - outcomes[:, 0], weights=tilts[estimand])
            effects = [effect for effect in all_effects if isinstance(effect, IntervalEstimate)]
            errors = np.array([effect.estimate - truth for effect in effects])
            cover_count = sum(effect.low <= truth <= effect.high for effect in effects)
            ratios = np.array([errors.mean(), np.mean([effect.standard_error for effect in effects])]) / errors.std(
                ddof=1
            )
            counts = f"{cover_count} of {len(effects)} | {table_count - len(effects)}"
            print(f"| {design} | {estimand} | {counts} | {ratios[0]:.2f} | {ratios[1]:.2f} |", flush=True)


if __name__ == "__main__":
    parts = [argument for argument in sys.argv[1:] if argument != "--quick" and not argument.isdigit()]
    table_count = next((int(argument) for argument in sys.argv[1:] if argument.isdigit()), select_size(100, 2))
    parts = parts or ["peer", *select_size(DESIGNS, ["clusters"])]
    if "peer" in parts:
        compare_with_doubleml()
    if selected_designs := [part for part in parts if part != "peer"]:
        measure_coverage(selected_designs, table_count)
