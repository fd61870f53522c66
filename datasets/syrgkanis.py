"""The simulated intent-to-treat experiment of the DRIV paper."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ctbench.contracts import Dataset, Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.instruments import split_instrument_rows

INSTRUMENT_PROPENSITY = 0.5
UPTAKE_WITHOUT_INSTRUMENT = 0.006


@dataclass
class Syrgkanis(Dataset):
    """A website's A/B test of an easier sign-up, in which membership has a hidden confounder and a stepped effect.

    Everything is simulated: six counts of days visited, two binary covariates, a category of three levels, and a
    revenue with a very long tail. Half of the rows get the instrument, and methods receive that probability. 70% of
    them take the treatment, and 0.6% of the others. The effect steps up with the first count, and down with a binary
    covariate.

    Source: written from the authors' notebook in the repository of EconML. No code or data is copied.

    Limits: the effect depends on the covariates alone, so the compliers' effect is everyone's. The category is given
    as three indicators.
    """

    name = "syrgkanis"
    citation = (
        "Syrgkanis, Lei, Oprescu, Hei, Battocchi and Lewis (2019). Machine learning estimation of heterogeneous "
        "treatment effects with instruments. NeurIPS."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(10_000, "the default is the source's")
    test_rows: int = parameters.declare_test_rows(1000)

    def draw(self, number: int) -> Draw:
        rng, row_count = create_generator(self.name, number), self.n + self.test_rows
        day_counts, indicators = rng.integers(29, size=(row_count, 6)), rng.integers(2, size=(row_count, 2))
        levels, revenue = np.eye(3)[rng.integers(3, size=row_count)], np.exp(3 * rng.standard_normal(row_count))
        days, confounder = day_counts[:, 0], rng.uniform(-5, 5, row_count)
        instrument = rng.random(row_count) < INSTRUMENT_PROPENSITY
        uptake = np.where(instrument, 0.8 * expit(0.4 * days + confounder), UPTAKE_WITHOUT_INSTRUMENT)
        return split_instrument_rows(
            np.column_stack([day_counts, indicators, levels, revenue]),
            rng,
            instrument=instrument,
            is_treated=rng.random(row_count) < uptake,
            control=5.0 * (days > 0) + 0.05,
            effect=0.8 + 2.5 * (days > 5) + 5 * (days > 15) + 2.5 * (days > 20) - 3 * indicators[:, 0],
            errors=2 * confounder + rng.uniform(-0.05, 0.05, row_count),
            test_rows=self.test_rows,
            known_propensity=INSTRUMENT_PROPENSITY,
        )
