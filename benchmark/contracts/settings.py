"""The samples and the method base classes of the settings beyond discrete arms: survival, a dose and an instrument."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ctbench.contracts.method import Method
from ctbench.contracts.sample import Sample
from ctbench.contracts.types import Booleans, Floats, Integers, stored_as

type SurvivalTarget = Literal["rmst", "survival"]


@stored_as("survival_sample")
@dataclass(frozen=True, eq=False, kw_only=True)
class SurvivalSample(Sample):
    """Rows with a right-censored time to an event.

    `y` holds pseudo-outcomes, whose mean given the covariates and the arm is the `target`. Any effect method can learn
    from them, and a `SurvivalMethod` reads `time` and `event` instead.

    Attributes:
        time: Each row's time (n) to the event or to censoring, whichever came first.
        event: Whether the event was observed at `time` (n).
        horizon: The time at which the target is taken.
        target: "rmst" for the restricted mean survival time up to `horizon`, or "survival" for the probability of
            surviving beyond it.
    """

    ROW_FIELDS: ClassVar[tuple[str, ...]] = (*Sample.ROW_FIELDS, "time", "event")
    SETTING: ClassVar[str] = "censored survival"

    time: Floats
    event: Booleans
    horizon: float
    target: SurvivalTarget = "rmst"

    def __post_init__(self) -> None:
        super().__post_init__()
        time, event = self._get_row_array("time", float), self._get_row_array("event", float)
        if not (np.isfinite(time) & (time >= 0)).all():
            raise ValueError("time must be finite and not negative.")
        if not np.isin(event, (0, 1)).all():
            raise ValueError("event must be true or 1 where the event was observed, and otherwise false or 0.")
        if not 0 < self.horizon < np.inf:
            raise ValueError(f"horizon must be a time above 0; found {self.horizon!r}.")
        if self.target not in ("rmst", "survival"):
            raise ValueError(f"target must be 'rmst' or 'survival'; found {self.target!r}.")
        vars(self).update(time=time, event=event.astype(bool))

    def list_observed_arrays(self) -> list[Floats | Integers]:
        return [self.x, self.t, self.time, self.event.astype(int), np.full(len(self), self.horizon)]


@stored_as("dose_sample")
@dataclass(frozen=True, eq=False, kw_only=True)
class DoseSample(Sample):
    """Rows with a continuous dose. Build one with `from_doses`.

    Responses are predicted and scored at the k doses of `grid`, which take the role of arms: `n_arms` is k, and `t` is
    the index of the grid dose that is nearest to each row's own.

    Attributes:
        dose: The dose that each row received (n). It may lie outside the grid.
        grid: The k doses at which responses are predicted, strictly ascending.
    """

    ROW_FIELDS: ClassVar[tuple[str, ...]] = (*Sample.ROW_FIELDS, "dose")
    SETTING: ClassVar[str] = "a continuous dose"

    dose: Floats
    grid: Floats

    def __post_init__(self) -> None:
        super().__post_init__()
        dose, grid = self._get_row_array("dose", float), np.asarray(self.grid, dtype=float)
        if not np.isfinite(dose).all():
            raise ValueError("dose must be finite.")
        if grid.shape != (self.n_arms,) or len(grid) < 2 or not (np.diff(grid) > 0).all():
            raise ValueError(f"Expected grid as n_arms = {self.n_arms} strictly ascending doses, and at least two.")
        vars(self).update(dose=dose, grid=grid)

    @classmethod
    def from_doses(cls, x: Floats, dose: Floats, y: Floats, grid: Floats, **fields: Any) -> Self:
        """Return the sample of n rows with covariates `x` (n × d), `dose` (n) and outcomes `y` (n).

        Args:
            x: The covariates.
            dose: The doses received.
            y: The outcomes.
            grid: The k doses at which responses are predicted, strictly ascending.
            **fields: Other fields of `Sample`, such as `maximize`.
        """
        grid = np.asarray(grid, dtype=float)
        return cls(x, find_nearest_doses(grid, dose), y, len(grid), dose=dose, grid=grid, **fields)

    def list_learnable_arms(self) -> Integers:
        return np.arange(self.n_arms)

    def list_observed_arrays(self) -> list[Floats | Integers]:
        return [self.x, self.dose, self.y]

    def interpolate(self, responses: Floats) -> Floats:
        """Return each row's response at its own dose (n), by linear interpolation of `responses` (n × k) on the grid.

        A dose outside the grid gets the response at the nearest end.
        """
        position = np.interp(self.dose, self.grid, np.arange(self.n_arms))
        rows, lower = np.arange(len(self)), np.minimum(position.astype(int), self.n_arms - 2)
        return np.asarray(responses[rows, lower] + (position - lower) * np.diff(responses, axis=1)[rows, lower])


def find_nearest_doses(grid: Floats, doses: Floats) -> Integers:
    """Return the index in the ascending `grid` (k) of the dose that is nearest to each of `doses` (n)."""
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, doses)


@stored_as("instrument_sample")
@dataclass(frozen=True, eq=False, kw_only=True)
class InstrumentSample(Sample):
    """Rows with a two-valued instrument, whose treatment `t` may have hidden confounders. There are two arms.

    Attributes:
        instrument: Each row's instrument (n): 1 where it encourages arm 1, as an offer does, and otherwise 0.
        instrument_propensity: Each row's probability (n) that `instrument` is 1 if it is known by design, or None.
    """

    ROW_FIELDS: ClassVar[tuple[str, ...]] = (*Sample.ROW_FIELDS, "instrument", "instrument_propensity")
    SETTING: ClassVar[str] = "an instrument"

    instrument: Integers
    instrument_propensity: Floats | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        instrument = self._get_row_array("instrument", float)
        if not np.isin(instrument, (0, 1)).all():
            raise ValueError(f"instrument must hold 0 or 1; found {np.unique(instrument)[:10]}.")
        if self.n_arms != 2:
            raise ValueError(f"An instrument needs n_arms = 2; found {self.n_arms}.")
        if self.instrument_propensity is not None:
            propensity = self._get_row_array("instrument_propensity", float)
            if not ((propensity > 0) & (propensity < 1)).all():
                raise ValueError("instrument_propensity must lie strictly between 0 and 1.")
        vars(self).update(instrument=instrument.astype(np.int64))

    def list_observed_arrays(self) -> list[Floats | Integers]:
        return [*super().list_observed_arrays(), self.instrument]


@stored_as("survival_method_base")
class SurvivalMethod(Method[SurvivalSample]):
    """Base class of methods that learn from times and events.

    An outcome is the sample's `target` at its `horizon`, and an effect is the difference in that target.
    """

    sample_type = SurvivalSample


@stored_as("dose_method_base")
class DoseMethod(Method[DoseSample]):
    """Base class of methods for a continuous dose.

    Implement `predict_outcomes`, whose column j is the expected outcome at the dose `train.grid[j]`. A method that only
    chooses doses implements `predict_policy`, over the same columns.
    """

    sample_type = DoseSample


@stored_as("instrument_method_base")
class InstrumentMethod(Method[InstrumentSample]):
    """Base class of methods that use an instrument.

    Implement `predict_effects`, which returns the effect of the treatment among the compliers with each row's
    covariates.
    """

    sample_type = InstrumentSample
