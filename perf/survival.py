"""`ctbench analyze --event`: its curves beside lifelines', the coverage of its intervals, and its speed.

First install the peer apart from the project:
pip install --no-deps --target .scratch/peers lifelines==0.30.3 autograd autograd-gamma formulaic interface-meta wrapt
Arguments select parts: `peer`, names in `DESIGNS`, or `ROWSxCOLUMNS`. A number sets the tables for each design.
"""

import sys
import tempfile
import warnings

from common import QUICK, select_size, time_command  # isort: skip

import numpy as np
import pandas as pd
from scipy.special import expit

from ctbench.analysis.scores import AIPWScores
from ctbench.analysis.survival import analyze_survival
from ctbench.datasets.real.packaged import load_r_dataset
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

DESIGNS = ("censoring", "competing", "survey", "nonlinear")
ROW_COUNT, POPULATION_SIZE, CLUSTER_SIZE, HORIZON = 2800, 2_000_000, 10, 24.0
COLON_COVARIATES = ["sex", "age", "obstruct", "adhere", "extent", "surg", "node4"]


def estimate_curves(table, options, estimand="ate"):
    """Return the study of `table`, and the curves that `analyze` reports for it."""
    study = prepare_study(table, options, skip_leakage_checks=True, seed=0)
    rows = np.arange(len(study.y))
    sample = study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows)
    aipw = AIPWScores.from_sample(sample, study.parts, study.censoring.horizon)
    return study, analyze_survival(study, sample, aipw.with_estimand(estimand))


def load_colon_trial():
    """Return the colon cancer trial's deaths, and its first events: 1 for recurrence and 2 for death without it."""
    table = load_r_dataset("survival/colon")
    recurrences, deaths = (table[table.etype == kind].reset_index(drop=True) for kind in (1, 2))
    has_died = (deaths.status == 1) & (deaths.time <= recurrences.time)
    return deaths, recurrences.assign(status=np.where(recurrences.status == 1, 1, 2 * has_died))


def compute_peer_curve(rows, times, cause):
    """Return lifelines' Kaplan–Meier curve if `cause` is None, and else its Aalen–Johansen curve, at `times`."""
    from lifelines import AalenJohansenFitter, KaplanMeierFitter

    if cause is None:
        return KaplanMeierFitter().fit(rows.time, rows.status).predict(times).to_numpy()
    with warnings.catch_warnings(action="ignore"):  # it jitters tied times
        return AalenJohansenFitter(seed=0, calculate_variance=False).fit(rows.time, rows.status, cause).predict(times)


def compare_with_lifelines():
    print("| Curve | Covariates | Largest difference, in points | In standard errors |\n|---|---|--:|--:|")
    deaths, first_events = load_colon_trial()
    for covariates in (["noise"], COLON_COVARIATES):
        for table, competing_events in ((deaths, ()), (first_events, ("2",))):
            table = table.assign(noise=np.random.default_rng(0).normal(size=len(table)))
            options = TableOptions(
                "rx", "time", covariates, event="status", horizon=1826, competing_event=competing_events
            )
            study, analysis = estimate_curves(table, options)
            curves = {"Survival": (None, analysis.survival)}
            if competing_events:
                curves = {"Recurrence": (1, analysis.event.curves), "Death first": (2, analysis.competing_event.curves)}
            for name, (cause, arm_curves) in curves.items() if not QUICK else ():
                peer = [compute_peer_curve(table[table.rx == arm], analysis.times, cause) for arm in study.arms]
                points = np.array([[(point.estimate, point.standard_error) for point in curve] for curve in arm_curves])
                distances = np.abs(points[:, :, 0] - peer)
                cells = f"{100 * distances.max():.2f} | {(distances / points[:, :, 1]).max():.2f}"
                print(f"| {name} | {len(covariates)} | {cells} |", flush=True)


def simulate_rows(design, row_count, rng, column_count=0):
    """Return a confounded table, its options, and each row's time and cause under both arms (each n × 2).

    Hazards are not proportional, and censoring depends on the arm and on the confounders. `competing` adds a competing
    event. `survey` also has clusters, sampling weights and missing times. `nonlinear` has ten continuous covariates.
    """
    (a, b), (c, d) = rng.normal(size=(2, row_count)), rng.integers(2, size=(2, row_count))
    table = pd.DataFrame({"a": a, "b": b, "c": c, "d": d})
    noise = rng.normal(size=(row_count, 8 if design == "nonlinear" else column_count))
    table = table.join(pd.DataFrame(noise).add_prefix("x"))
    severity = 0.7 * a + 0.6 * (np.abs(b) - 0.8) + 0.5 * (c - 0.5)
    if design == "nonlinear":
        severity = 0.5 * a + np.sin(2 * b) + (noise[:, 0] > 0) * (noise[:, 1] > 0)
    arm = (rng.random(row_count) < expit(0.9 * severity)).astype(int)
    sites = np.arange(row_count) // CLUSTER_SIZE
    benefit = 0.3 + 0.4 * c + (design == "survey") * 0.7 * rng.normal(size=sites.max() + 1)[sites]
    location = 3.4 - 0.7 * severity[:, None] + np.outer(benefit, [0, 1])
    times = np.exp(location + rng.logistic(size=(row_count, 1)) * (0.45 + 0.25 * d[:, None]))
    causes = np.ones(times.shape, int)
    if design in ("competing", "survey"):
        competing_times = rng.exponential(60 * np.exp(-0.5 * (a + d)[:, None] - [0, 0.3]))
        times, causes = np.minimum(times, competing_times), np.where(times < competing_times, 1, 2)
    censoring_times = rng.exponential(50 * np.exp(-0.45 * a.clip(-2, 2) - 0.4 * arm + 0.3 * c))
    time, cause = times[np.arange(row_count), arm], causes[np.arange(row_count), arm]
    table = table.assign(arm=arm, time=np.minimum(time, censoring_times), status=cause * (time <= censoring_times))
    options = {"event": "status", "horizon": HORIZON, "competing_event": ("2",) if causes.max() == 2 else ()}
    covariates = list(table.columns[:-3])
    if design == "survey":
        probabilities = np.where(c, 1, 0.5)
        table = table.assign(
            site=sites, w=1 / probabilities, time=table.time.mask(rng.random(row_count) < expit(a - 2))
        )
        table = table[rng.random(row_count) < probabilities]
        options |= {"cluster": "site", "weights": "w", "missing_outcomes": "adjust"}
    return table, TableOptions("arm", "time", covariates, **options), times, causes


def list_estimates(analysis, times, causes):
    """Return each checked estimate of `analysis` by name, with its truth in a population of `times` and `causes`."""
    estimates, middle = {}, len(analysis.times) // 2 - 1
    for name, cause, incidence in (("Risk", 1, analysis.event), ("Competing risk", 2, analysis.competing_event)):
        if incidence:
            risks = ((times <= HORIZON) & (causes == cause)).mean(axis=0)
            estimates[f"{name} difference"] = incidence.differences[0], risks[1] - risks[0]
    estimates["Treated survival, half way"] = (
        analysis.survival[1][middle],
        np.mean(times[:, 1] > analysis.times[middle]),
    )
    return estimates


def measure_coverage(designs, table_count):
    print("| Design | Estimate | Cover | Bias / SD | Mean SE / SD | Exclude 0 |\n|---|---|--:|--:|--:|--:|")
    for design in designs:
        index = DESIGNS.index(design)
        *_, times, causes = simulate_rows(design, select_size(POPULATION_SIZE, 10_000), np.random.default_rng(index))
        results = []
        for seed in range(table_count):
            table, options, *_ = simulate_rows(design, ROW_COUNT, np.random.default_rng([index, seed + 1]))
            results.append(list_estimates(estimate_curves(table, options)[1], times, causes))
        for name in results[0]:
            pairs = [result[name] for result in results]
            errors = np.array([estimate.estimate - truth for estimate, truth in pairs])
            cover_count = sum(estimate.low <= truth <= estimate.high for estimate, truth in pairs)
            power = np.mean([estimate.low * estimate.high > 0 for estimate, _ in pairs])
            standard_error, deviation = np.mean([estimate.standard_error for estimate, _ in pairs]), errors.std(ddof=1)
            ratios = f"{errors.mean() / deviation:.2f} | {standard_error / deviation:.2f} | {power:.0%}"
            print(f"| {design} | {name} | {cover_count} of {table_count} | {ratios} |", flush=True)


def time_analysis(row_count, column_count):
    with tempfile.TemporaryDirectory() as directory:
        table = simulate_rows("competing", row_count, np.random.default_rng(0), column_count - 4)[0]
        table.round(3).to_csv(f"{directory}/t.csv", index=False)
        options = (
            f"--outcome time --event status --competing-event 2 --horizon {HORIZON} --covariates all --report r.html"
        )
        command = f"analyze --data t.csv --treatment arm {options}{select_size('', ' -m ridge')}"
        seconds, megabytes, _ = time_command(command, directory)
    print(f"{row_count:,} rows of {column_count:,} covariates: {seconds:.1f} s, {megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    parts = [argument for argument in sys.argv[1:] if argument != "--quick" and not argument.isdigit()]
    table_count = next((int(argument) for argument in sys.argv[1:] if argument.isdigit()), select_size(200, 2))
    parts = parts or select_size(["peer", *DESIGNS, "2000x30", "100000x30"], ["competing", "400x5"])
    if "peer" in parts:
        compare_with_lifelines()
    if selected_designs := [part for part in parts if part in DESIGNS]:
        measure_coverage(selected_designs, table_count)
    for size in [part for part in parts if part not in ("peer", *DESIGNS)]:
        time_analysis(*map(int, select_size(size, "400x5").split("x")))
