"""`ctbench analyze --dose` on simulated tables: the coverage of its intervals, its advice, and its speed.

Arguments select the work: `--tables N`, `--first-seed N`, and any of these names.

- A design's name measures coverage. Its method is `Quadratic`, which is fast and overfits, so its rate of advice is
  also a hard test where personalising cannot help.
- A design's name after `advice-` measures advice with the default methods, on `ADVICE_ROW_COUNT` rows.
- `speed-2000` and `speed-100000` time the command, with the default methods and a report.

Every table is confounded, and goes through `ctbench.analyze`. The truth is computed on `POPULATION_ROW_COUNT` rows.
"""

from common import QUICK, parse_table_selection, select_size, time_command  # isort: skip

import logging
import resource
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import ctbench
from ctbench.contracts import DoseMethod

ROW_COUNT, ADVICE_ROW_COUNT, POPULATION_ROW_COUNT = select_size(1000, 200), select_size(600, 200), 100_000
COVARIATE_COUNT, CLUSTER_SIZE = 6, 8
STEP = 1e-4


class Quadratic(DoseMethod):
    """Least squares on the dose, its square, the covariates and their products with the dose."""

    name = "quadratic"
    takes_weights = True

    def fit(self, train, validation, seed):
        root_weights, self.grid = np.sqrt(train.relative_weights), train.grid
        design = self.expand(train.x, train.dose[:, None]) * root_weights[:, None]
        self.coefficients = np.linalg.lstsq(design, train.y * root_weights)[0]

    def predict_outcomes(self, x):
        return np.transpose([self.expand(x, np.full((len(x), 1), dose)) @ self.coefficients for dose in self.grid])

    @staticmethod
    def expand(x, dose):
        return np.hstack([dose ** [0, 1, 2], x, x * dose])


@dataclass(frozen=True)
class Design:
    """A population with standard normal covariates x (d × n) and, unless the outcome is binary, noise of variance 1.

    Attributes:
        assign: Returns the doses from x, standard normal noise and a random generator.
        respond: Returns the mean outcomes from x and the doses.
        can_help: Whether a dose for each row beats the best single dose.
        is_survey: Whether rows come in clusters, which share x[0] and noise, and are sampled with unequal probability.
        has_missing_outcomes: Whether outcomes are missing, more often at low doses and low x[0].
        is_binary: Whether the outcome is 0 or 1.
    """

    assign: Callable
    respond: Callable
    can_help: bool = False
    is_survey: bool = False
    has_missing_outcomes: bool = False
    is_binary: bool = False


def compute_confounder(x):
    return 0.5 * x[0] + 0.4 * x[1]


def compute_baseline(x):
    return 1.5 * x[0] + x[1] + np.sin(x[2])


def compute_rough_confounder(x):
    """Return a function with a kink along no axis and a three-way interaction, which no nuisance model spans."""
    return 0.6 * np.abs(x[0] + x[1]) + 0.5 * np.maximum(x[2], x[3]) + 0.7 * (x[4] > 0) * (x[5] > 0) * (x[0] < 0.5)


def assign_normal(x, noise, rng):
    return compute_confounder(x) + noise


DESIGNS = {
    "normal": Design(assign_normal, lambda x, a: compute_baseline(x) + 0.5 * a - 0.3 * a**2),
    "skewed": Design(
        lambda x, noise, rng: np.exp(0.4 * compute_confounder(x) + 0.4 * noise * np.exp(0.25 * x[2])),
        lambda x, a: compute_baseline(x) + np.log(a) * (0.5 + expit(2 * x[0])),
    ),
    "prices": Design(
        lambda x, noise, rng: 10 + np.clip(np.round(2 * assign_normal(x, noise, rng)), -5, 6),
        lambda x, a: expit(0.6 * compute_baseline(x) - 0.2 * (a - 10)),
        is_binary=True,
    ),
    "zeros": Design(
        lambda x, noise, rng: (rng.random(len(noise)) < expit(0.5 + x[0])) * rng.gamma(3, np.exp(0.3 * x[1]) / 3),
        lambda x, a: compute_baseline(x) + 0.5 * (a > 0) + a * (0.4 + 0.6 * x[3]),
        can_help=True,
    ),
    "misspecified": Design(
        lambda x, noise, rng: expit(compute_rough_confounder(x) - 1.1 + 1.2 * noise),
        lambda x, a: 1.5 * compute_rough_confounder(x) + 3 * np.minimum(a, 0.6) * (1 + 0.5 * (x[4] > 0)),
    ),
    "survey": Design(assign_normal, lambda x, a: compute_baseline(x) + a * (0.5 + expit(2 * x[3])), is_survey=True),
    "missing": Design(assign_normal, lambda x, a: compute_baseline(x) + 0.5 * a, has_missing_outcomes=True),
    "no-effect": Design(assign_normal, lambda x, a: compute_baseline(x) + 0 * a),
    "shifted-peak": Design(
        assign_normal, lambda x, a: compute_baseline(x) - 0.5 * (a - 0.8 * x[3]) ** 2, can_help=True
    ),
    "harmed-half": Design(assign_normal, lambda x, a: compute_baseline(x) + 0.4 * a * np.sign(x[3]), can_help=True),
}


def simulate_table(design, row_count, rng):
    """Return about `row_count` rows of `design`, and the options that describe them."""
    count = row_count * (2 if design.is_survey else 1)
    x, noises = rng.normal(size=(COVARIATE_COUNT, count)), rng.normal(size=(2, count))
    if design.is_survey:
        clusters = np.arange(count) // (2 * CLUSTER_SIZE)
        shared = rng.normal(size=(3, clusters[-1] + 1))[:, clusters]
        x[0], noises = shared[0], 0.8 * noises + 0.6 * shared[1:]
    dose = design.assign(x, noises[0], rng)
    mean = design.respond(x, dose)
    y = (rng.random(count) < mean).astype(int) if design.is_binary else mean + noises[1]
    if design.has_missing_outcomes:
        y[rng.random(count) > expit(1.5 + 0.6 * dose + 0.6 * x[0])] = np.nan
    table = pd.DataFrame(x.T).add_prefix("x")
    options = {"treatment": "dose", "outcome": "y", "covariates": list(table), "dose": True, "progress": False}
    table = table.assign(dose=dose, y=y)
    if not design.is_survey:
        return table, options
    probabilities = 0.2 + 0.6 * expit(2 * x[3] + noises[1])
    table = table.assign(site=clusters, w=1 / probabilities)[rng.random(count) < probabilities]
    return table, options | {"cluster": "site", "weights": "w"}


def compute_true_slope(design, x, dose):
    """Return the mean slope at the doses received. As in the manual, a discrete dose's is between its neighbours."""
    lower, upper = dose - STEP, dose + STEP
    if len(np.unique(dose)) < 20:
        lower, upper = np.maximum(dose - 1, dose.min()), np.minimum(dose + 1, dose.max())
    elif (is_zero := dose == 0).any():
        share = is_zero.sum() / (~is_zero).sum()
        lower[is_zero], upper[is_zero] = np.quantile(dose[~is_zero], [share / 10, share])
    return np.mean((design.respond(x, upper) - design.respond(x, lower)) / (upper - lower))


def report_coverage(name, seeds):
    design, rng, figures = DESIGNS[name], np.random.default_rng(0), defaultdict(list)
    x = rng.normal(size=(COVARIATE_COUNT, POPULATION_ROW_COUNT))
    x = np.hstack([x, -x])  # antithetic rows make the means precise
    true_slope = compute_true_slope(design, x, design.assign(x, rng.normal(size=x.shape[1]), rng))
    true_means = {}
    for seed in seeds:
        table, options = simulate_table(design, ROW_COUNT, np.random.default_rng(seed))
        result = ctbench.analyze(table, methods=Quadratic, **options).to_dict()
        slope, curve = result["average_slope"], pd.DataFrame(result["dose_response"])
        true_means |= {dose: design.respond(x, dose).mean() for dose in set(curve.dose) - set(true_means)}
        truth = curve.dose.map(true_means)
        figures["slope"].append(slope["low"] <= true_slope <= slope["high"])
        figures["standard error"].append(slope["standard_error"])
        figures["bias"].append((slope["estimate"] - true_slope) / slope["standard_error"])
        figures["unadjusted bias"].append((slope["unadjusted"] - true_slope) / slope["standard_error"])
        is_covered = truth.between(curve.low, curve.high)
        figures["points"] += list(is_covered)
        figures["end points"] += list(is_covered.iloc[[0, -1]])
        figures["band"].append(truth.between(curve.simultaneous_low, curve.simultaneous_high).all())
        figures["best dose"].append(curve.dose[truth > truth.max() - 1e-9].isin(result["could_be_best"]).any())
        figures["shape shown"].append(result["shape"] != "not shown")
        figures["doses shown"].append(len(curve) / len(result["checks"]["doses"]))
        figures["advice"].append(result["personalising"]["verdict"] == "helps")
    formats = defaultdict(lambda: ".1%", dict.fromkeys(["standard error", "bias", "unadjusted bias"], ".3f"))
    means = (f"{key} {np.mean(values):{formats[key]}}" for key, values in figures.items())
    print(f"{name} (personalising {'can' if design.can_help else 'cannot'} help): {', '.join(means)}", flush=True)


def report_advice(name, seeds):
    design, verdicts = DESIGNS[name], []
    for seed in seeds:
        table, options = simulate_table(design, ADVICE_ROW_COUNT, np.random.default_rng(seed))
        verdicts.append(ctbench.analyze(table, **options).to_dict()["personalising"]["verdict"] == "helps")
    ability = "can" if design.can_help else "cannot"
    print(f"{name} (personalising {ability} help): advice in {sum(verdicts)} of {len(verdicts)} tables", flush=True)


def report_speed(row_count):
    rng = np.random.default_rng(0)
    table = simulate_table(DESIGNS["misspecified"], row_count, rng)[0]
    table = table.join(pd.DataFrame(rng.normal(size=(row_count, 13))).add_prefix("noise"))
    with tempfile.TemporaryDirectory() as directory:
        table.round(4).assign(region=rng.choice(list("abcde"), row_count)).to_csv(Path(directory, "t.csv"), index=False)
        arguments = (
            "analyze --data t.csv --dose --treatment dose --outcome y --covariates all --by region --report t.html"
        )
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        seconds, megabytes, _ = time_command(arguments, directory)
        cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
    print(
        f"{row_count:,} rows, 20 covariates: {seconds:.1f} s, {cpu_seconds:.1f} CPU s, {megabytes:.0f} MB", flush=True
    )


if __name__ == "__main__":
    logging.getLogger("ctbench").setLevel(logging.ERROR)
    advice_names = [f"advice-{name}" for name in ("normal", "no-effect", "shifted-peak", "harmed-half")]
    names = [*DESIGNS, *advice_names, "speed-2000", "speed-100000"]
    for name, seeds in parse_table_selection(names, quick_kinds=["survey", "advice-normal"]):
        if name.startswith("speed-"):
            report_speed(200 if QUICK else int(name.removeprefix("speed-")))
        elif name.startswith("advice-"):
            report_advice(name.removeprefix("advice-"), seeds)
        else:
            report_coverage(name, seeds)
