"""What the checks on covariates need to know of the treatment, in any problem setting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctbench.contracts import Floats, Integers


@dataclass(frozen=True, eq=False)
class Treatment:
    """The treatment of n rows, with its dose or its instrument.

    Attributes:
        t: The arm of each row, or its nearest grid dose. Shape (n,).
        arms: The label of each arm.
        dose: The continuous dose of each row, or None. Shape (n,).
        instrument: The instrument of each row, 0 or 1, or None. Shape (n,).
        instrument_names: The names of the instrument's 0 and 1 in a sentence, such as "offer = yes".
    """

    t: Integers
    arms: Sequence[object]
    dose: Floats | None = None
    instrument: Integers | None = None
    instrument_names: Sequence[str] = ()

    @property
    def assignment(self) -> Integers:
        """What is assumed to be unconfounded (n): the instrument if there is one, and otherwise `t`."""
        return self.t if self.instrument is None else self.instrument

    @property
    def assignment_noun(self) -> str:
        """The word for one value of `assignment` in a message."""
        if self.dose is not None:
            return "dose"
        return "arm" if self.instrument is None else "instrument value"

    @property
    def codes(self) -> Integers:
        """A code for each row (n), which two rows share only if their arm, dose and instrument are all equal."""
        if self.dose is not None:
            return np.unique(self.dose, return_inverse=True)[1]
        return self.t if self.instrument is None else 2 * self.instrument + self.t

    def take(self, rows: Integers) -> Self:
        """Return the treatment of the rows at the indices `rows`."""
        dose = None if self.dose is None else self.dose[rows]
        instrument = None if self.instrument is None else self.instrument[rows]
        return replace(self, t=self.t[rows], dose=dose, instrument=instrument)
