"""The ATE under nonlinear confounding, and the width of its confidence interval on ordinary tables.

python perf/average_effects.py [confounding] [widths]

It needs the last release (see releases.py) and DoubleML (see analysis.py).
"""

import sys

from common import QUICK, measure_cpu_time, select_size  # isort: skip

import numpy as np
import pandas as pd
from analysis import fit_doubleml
from releases import fit_and_predict
from table_kinds import DESIGNS, KINDS

import ctbench
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

DRAWS = select_size(range(1105, 1169), [1004])  # neither published nor used in development
ORDINARY_KINDS = select_size([*DESIGNS, "no-effect", "duplicates", "rare-events", "few-treated"], ["confounded-0/1"])
TABLES_PER_KIND = select_size(12, 1)


def estimate_with_average(samples, *, release, spec="average"):
    """Yield the CPU seconds, and the last arm's estimate and interval. `average` is the estimator of `analyze`."""
    for seconds, effects, intervals in fit_and_predict(
        spec, [(sample, sample.x[:1]) for sample in samples], release=release
    ):
        yield seconds, effects[0, -1], intervals["average_low"][-1], intervals["average_high"][-1]


def estimate_with_doubleml(samples):
    """Yield the same for DoubleML's interactive model, or NaN with more than two arms."""
    for sample in samples:
        if sample.n_arms > 2:
            yield (np.nan,) * 4
            continue
        seconds, model = measure_cpu_time(lambda sample=sample: fit_doubleml(sample))
        yield seconds, model.coef.item(), *model.confint().to_numpy().ravel()


def report_confounding():
    draws = [ctbench.load(select_size("random_networks", "random_networks:n=200"), number) for number in DRAWS]
    samples = [draw.train.join(draw.validation) for draw in draws]
    truths = [np.vstack([draw.truth.train, draw.truth.validation]).mean(axis=0) for draw in draws]
    true_effects = np.array([means[-1] - means[0] for means in truths])
    estimators = {
        "ctbench": estimate_with_average(samples, release=False),
        "quick": estimate_with_average(samples, release=False, spec="average:quick=true"),
        "release": estimate_with_average(samples, release=True),
        **({} if QUICK else {"DoubleML": estimate_with_doubleml(samples)}),
    }
    for name, estimator in estimators.items():
        seconds, estimates, low, high = np.transpose(list(estimator))
        columns = {"bias": estimates - true_effects, "squared error": (estimates - true_effects) ** 2}
        columns |= {"covers": (low <= true_effects) & (true_effects <= high), "half-width": (high - low) / 2}
        results = pd.DataFrame(columns | {"CPU seconds": seconds}, index=[draw.design for draw in draws]).dropna()
        table = results.groupby(level=0, sort=False).mean()
        has_two_arms = table.index.isin([draw.design for draw in draws if draw.train.n_arms == 2])
        absolute = table.assign(bias=table.bias.abs())
        table.loc["mean, of |bias|"], table.loc["two arms"] = absolute.mean(), absolute[has_two_arms].mean()
        table.insert(1, "RMSE", table.pop("squared error") ** 0.5)
        print(f"\n{name}\n{table.to_string(float_format='{:.3f}'.format)}", flush=True)


def report_widths():
    print("\nThe mean width of the average effect's interval, over the release's")
    for name in ORDINARY_KINDS:
        kind, samples = (DESIGNS | KINDS)[name], []
        for seed in range(TABLES_PER_KIND):
            study = prepare_study(
                kind.draw_table(np.random.default_rng(seed)),
                TableOptions("t", "y", **kind.options),
                skip_leakage_checks=True,
            )
            rows = np.arange(len(study.y))
            samples.append(study.build_scoring_sample(rows, Encoder.from_covariates(study.covariates), rows))
        current, released = (
            np.mean([high - low for *_, low, high in estimate_with_average(samples, release=release)])
            for release in (False, True)
        )
        print(f"{name}: {current / released:.2f}", flush=True)


PARTS = {"confounding": report_confounding, "widths": report_widths}
for part in [name for name in PARTS if name in sys.argv] or PARTS:
    PARTS[part]()
