"""Draws of censored survival data, whose outcomes are pseudo-outcomes that any effect method can learn from."""

from dataclasses import replace
from typing import Any

import numpy as np

from ctbench.contracts import Booleans, Draw, Floats, Integers, SurvivalSample
from ctbench.contracts.settings import SurvivalTarget
from ctbench.estimation.survival import compute_rmst_pseudo_outcomes
from ctbench.estimation.survival_incidence import cross_fit_incidence


def build_survival_draw(
    x: Floats,
    t: Integers,
    time: Floats,
    event: Booleans,
    outcomes: Floats,
    rng: np.random.Generator,
    *,
    horizon: float,
    target: SurvivalTarget = "rmst",
    test: float = 0.3,
    validation: float = 0.2,
    logging_policy: Floats | None = None,
    **fields: Any,
) -> Draw:
    """Split simulated rows with right-censored times at random, and give them doubly robust pseudo-outcomes.

    The test rows' pseudo-outcomes are computed apart from the others', so they influence nothing that a method sees.

    Args:
        x: The covariates, n × d.
        t: The arm that each row received (n), from 0 to k − 1.
        time: Each row's time (n) to the event or to censoring, whichever came first.
        event: Whether the event was observed at `time` (n). An event that is tied with censoring is observed.
        outcomes: The true `target` of each row under each arm, n × k.
        rng: The generator that permutes the rows. Seed it with the draw's number.
        horizon: The time at which the target is taken.
        target: "rmst" for the mean of min(T, `horizon`), or "survival" for the probability that T > `horizon`.
        test: The proportion of all rows that become test rows.
        validation: The proportion of the remaining rows that become validation rows.
        logging_policy: The true propensity scores, n × k, which only the scorer sees.
        **fields: Other fields of `Sample`, such as `propensity` or `maximize`.

    Returns:
        The draw, whose three parts are `SurvivalSample`s, with `outcomes` as its truth.

    Raises:
        ValueError: If the shapes disagree, or a time, an event, `horizon` or `target` is invalid.
    """
    if np.ndim(outcomes) != 2:
        raise ValueError(f"Expected outcomes as n × k; found {np.shape(outcomes)}.")
    fields |= {"time": time, "event": event, "horizon": horizon, "target": target, "outcome_kind": "continuous"}
    sample = SurvivalSample(x, t, np.zeros(len(x)), outcomes.shape[1], **fields)
    draw = Draw.split(sample, outcomes, rng, test=test, validation=validation, logging_policy=logging_policy)
    return add_pseudo_outcomes(draw)


def add_pseudo_outcomes[D: Draw](draw: D) -> D:
    """Return `draw`, whose parts are `SurvivalSample`s, with pseudo-outcomes. The test rows' are computed apart."""
    assert isinstance(draw.train, SurvivalSample)
    assert isinstance(draw.test, SurvivalSample)
    train_y, validation_y = np.split(compute_pseudo_outcomes(draw.train.join(draw.validation)), [len(draw.train)])
    return replace(
        draw,
        train=replace(draw.train, y=train_y),
        validation=replace(draw.validation, y=validation_y),
        test=replace(draw.test, y=compute_pseudo_outcomes(draw.test)),
    )


def compute_pseudo_outcomes(sample: SurvivalSample) -> Floats:
    """Return cross-fitted pseudo-outcomes (n) for the target of `sample`, from its times and events alone."""
    if sample.target == "survival":
        fit = cross_fit_incidence(sample, sample.time, sample.event.astype(int), np.array([sample.horizon]))
        return np.asarray(1 - fit.incidences[:, 0, 0], dtype=float)
    truncated, is_censored = np.minimum(sample.time, sample.horizon), ~sample.event & (sample.time < sample.horizon)
    return compute_rmst_pseudo_outcomes(replace(sample, y=truncated), is_censored, sample.horizon).outcomes
