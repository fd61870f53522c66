"""The continuous-dose board: what tuning gains, held-out values, published figures, and the cost of its suite.

Name `tuning`, `held-out`, `published` or `cost` to measure only those.
"""

import sys
from dataclasses import replace
from pathlib import Path

from common import select_size  # isort: skip

import numpy as np
import pandas as pd
from dose_simulations import DoseSimulations
from releases import run_suite

from ctbench.contracts import DoseSample, Model
from ctbench.estimation.intervals import MeanEstimate, linearize_cluster_totals
from ctbench.estimation.overlap import MAX_VIOLATION_SHARE
from ctbench.methods.dose_boosting import DoseBoosting
from ctbench.problems.dose.scorer import DoseScorer
from ctbench.registry import DATASET, METHOD, find_plugin, list_plugins

SIMULATIONS = Path(__file__).with_name("dose_simulations.py").resolve()
FAMILIES = ("vcnet", "colangelo_lee", "chen_zeng_kosorok", "zhu")
FIRST_DRAW = 101  # no earlier draw of the simulations is measured, since those chose the defaults


def list_dose_methods():
    """Return the classes of the built-in methods for a dose, by name."""
    classes = {name: find_plugin(name, METHOD).load() for name in select_size(list_plugins(METHOD), ["dose_boosting"])}
    return {name: method for name, method in classes.items() if method.sample_type is DoseSample}


def tabulate_metric(records, metric):
    """Return each record's `metric`, tuned and at the defaults."""
    rows = [
        (record["dataset"], record["method"], record["metrics"][metric], untuned.get(metric))
        for record in records
        for untuned in [record.get("at_defaults", {}).get("metrics") or record["metrics"]]
    ]
    return pd.DataFrame(rows, columns=["dataset", "method", "tuned", "untuned"])


def measure_tuning():
    """Print each method's mean tuned error over its mean untuned one, with the standard error of that ratio."""
    methods = [name for name, method in list_dose_methods().items() if method.search_space]
    draws = f"{FIRST_DRAW}-{FIRST_DRAW + select_size(17, 1)}"
    for goal, metrics in {"effects": ["rmise", "curve_error"], "policy": ["dose_regret"]}.items():
        records = run_suite([{"methods": methods, "datasets": [f"{SIMULATIONS}:goal={goal}"], "draws": draws}])[1]
        for metric in metrics:
            for method, errors in tabulate_metric(records, metric).groupby("method"):
                ratio = errors.tuned.mean() / errors.untuned.mean()
                standard_error = (errors.tuned - ratio * errors.untuned).sem() / errors.untuned.mean()
                print(f"{metric} of {method}, tuned over untuned: {ratio:.2f} ± {standard_error:.2f}")


def measure_held_out_values():
    """Print how the doubly robust value of `dose_boosting`'s doses, estimated with no truth, compares with theirs."""
    standardized_errors, is_covered = [], []
    for number in range(FIRST_DRAW, FIRST_DRAW + select_size(120, 2)):
        draw = DoseSimulations().draw(number)
        model = Model.fit(DoseBoosting(), draw.train)
        scores = DoseScorer(replace(draw, truth=None)).score(model)
        if scores.diagnostics.get("unsupported_gain_over_practice", 0) > MAX_VIOLATION_SHARE:
            continue
        scorer, influence = DoseScorer(draw), scores.diagnostics["jump_gain_over_practice"] / len(draw.test)
        true_gain = scorer.score(model).metrics["value"] - scorer.score_logging_policy().metrics["value"]
        gains = linearize_cluster_totals(
            np.multiply(scores.rows["gain_over_practice"], scores.rows["size"]), np.array(scores.rows["size"])
        )
        estimate = MeanEstimate.from_scores(gains, influence)
        standardized_errors.append((estimate.value - true_gain) / estimate.standard_error)
        is_covered.append(abs(estimate.value - true_gain) <= estimate.compute_margin())
    print(
        f"The gain over the doses received is not withheld in {len(is_covered)} draws. Its interval covers in "
        f"{np.mean(is_covered):.0%}, and its mean error is {np.mean(standardized_errors):.2f} standard errors."
    )


def measure_published_figures():
    """Print the figures that docs/reproduction.md sets beside Zhu's and VCNet's."""
    zhu = [f"zhu:design={design}" for design in ("plain", "steep", "confounded", "steep_confounded")]
    vcnet = ["vcnet:design=simulated", "vcnet:design=ihdp"]
    cases = (  # the datasets, methods, trials and metric, and the metric's power
        (zhu, ["dose_q_learning", "dose_ridge", "dose_dml"], 0, "dose_regret", 1),
        (vcnet, ["vcnet", "drnet", "dose_bart"], 0, "curve_error", 2),
        (vcnet[:1], ["vcnet"], 12, "curve_error", 2),
    )
    for datasets, methods, trials, metric, power in select_size(cases, cases[:1]):
        run = {"methods": methods, "datasets": datasets, "draws": select_size(20, 2), "trials": trials}
        errors = tabulate_metric(run_suite([run])[1], metric).set_index(["dataset", "method"]).tuned ** power
        print(f"{metric} to the power {power}, with {trials} trials")
        print(errors.groupby(["dataset", "method"]).agg(["mean", "sem"]).to_string(float_format="{:.4f}".format))


def measure_cost():
    """Print the CPU time of the families' default draws, extrapolated from one draw of each design."""
    total_seconds = 0
    for name in select_size(FAMILIES, ["vcnet"]):
        dataset = find_plugin(name, DATASET).load()()
        draw_count = max(dataset.designs_in_turn(), 2)
        seconds, records = run_suite([{"methods": list(list_dose_methods()), "datasets": [name], "draws": draw_count}])
        total_seconds += seconds * dataset.default_draws / draw_count
        failure_count = sum(record["status"] != "ok" for record in records)
        print(f"{name}: {seconds / draw_count:.1f} s a draw, start-up included; {failure_count} failed records")
    print(f"All default draws: {total_seconds / 3600:.2f} core-hours")


PARTS = {
    "tuning": measure_tuning,
    "held-out": measure_held_out_values,
    "published": measure_published_figures,
    "cost": measure_cost,
}
for measure in [function for name, function in PARTS.items() if name in sys.argv] or PARTS.values():
    measure()
