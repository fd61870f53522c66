"""A simulated table with known effects, on which to try an analysis."""

import numpy as np
import pandas as pd

from ctbench.estimation.regression import compute_softmax

EXAMPLE_OPTIONS = "--treatment care --outcome pressure --minimize --exclude visits"
ARMS = ("usual care", "coaching", "drug")


def generate_example_table(n: int = 2000) -> pd.DataFrame:
    """Simulate the blood pressure of `n` patients after six months of one of three kinds of care.

    Doctors gave the drug mostly to patients with a high baseline pressure, so it looks harmful without adjustment. It
    lowers pressure by 9 above the age of 60, and by 1 otherwise. Coaching lowers it by 4 for everyone. `visits` counts
    coaching sessions, so it is a post-treatment variable.
    """
    rng = np.random.default_rng(1)
    age = rng.integers(35, 86, n)
    smoker = rng.random(n) < 0.25
    bmi = rng.normal(28, 4, n)
    baseline = 150 + 0.2 * (age - 60) + 0.5 * (bmi - 28) + rng.normal(0, 12, n)

    logits = np.column_stack([np.zeros(n), 0.08 * (bmi - 28) - 0.2, 0.06 * (baseline - 150) + 0.4 * smoker - 0.3])
    arm = (rng.random(n)[:, None] > compute_softmax(logits).cumsum(axis=1)[:, :2]).sum(axis=1)
    effect = np.choose(arm, [0, -4, np.where(age > 60, -9, -1)])
    return pd.DataFrame({
        "patient": np.arange(1, n + 1),
        "age": age,
        "sex": rng.choice(["F", "M"], n),
        "smoker": np.where(smoker, "yes", "no"),
        "bmi": bmi.round(1),
        "baseline_pressure": baseline.round().astype(int),
        "care": np.take(ARMS, arm),
        "visits": np.where(arm == 1, 1 + rng.poisson(4, n), 0),
        "pressure": (148 + 0.8 * (baseline - 150) + 3 * smoker + effect + rng.normal(0, 7, n)).round().astype(int),
    })  # fmt: skip
