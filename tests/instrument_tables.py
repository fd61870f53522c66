"""Simulated tables with an instrument, whose treatment has a hidden confounder."""

import numpy as np
import pandas as pd

import ctbench

COLUMNS = {"treatment": "took", "outcome": "spend", "instrument": "offer", "covariates": ["age", "region"]}


def generate_table(row_count=600, seed=0, *, thresholds=(1.0, -1.0), young_effect=2.0, old_effect=2.0):
    """Return a randomised offer. A row takes the treatment if its hidden trait exceeds its level's threshold."""
    rng = np.random.default_rng(seed)
    age, region = rng.integers(20, 70, row_count), rng.choice(["north", "south"], row_count)
    offer, hidden = rng.integers(2, size=row_count), rng.standard_normal(row_count)
    took = (hidden > np.take(thresholds, offer)).astype(int)
    spend = 0.05 * age + took * np.where(age < 45, young_effect, old_effect) + hidden + rng.normal(0, 0.5, row_count)
    return pd.DataFrame({"offer": offer, "took": took, "age": age, "region": region, "spend": spend.round(3)})


def generate_sample(row_count=600, seed=0, **design):
    """Return the rows of `generate_table` as a sample, whose covariates are the age and an indicator of the north."""
    table = generate_table(row_count, seed, **design)
    x = np.column_stack([table.age, table.region == "north"])
    return ctbench.InstrumentSample(x, table.took.to_numpy(), table.spend.to_numpy(), 2, instrument=table.offer)
