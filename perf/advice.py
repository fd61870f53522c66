"""How often `ctbench analyze` advises a rule, a plan or personalising, on simulated trials.

Arguments select tables: `--tables N`, `--first-seed N`, and the names of kinds. Each table goes through
`ctbench.analyze` with the method `ridge`, and with estimated propensity scores. To halve the time, the nuisance models
are cross-fitted once, as they are on a large table, and not three times. `--defaults` changes neither, and is slower.

A planted subgroup is harmed by as much as the other rows gain. Its size is in standard errors: the true rule's gain
over the best single arm, divided by the standard error of its AIPW estimate on all rows with the true nuisance models.
"""

from common import parse_table_selection  # isort: skip

import logging
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

import ctbench
from ctbench.estimation import cross_fitting

ROW_COUNT, CLUSTER_COUNT, BUDGET = 500, 50, 0.3
PLANTED_STANDARD_ERRORS = 4
SCORE_STANDARD_DEVIATION = 2  # of a row's AIPW effect score, with noise of variance 1 and even arms


@dataclass(frozen=True)
class TableKind:
    """A trial with the covariates a to f, of which a raises the outcome.

    Attributes:
        effect: Returns each row's effect from the covariates.
        design: "rows" randomises rows, "clusters" whole clusters, and "weights" samples rows by a covariate and arm.
        budget: The share of the rows that may be treated.
        planted_covariates: The covariates that define a subgroup for which a rule helps.
    """

    effect: Callable
    design: str = "rows"
    budget: float = 1.0
    planted_covariates: str = ""


def plant_subgroup(is_harmed, share, covariates):
    """Return the kind in which the rows of `is_harmed`, a `share` of all, gain `PLANTED_STANDARD_ERRORS` untreated."""
    # The gain is share × size, and its variance is (share × 2² + share × (1 − share) × size²) / n.
    squared_z = PLANTED_STANDARD_ERRORS**2
    size = SCORE_STANDARD_DEVIATION * np.sqrt(squared_z / (ROW_COUNT * share - squared_z * (1 - share)))
    return TableKind(lambda x: np.where(is_harmed(x), -size, size), planted_covariates=covariates)


KINDS = {
    "constant-effect": TableKind(lambda x: 0.3),
    "no-effect": TableKind(lambda x: 0.0),
    "clusters": TableKind(lambda x: 0.3, "clusters"),
    "weights": TableKind(lambda x: 0.3, "weights"),
    "constant-effect-budget": TableKind(lambda x: 0.3, budget=BUDGET),
    "no-effect-budget": TableKind(lambda x: 0.0, budget=BUDGET),
    "harmless-elsewhere": TableKind(lambda x: 1.0 * (x.b > 0)),
    "planted-30%": plant_subgroup(lambda x: x.b < ndtri(0.3), 0.3, "b"),
    "planted-50%": plant_subgroup(lambda x: x.b < 0, 0.5, "b"),
    "planted-pair": plant_subgroup(lambda x: (x.b < 0) & (x.c == 1), 0.25, "bc"),
}


def simulate_table(kind, rng):
    """Return a table of `kind`, and the options that describe it. The covariates a and b are normal, and c to f not."""
    count = ROW_COUNT * (4 if kind.design == "weights" else 1)
    x = pd.DataFrame(rng.normal(size=(count, 2)), columns=["a", "b"])
    x = x.assign(**{name: rng.integers(levels, size=count) for name, levels in zip("cdef", (2, 2, 5, 8), strict=True)})
    treated, noise, options = rng.integers(2, size=count), rng.normal(size=count), {"budget": kind.budget}
    if kind.design == "clusters":
        schools = np.arange(count) % CLUSTER_COUNT
        treated, noise = schools % 2, noise + 0.5 * rng.normal(size=CLUSTER_COUNT)[schools]
        x, options = x.assign(b=x.b.to_numpy()[schools], school=schools), options | {"cluster": "school"}
    table = x.assign(t=treated, y=x.a + treated * kind.effect(x) + noise)
    if kind.design == "weights":
        probabilities = 0.08 + 0.34 * expit(2 * x.b + treated - 0.5)
        table, options = (
            table.assign(w=1 / probabilities)[rng.random(count) < probabilities],
            options | {"weights": "w"},
        )
    return table, options


def report_kind(name, seeds, methods):
    kind, counts = KINDS[name], Counter()
    for seed in seeds:
        table, options = simulate_table(kind, np.random.default_rng(seed))
        result = ctbench.analyze(
            table, treatment="t", outcome="y", covariates="a,b,c,d,e,f", methods=methods, progress=False, **options
        ).to_dict()
        groups = result["rule"]["groups"] if result["rule"] else []
        has_rule, helps = len(groups) > 1, result["personalising"]["verdict"] == "helps"
        counts.update({"a rule": has_rule, "personalising or a plan": helps, "any advice": has_rule or helps})
        if kind.planted_covariates:
            conditions = " ".join(group["condition"] for group in groups)
            counts["the subgroup"] += all(f"{covariate} is" in conditions for covariate in kind.planted_covariates)
        if kind.budget < 1:
            counts["over the budget"] += sum(group["share"] for group in groups if group["arm"]) > kind.budget + 1e-9
    print(f"{name}: " + ", ".join(f"{key} {count / len(seeds):.1%}" for key, count in counts.items()), flush=True)


if __name__ == "__main__":
    logging.getLogger("ctbench").setLevel(logging.ERROR)
    if uses_defaults := "--defaults" in sys.argv:
        sys.argv.remove("--defaults")
    else:
        cross_fitting.MAX_REPEATED_ROWS = 0
    for name, seeds in parse_table_selection(list(KINDS), quick_kinds=["clusters", "constant-effect-budget"]):
        report_kind(name, seeds, () if uses_defaults else "ridge")
