"""`ensemble` on draws of the development families that it was not developed on, and on simulated trials.

python perf/ensemble.py [accuracy] [intervals] [averages] [size]

`accuracy` needs the last release: see releases.py.
"""

import sys
from functools import cache

from common import measure_cpu_time, time_python, select_size  # isort: skip

import numpy as np
import pandas as pd
from releases import fit_and_predict

import ctbench
from ctbench.contracts import Intervals, Model, Sample
from ctbench.problems.discrete_arms.metrics import compute_interval_metrics, compute_root_pehe
from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer
from ctbench.registry import METHOD, resolve_specs
from ctbench.tuning.search import derive_draw_seed

ENSEMBLE = select_size("ensemble", "ensemble:folds=2:without=terms+trees+gp")
BASELINES = select_size(["bart", "bcf", "gp", "causal_forest", "dp_mixture", "hurdle", "average"], ["average"])
FULL_ACCURACY_DRAWS = {
    "random_networks": {"random_networks": range(1001, 1033)},
    "costs": {"costs": range(201, 203), "costs:design=seer": range(201, 203), "costs:design=parametric": [201]},
    "digits": {"digits": range(201, 203)},
    "grf": {"grf": range(201, 215)},
    "hahn": {"hahn": range(201, 209)},
    "ihdp": {"ihdp:test=0.1": range(201, 209), "ihdp:surface=additive": range(201, 205)},
    "nie_wager": {"nie_wager": range(201, 213)},
    "nsabp": {"nsabp": range(201, 203)},
    "powers": {"powers": range(201, 216)},
    "synthetic": {f"synthetic:effect={effect}": range(201, 204) for effect in ("none", "linear", "nonlinear")},
}
ACCURACY_DRAWS = select_size(FULL_ACCURACY_DRAWS, {"hahn": {"hahn": [201]}})
INTERVAL_TASKS = [
    "ihdp:test=0.1", "ihdp:surface=additive", "synthetic:effect=linear", "synthetic:effect=nonlinear", "costs",
    "costs:design=seer", "nsabp", "digits", "nie_wager:design=A", "nie_wager:design=D", "grf:design=aw3",
    "grf:design=ai2", "powers:design=5", "powers:design=14", "hahn:design=linear_constant",
    "hahn:design=nonlinear_varying",
]  # fmt: skip
FAMILIES_WITHOUT_MIXTURE = ["powers", "nsabp", "digits"]  # `dp_mixture` is not run on these wide or many-armed tables
LARGE_FIT_SCRIPT = """
import time, ctbench
from ctbench.contracts import Model
from ctbench.registry import METHOD, resolve_specs
from ctbench.problems.discrete_arms.metrics import compute_root_pehe
draw = ctbench.load("synthetic:n={rows}:d=50", 201)
rows, start = draw.train.join(draw.validation), time.process_time()
model = Model.fit(resolve_specs("{method}", METHOD)[0].build(), rows)
seconds, error = time.process_time() - start, compute_root_pehe(model.predict(draw.test.x).effects, draw.truth.test)
print(f"{{len(rows):,}} rows by 50 covariates: {{seconds:.0f}} CPU seconds, root PEHE {{error:.3f}}", end="")
"""


def fit_method(method, rows, seed):
    return Model.fit(resolve_specs(method, METHOD)[0].build(), rows, None, seed)


@cache
def score_method(method, task, number):
    draw = ctbench.load(task, number)
    seconds, model = measure_cpu_time(
        lambda: fit_method(method, draw.train.join(draw.validation), derive_draw_seed(0, number))
    )
    prediction = model.predict(draw.test.x, intervals=True)
    metrics = DiscreteArmsScorer(draw).compute_true_metrics(prediction) | compute_interval_metrics(
        prediction.intervals, draw.truth.test
    )
    return metrics | {"cpu_seconds": seconds}


def get_family(task):
    return task.split(":")[0]


def print_table(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def score_draws(draws, *, release):
    """Return each draw's root PEHE, CPU seconds and coverage."""
    problems, records = [(draw.train.join(draw.validation), draw.test.x) for draw in draws], []
    results = fit_and_predict(ENSEMBLE, problems, release=release)
    for draw, (seconds, effects, intervals) in zip(draws, results, strict=True):
        metrics = compute_interval_metrics(Intervals(**intervals), draw.truth.test)
        records.append({"pehe": compute_root_pehe(effects, draw.truth.test), "cpu_seconds": seconds} | metrics)
    return pd.DataFrame(records)[["pehe", "cpu_seconds", "coverage", "ate_covered"]]


def compare_with_release():
    """Print errors over the release's: a task's ratio of mean root PEHEs, and a family's mean of those ratios."""
    summaries = {}
    for family, datasets in ACCURACY_DRAWS.items():
        draws = {(spec, number): ctbench.load(spec, number) for spec, numbers in datasets.items() for number in numbers}
        tasks = [f"{spec} {draw.design}" for (spec, _), draw in draws.items()]
        current, released = (
            score_draws(draws.values(), release=release).groupby(tasks).mean() for release in (False, True)
        )
        table = current.assign(
            pehe_ratio=current.pehe / released.pehe, time_ratio=current.cpu_seconds / released.cpu_seconds
        )
        table = table.assign(coverage_before=released.coverage, ate_covered_before=released.ate_covered)
        print_table(family, table)
        summaries[family] = table.drop(columns="pehe").mean()
    families = pd.DataFrame(summaries).T
    families.loc["mean"] = families.mean()
    print_table("By family, beside the release", families)
    print("Targets: no more error, at most 1.5 times the time, coverage of 90% on average and 80% in every family,")
    print("and 85% for the average effect on random_networks.")


def compare_intervals():
    tasks, methods = select_size(INTERVAL_TASKS, ["nie_wager:design=A"]), [ENSEMBLE, *BASELINES]
    pairs = [(method, task) for method in methods for task in tasks]
    pairs = [
        (method, task)
        for method, task in pairs
        if method != "dp_mixture" or get_family(task) not in FAMILIES_WITHOUT_MIXTURE
    ]
    results = pd.DataFrame({(method, task): score_method(method, task, 201) for method, task in pairs}).T
    interval_scores = results.interval_score.unstack(0)
    ratios = interval_scores.div(interval_scores[ENSEMBLE], axis=0)
    print_table("Interval score over the ensemble's, all untuned", ratios)
    summary = {"geometric mean": np.exp(np.log(ratios).mean()), "coverage": results.coverage.unstack(0).mean()}
    print_table("Over those tasks", pd.DataFrame(summary))


def simulate_trial(kind, rng):
    """Return a randomised trial whose effect is 2.5 standard errors of the difference in means, and that effect."""
    n = select_size({"normal": 500, "0/1": 800, "rare and skewed": 4000}[kind], 400)
    x, t = rng.standard_normal((n, 6)), rng.integers(0, 2, n)
    risk = 1 + 0.6 * np.tanh(x[:, 0] + x[:, 1] * x[:, 2])  # its mean is 1
    if kind == "normal":
        effect = 2.5 * 2 * np.sqrt((1 + risk.var()) / n)
        return Sample(x, t, risk + effect * t + rng.standard_normal(n), 2), effect
    if kind == "0/1":
        effect = 2.5 * 2 * np.sqrt(0.2 * 0.8 / n)
        return Sample(x, t, rng.random(n) < risk * (0.2 + effect * (t - 0.5)), 2), effect
    effect = 2.5 * 2 * np.sqrt(0.02 * np.e / n)  # 2% of the rows have a log-normal amount with mean 1
    amounts = (rng.random(n) < risk * (0.02 + effect * (t - 0.5))) * rng.lognormal(-0.5, 1, n)
    return Sample(x, t, amounts, 2), effect


def measure_ate_bias():
    """Print the ATE's bias in trials, as its mean distance from the unbiased difference in means."""
    summary = {}
    for kind in ("normal", "0/1", "rare and skewed"):
        results = []
        for number in range(201, 201 + select_size(30, 1)):
            rows, effect = simulate_trial(kind, np.random.default_rng(number))
            prediction = fit_method(ENSEMBLE, rows, number).predict(rows.x, intervals=True)
            difference = rows.y[rows.t == 1].mean() - rows.y[rows.t == 0].mean()
            covered = prediction.intervals.average_low[0] <= effect <= prediction.intervals.average_high[0]
            results.append((prediction.effects.mean() / effect, difference / effect, covered))
        estimates, differences, covered = np.transpose(results)
        summary[kind] = {
            "mean effect": estimates.mean(),
            "difference in means": differences.mean(),
            "bias": np.mean(estimates - differences),
            "its standard error": np.std(estimates - differences) / np.sqrt(len(estimates)),
            "covered": covered.mean(),
        }
    print_table("Trials with an effect of 2.5 standard errors, in units of that effect", pd.DataFrame(summary).T)
    print("Target: within 10% of the truth.")


def time_large_fit():
    _, megabytes, output = time_python(["-c", LARGE_FIT_SCRIPT.format(rows=select_size(143_000, 300), method=ENSEMBLE)])
    print(f"\n{output}, {megabytes:.0f} MB. Targets: two minutes and 2 GB.")


PARTS = {
    "accuracy": compare_with_release,
    "intervals": compare_intervals,
    "averages": measure_ate_bias,
    "size": time_large_fit,
}
for part in [name for name in PARTS if name in sys.argv] or PARTS:
    PARTS[part]()
