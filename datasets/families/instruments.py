"""Simulating a draw with an instrument, whose treatment has a hidden confounder."""

import numpy as np

from ctbench.contracts import Booleans, Draw, Floats, InstrumentSample


def split_instrument_rows(
    x: Floats,
    rng: np.random.Generator,
    *,
    instrument: Booleans,
    is_treated: Booleans,
    control: Floats,
    effect: Floats,
    errors: Floats,
    test_rows: int,
    known_propensity: float | None = None,
) -> Draw:
    """Return the draw of n rows with the outcomes `control` + `is_treated` × `effect` + `errors`.

    Args:
        x: The covariates, n × d.
        rng: Splits the rows.
        instrument: Whether each row is encouraged to take the treatment (n).
        is_treated: Whether each row takes it (n).
        control: The expected untreated outcome given the covariates (n).
        effect: The effect given the covariates (n).
        errors: The outcome errors (n), with a mean of 0. They may depend on `is_treated`, but not on `instrument`.
        test_rows: The number of test rows.
        known_propensity: The probability of the instrument, if methods receive it.
    """
    sample = InstrumentSample(
        x,
        is_treated.astype(int),
        control + is_treated * effect + errors,
        2,
        instrument=instrument.astype(int),
        instrument_propensity=None if known_propensity is None else np.full(len(x), known_propensity),
    )
    return Draw.split(sample, np.column_stack([control, control + effect]), rng, test=test_rows / len(x))
