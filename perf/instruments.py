"""The compliers' effect beside DoubleML's, its coverage, the cost of `analyze`, and the methods' tuning and errors.

python perf/instruments.py [peer] [coverage] [cost] [tuning] [econml] [forest] [DESIGN ...]

`peer` needs DoubleML (see analysis.py). A design's name selects it for `coverage`.
"""

import sys
import tempfile
import warnings

from common import QUICK, measure_cpu_time, select_size  # isort: skip

import numpy as np
import pandas as pd
from analysis import LIGHTGBM_PARAMETERS
from common import time_python
from instrument_designs import EFFECTS, Design

import ctbench
from ctbench.analysis.instrument.scores import cross_fit_scores
from ctbench.contracts import Model, Settings
from ctbench.datasets.real.packaged import load_r_dataset
from ctbench.methods.complier_average import ComplierAverage
from ctbench.problems import find_problem
from ctbench.registry import METHOD, resolve_specs
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from ctbench.tuning.fitting import Fitter
from ctbench.tuning.search import TuningTask, tune_and_fit

COVERAGE_DESIGNS = {
    "confounded": Design(),
    "weak": Design(strength=0.25),
    "clusters-weights": Design(cluster_size=10, is_randomized=True),
    "almost-irrelevant": Design(strength=0.05, is_randomized=True),
    "binary-one-sided": Design(is_binary=True, is_one_sided=True, is_randomized=True),
    "missing": Design(missing_share=0.2, is_randomized=True),
}
FIRST_SEED = 1000  # the seeds below it were used in development
TABLE_COUNT, TABLE_ROWS = select_size(200, 1), select_size(600, 200)
TUNED_METHODS = ("complier_learner", "two_stage_least_squares", "driv", "dmliv", "instrumental_forest")
PUBLISHED_FOREST_ERRORS = {
    "design=additive2": 0.24,
    "design=additive2_main": 0.26,
    "design=joint4_main:n=1000:d=20": 1.05,
}
# Reports the CPU seconds of the whole process, since wall-clock time depends on the machine's load.
ANALYZE_SCRIPT = """
import time, ctbench
ctbench.analyze("table.csv", treatment="t", outcome="y", instrument="z", exclude=["site", "weight"], by="x0",
    report="report.html", progress=False)
print(time.process_time())
"""


def prepare_sample(table, keywords, seed=0):
    study = prepare_study(table, TableOptions(**keywords), skip_leakage_checks=True, seed=seed)
    rows = np.arange(len(study.y))
    return study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows), study.parts


def estimate_with_analyze(sample, folds):
    """Return the compliers' effect as `analyze` estimates it."""
    return cross_fit_scores(sample, folds)[0].estimate_effects().complier


def estimate_with_average(sample):
    return Model.fit(ComplierAverage(), sample).method.effect


def fit_doubleml(sample):
    from doubleml import DoubleMLData, DoubleMLIIVM
    from lightgbm import LGBMClassifier, LGBMRegressor

    np.random.seed(0)  # noqa: NPY002  (it assigns folds with the global generator)
    data = DoubleMLData.from_arrays(sample.x, sample.y, sample.t, sample.instrument)
    learners = [model(**LIGHTGBM_PARAMETERS) for model in (LGBMRegressor, LGBMClassifier, LGBMClassifier)]
    subgroups = {"always_takers": bool(sample.t[sample.instrument == 0].any()), "never_takers": True}
    with warnings.catch_warnings(action="ignore"):
        return DoubleMLIIVM(data, *learners, n_folds=5, subgroups=subgroups).fit()


def fit_all(sample, folds):
    """Return each estimator's CPU seconds and estimate."""
    estimators = {
        "analyze": lambda: estimate_with_analyze(sample, folds).estimate,
        "complier_average": lambda: estimate_with_average(sample),
        "DoubleML": lambda: fit_doubleml(sample).coef.item(),
    }
    rows = [(name, *measure_cpu_time(estimator)) for name, estimator in estimators.items()]
    return pd.DataFrame(rows, columns=["estimator", "seconds", "estimate"])


def compare_with_doubleml():
    if QUICK:
        return
    keywords = {"treatment": "p401k", "outcome": "nettfa", "instrument": "e401k"}
    keywords["covariates"] = ["inc", "marr", "male", "age", "fsize", "pira"]
    fit_all(*prepare_sample(*Design().draw_table(300, np.random.default_rng(0))))  # for the imports
    table = load_r_dataset("wooldridge/k401ksubs")
    samples = [prepare_sample(table, keywords, seed) for seed in range(3)]
    results = pd.concat([fit_all(*sample).assign(seed=seed) for seed, sample in enumerate(samples)])
    print(f"401(k), where DoubleML's standard error is {fit_doubleml(samples[0][0]).se.item():.2f}")
    estimates = results.pivot(index="estimator", columns="seed", values="estimate")
    print(estimates.assign(mean=estimates.mean(axis=1), seconds=results.groupby("estimator").seconds.mean()).round(2))

    for name, design in {"randomised": Design(is_randomized=True), "confounded": Design()}.items():
        rngs = map(np.random.default_rng, range(FIRST_SEED, FIRST_SEED + 20))
        results = pd.concat([fit_all(*prepare_sample(*design.draw_table(1000, rng))) for rng in rngs])
        results["squared_error"] = (results.pop("estimate") - design.compute_complier_effect()) ** 2
        means = results.groupby("estimator").mean()
        summary = pd.DataFrame({"RMSE": means.squared_error**0.5, "speed": means.seconds["DoubleML"] / means.seconds})
        print(f"\n{name}\n{summary.round(3)}", flush=True)


def compute_rmse(estimates, truth):
    return float(np.sqrt(np.mean((estimates - truth) ** 2)))


def report_coverage():
    print("| Design | First stage | Covers | Unbounded | Excludes 0 |\n|---|--:|--:|--:|--:|")
    for name in [name for name in COVERAGE_DESIGNS if name in sys.argv] or COVERAGE_DESIGNS:
        design, rows = COVERAGE_DESIGNS[name], []
        truth, first_seed = design.compute_complier_effect(), FIRST_SEED * (1 + list(COVERAGE_DESIGNS).index(name))
        for seed in range(first_seed, first_seed + TABLE_COUNT):
            sample, folds = prepare_sample(*design.draw_table(TABLE_ROWS, np.random.default_rng(seed)))
            effects = cross_fit_scores(sample, folds)[0].estimate_effects()
            effect = effects.complier
            rows.append(
                (
                    abs(effects.first_stage.estimate),
                    effect.contains(truth),
                    not effect.is_bounded,
                    not effect.contains(0),
                )
            )
        print(f"| {name} | " + " | ".join(f"{share:.1%}" for share in np.mean(rows, axis=0)) + " |", flush=True)


def report_cost():
    for row_count in select_size((2000, 100_000), (200,)):
        with tempfile.TemporaryDirectory() as directory:
            table, _ = Design().draw_table(row_count, np.random.default_rng(0), 20)
            table.to_csv(f"{directory}/table.csv", index=False)
            _, megabytes, output = time_python(["-c", ANALYZE_SCRIPT], directory)
        print(f"{row_count:,} rows of 20 covariates: {float(output):.1f} CPU seconds, {megabytes:.0f} MB", flush=True)


def draw_benchmarks(draws_per_design):
    """Yield draws with each form of effect: small with a randomised instrument, and larger with a confounded one."""
    for index, effect in enumerate(select_size(EFFECTS, ["step"])):
        for replication in range(draws_per_design):
            rng = np.random.default_rng([FIRST_SEED, index, replication])
            yield Design(effect, is_randomized=True).draw_benchmark(select_size(700, 200), rng)
            if not QUICK:
                yield Design(effect, strength=1.5, is_one_sided=True).draw_benchmark(2000, rng)


def report_tuning():
    rows, settings = [], Settings(0, select_size(12, 2), "complier-loss")
    for seed, draw in enumerate(draw_benchmarks(1)):
        scorer = find_problem(type(draw.train)).build_scorer(draw, "complier_rmse")
        task = TuningTask(draw.train, draw.validation, lambda s=scorer: s.validation_nuisance, seed, keep_defaults=True)
        for name in select_size(TUNED_METHODS, TUNED_METHODS[:2]):
            (spec,) = resolve_specs(name, METHOD)
            (result,) = tune_and_fit(Fitter(spec.plugin.load(), spec.build), spec.get_search_space(), [task], settings)
            models = result.default_attempt.model, result.model
            rows.append((name, *(scorer.score(model).metrics["complier_rmse"] for model in models)))
    results = pd.DataFrame(rows, columns=["method", "defaults", "tuned"]).eval("change = tuned - defaults")
    by_method = results.groupby("method", sort=False)
    print(by_method.mean().assign(standard_error=by_method.change.sem()).round(3), flush=True)


def compare_with_econml():
    from econml.iv.dml import DMLIV
    from econml.iv.dr import DRIV

    if QUICK:
        return
    methods = {name: resolve_specs(name, METHOD)[0].plugin.load() for name in ("driv", "dmliv")}
    methods |= {"EconML's DRIV()": ctbench.from_econml(DRIV(fit_cate_intercept=True))}
    methods |= {"EconML's DMLIV()": ctbench.from_econml(DMLIV())}
    errors = {name: [] for name in methods}
    for draw in list(draw_benchmarks(1))[::2]:
        for name, method in methods.items():
            with warnings.catch_warnings(action="ignore"):
                errors[name].append(compute_test_error(method(), draw) ** 0.5)
    print(pd.DataFrame(errors).mean().round(3), flush=True)


def compute_test_error(method, draw):
    """Return the mean squared error of `method`, fitted untuned on the training and validation rows of `draw`."""
    effects = Model.fit(method, draw.train.join(draw.validation)).predict(draw.test.x).effects
    return compute_rmse(effects, np.diff(draw.truth.test)) ** 2


def reproduce_forest():
    (spec,) = resolve_specs("instrumental_forest", METHOD)
    for design, published_error in list(PUBLISHED_FOREST_ERRORS.items())[: select_size(None, 1)]:
        dataset = f"athey_tibshirani_wager:{design}{':n=200' * QUICK}"
        errors = [compute_test_error(spec.build(), ctbench.load(dataset, n + 1)) for n in range(select_size(20, 2))]
        print(
            f"{design}: {np.mean(errors):.3f} ± {pd.Series(errors).sem():.3f}; published {published_error}", flush=True
        )


PARTS = {
    "peer": compare_with_doubleml,
    "coverage": report_coverage,
    "cost": report_cost,
    "tuning": report_tuning,
    "econml": compare_with_econml,
    "forest": reproduce_forest,
}
for part in [name for name in PARTS if name in sys.argv] or PARTS:
    PARTS[part]()
