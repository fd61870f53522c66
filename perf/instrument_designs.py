"""Simulated studies with an instrument, on which the defaults, tuning losses and intervals are developed and measured.

In each, a hidden trait raises both the uptake and the outcome. The effect also depends on that trait, so the
compliers' effect is not everyone's.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import ctbench

EFFECTS = {
    "none": lambda x: 0 * x[:, 0],
    "constant": lambda x: 1 + 0 * x[:, 0],
    "linear": lambda x: 0.5 + 0.6 * x[:, 0] - 0.4 * x[:, 3] + 0.3 * x[:, 4],
    "wave": lambda x: 0.3 + 1.2 * np.sin(1.5 * x[:, 0]) + 0.3 * x[:, 1] ** 2,
    "step": lambda x: 2.0 * (x[:, 0] > 0.4) - 1.0 * (x[:, 2] > 0) * (x[:, 1] < 0.5),
}


@dataclass(frozen=True)
class Design:
    """One kind of study.

    Attributes:
        effect: The key in `EFFECTS` of the part of the effect that depends on the covariates.
        strength: How far the instrument moves the uptake's probit. 2 gives about 60% compliers, and 0.2 about 7%.
        is_one_sided: Whether only rows with the instrument can take the treatment.
        is_randomized: Whether the instrument is independent of the covariates.
        is_binary: Whether the outcome is 0 or 1.
        cluster_size: The rows in a cluster, which share the instrument and half of the hidden trait. Above 1, rows also
            have sampling weights.
        missing_share: Roughly the share of outcomes that are missing, depending on a covariate and the instrument.
    """

    effect: str = "step"
    strength: float = 2.0
    is_one_sided: bool = False
    is_randomized: bool = False
    is_binary: bool = False
    cluster_size: int = 1
    missing_share: float = 0.0

    def simulate_rows(self, row_count, rng, column_count=6):
        """Return the covariates, and a table with z, t, y, the cluster, the weight and each row's hidden values."""
        clusters = np.arange(row_count) // self.cluster_size
        x = rng.standard_normal((row_count, column_count))
        x[:, 1] = x[clusters, 1]
        hidden = (rng.standard_normal(row_count)[clusters] + rng.standard_normal(row_count)) / 2**0.5
        logits = 0.7 * x[:, 1] + 0.5 * np.tanh(x[:, 0]) * (self.cluster_size == 1)
        z = rng.random(row_count)[clusters] < (0.5 if self.is_randomized else expit(logits))
        index = 0.4 * x[:, 2] - 0.3 * x[:, 0] + 0.8 * hidden + 0.6 * rng.standard_normal(row_count)
        takes_without = (index - self.strength / 2 > 0) & (not self.is_one_sided)
        takes_with = index + (self.strength - 1.7 if self.is_one_sided else self.strength / 2) > 0
        t = np.where(z, takes_with, takes_without)
        control = x[:, 1] + np.sin(x[:, 0]) + 0.5 * (x[:, 2] > 0) + 0.3 * x[:, 3] * x[:, 4] + 0.8 * hidden
        treated = control + EFFECTS[self.effect](x) + 0.3 * hidden * (self.effect != "none")
        y = np.where(t, treated, control) + 0.6 * rng.standard_normal(row_count)
        if self.is_binary:
            y, control, treated = 1.0 * (y > 0.5), ndtr((control - 0.5) / 0.6), ndtr((treated - 0.5) / 0.6)
        is_missing = rng.random(row_count) < 2 * self.missing_share * expit(x[:, 1] + 2 * z - 1)
        columns = {"z": 1 * z, "t": 1 * t, "y": np.where(is_missing, np.nan, y), "site": clusters}
        columns["weight"] = np.exp(0.4 * np.tanh(x[:, 0]) + 0.3 * np.tanh(hidden)) if self.cluster_size > 1 else 1.0
        return x, pd.DataFrame(columns | {"is_complier": takes_with & ~takes_without, "gain": treated - control})

    def draw_table(self, row_count, rng, column_count=6):
        """Return a user's table, and the keywords that describe it."""
        x, rows = self.simulate_rows(row_count, rng, column_count)
        covariates = pd.DataFrame(x.round(4)).add_prefix("x")
        keywords = {"treatment": "t", "outcome": "y", "instrument": "z", "covariates": list(covariates)}
        keywords |= {"cluster": "site", "weights": "weight"} if self.cluster_size > 1 else {}
        keywords |= {"missing_outcomes": "adjust"} if self.missing_share else {}
        return covariates.join(rows.drop(columns=["is_complier", "gain"])), keywords

    def compute_complier_effect(self):
        """Return the true average effect among compliers, from two million rows."""
        rows = self.simulate_rows(2_000_000, np.random.default_rng(0), 5)[1].query("is_complier")
        return float(np.average(rows.gain, weights=rows.weight))

    def draw_benchmark(self, row_count, rng, column_count=8):
        """Return a draw whose effect depends on the covariates alone, with 1,000 test rows."""
        x, rows = self.simulate_rows(row_count + 1000, rng, column_count)
        effects = EFFECTS[self.effect](x)
        y = rows.y + rows.t * (effects - rows.gain)
        sample = ctbench.InstrumentSample(x, rows.t.to_numpy(), y.to_numpy(), 2, instrument=rows.z.to_numpy())
        return ctbench.Draw.split(sample, np.column_stack([0 * effects, effects]), rng, test=1000 / len(x))
