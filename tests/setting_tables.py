"""Simulated tables with a dose, an instrument and censored times, and the options that describe each."""

import numpy as np
import pandas as pd

import ctbench
from ctbench.contracts import DoseSample, InstrumentSample, Sample, SurvivalSample
from ctbench.contracts.parameters import get_parameters
from ctbench.registry import METHOD, find_plugin, list_plugins

DOSE_OPTIONS = {"treatment": "mg", "outcome": "y", "dose": True}
INSTRUMENT_OPTIONS = {"treatment": "joined", "outcome": "y", "instrument": "offer"}
SURVIVAL_OPTIONS = {"treatment": "arm", "outcome": "days", "event": "died", "horizon": 300}
# Each method takes those of these parameters that it has, so that it is quick and its file stays small.
SMALL_PARAMETERS = {"trees": 8, "effect_trees": 3, "samples": 8, "chains": 1, "resamples": 20, "folds": 2, "width": 8}


def draw_covariates(rng, row_count):
    return pd.DataFrame({
        "age": rng.integers(20, 80, row_count),
        "weight": rng.normal(75, 12, row_count).round(1),
        "city": rng.choice(["Zürich", "Genève", "Basel"], row_count),
    })  # fmt: skip


def make_dose_table(row_count=300, seed=0, confounding=0.1):
    """Return a table in which the best dose is 10 + age / 5, and each year of age adds `confounding` to the dose."""
    rng = np.random.default_rng(seed)
    table = draw_covariates(rng, row_count)
    table["mg"] = (20 + confounding * (table.age - 50) + rng.uniform(-12, 12, row_count)).round(2)
    table["y"] = (50 - 0.05 * (table.mg - 10 - table.age / 5) ** 2 + rng.normal(size=row_count)).round(2)
    return table


def make_instrument_table(row_count=300, seed=0, strength=2.0):
    """Return a table in which joining has the effect (age − 50) / 10, and a hidden trait raises uptake and outcome."""
    rng = np.random.default_rng(seed)
    table = draw_covariates(rng, row_count)
    hidden, has_offer = rng.normal(size=row_count), rng.random(row_count) < 0.5
    has_joined = strength * has_offer + hidden > 1
    table["offer"], table["joined"] = np.where(has_offer, "letter", "no letter"), np.where(has_joined, "yes", "no")
    table["y"] = (has_joined * (table.age - 50) / 10 + 2 * hidden + rng.normal(0, 0.5, row_count)).round(3)
    return table


def make_survival_table(row_count=300, seed=0):
    """Return a trial in which the drug prolongs life above the age of 50, and shortens it below."""
    rng = np.random.default_rng(seed)
    table = draw_covariates(rng, row_count)
    is_treated = rng.random(row_count) < 0.5
    times, censoring_times = (
        rng.exponential(250 * np.exp(is_treated * (table.age - 50) / 15)),
        rng.exponential(900, row_count),
    )
    table["arm"], table["days"] = np.where(is_treated, "drug", "placebo"), np.ceil(np.minimum(times, censoring_times))
    table["died"] = (times <= censoring_times).astype(int)
    return table


SETTINGS = {
    DoseSample: (make_dose_table, DOSE_OPTIONS),
    InstrumentSample: (make_instrument_table, INSTRUMENT_OPTIONS),
    SurvivalSample: (make_survival_table, SURVIVAL_OPTIONS),
}


def list_methods(*, of_arms):
    """Return the built-in methods that run in this process: those for discrete arms, or those of the other settings."""
    methods = {name: find_plugin(name, METHOD).load() for name in sorted(list_plugins(METHOD).keys() - {"logging"})}
    return [
        name for name, method in methods.items() if not method.external and (method.sample_type is Sample) == of_arms
    ]


def build_small_spec(name):
    parameters = get_parameters(find_plugin(name, METHOD).load())
    return ":".join([name, *(f"{key}={value}" for key, value in SMALL_PARAMETERS.items() if key in parameters)])


def fit_small_model(name):
    """Return the method `name`, fitted on a small table of its setting."""
    make_table, options = SETTINGS[find_plugin(name, METHOD).load().sample_type]
    return ctbench.fit(build_small_spec(name), data=make_table(60), covariates="all", trials=0, **options)
