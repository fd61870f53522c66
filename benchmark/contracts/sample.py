"""Observed rows, which are all the data that a method sees, and their standardisation."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from ctbench.contracts.objective import Objective
from ctbench.contracts.types import Booleans, Floats, Integers, stored_as

type Goal = Literal["effects", "policy"]
type ColumnKind = Literal["binary", "continuous"]
type OutcomeKind = Literal["binary", "zero_inflated", "continuous"]


@stored_as("sample")
@dataclass(frozen=True, eq=False)
class Sample:
    """The covariates, arms and outcomes of n observed rows. `len(sample)` is n.

    `kinds` and `outcome_kind` are inferred if they are not given, and every subset of the sample inherits them.

    Attributes:
        x: The covariates, n × d finite floats: encoded and imputed, but not scaled.
        t: The arm that each row received (n), from 0 to k − 1. Arm 0 is the control.
        y: The observed outcomes, n finite floats.
        n_arms: The number of arms, k.
        maximize: Whether a higher outcome is better.
        kinds: For each column of `x`, "binary" if it takes at most two values, and otherwise "continuous".
        goal: "effects" if methods are to estimate effects, or "policy" if they are to choose arms.
        propensity: The propensity scores (n × k) if they are known by design, as in a trial. Otherwise None, and a
            method that needs them estimates them.
        clusters: Each row's cluster (n), or None if the rows are independent. A method that holds rows out should
            keep each cluster on one side.
        ids: Each row's number in its source (n), which identifies it in a file of predictions, or None.
        outcome_kind: "binary" for 0/1 outcomes, "zero_inflated" for non-negative ones that include 0, and otherwise
            "continuous".
        weights: The sampling weights (n), all above 0, or None. Only a method that sets `takes_weights` sees them.
        costs: Each arm's cost in the outcome's units, or an empty tuple if all arms are free.
        budget: The largest share of rows that may receive an arm other than the control.
        has_binary_pseudo_outcomes: Whether `y` holds pseudo-outcomes of a 0/1 outcome with missing values. Only rows
            that score a method have them.
        level_columns: The indices of the columns of `x` that hold the log size of a categorical level. Each is
            followed by k − 1 columns with the level's shares of arms 1 to k − 1.

    Raises:
        ValueError: If the shapes disagree, `x` or `y` is not finite, or an arm, a weight or the goal is invalid.
    """

    ROW_FIELDS: ClassVar[tuple[str, ...]] = ("x", "t", "y", "propensity", "clusters", "ids", "weights")
    SETTING: ClassVar[str] = "discrete arms"  # the problem setting's name in messages

    x: Floats
    t: Integers
    y: Floats
    n_arms: int
    maximize: bool = True
    kinds: tuple[ColumnKind, ...] = ()
    goal: Goal = "effects"
    propensity: Floats | None = None
    clusters: Integers | None = None
    ids: Integers | None = None
    outcome_kind: OutcomeKind = cast(OutcomeKind, None)
    weights: Floats | None = None
    costs: tuple[float, ...] = ()
    budget: float = 1.0
    has_binary_pseudo_outcomes: bool = False
    level_columns: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        x, t, y = np.asarray(self.x, dtype=float), np.asarray(self.t), np.asarray(self.y, dtype=float)
        if x.ndim != 2 or t.shape != (len(x),) or y.shape != (len(x),):
            raise ValueError(f"Expected x as n × d with t and y of length n; found {x.shape}, {t.shape}, {y.shape}.")
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise ValueError("x and y must be finite: impute missing covariates and drop rows with no outcome.")
        if not ((t >= 0) & (t < self.n_arms) & (t % 1 == 0)).all():
            raise ValueError(f"t must hold integers from 0 to {self.n_arms - 1}; found {np.unique(t)[:10]}.")
        if self.propensity is not None and self.propensity.shape != (len(x), self.n_arms):
            raise ValueError(f"Expected propensity as {len(x)} × {self.n_arms}; found {self.propensity.shape}.")
        if self.clusters is not None and self.clusters.shape != (len(x),):
            raise ValueError(f"Expected a cluster for each of {len(x)} rows; found {self.clusters.shape}.")
        if self.weights is not None and not (self.weights.shape == (len(x),) and (self.weights > 0).all()):
            raise ValueError(f"Expected a weight above 0 for each of {len(x)} rows.")
        if self.goal not in ("effects", "policy"):
            raise ValueError(f"goal must be 'effects' or 'policy'; found {self.goal!r}.")
        values = {"x": x, "t": t.astype(np.int64, copy=False), "y": y, "kinds": self.kinds or _infer_column_kinds(x)}
        if not _is_compatible(self.outcome_kind, y):  # not given, or inherited from an outcome that has been replaced
            values["outcome_kind"] = infer_outcome_kind(y)
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def objective(self) -> Objective:
        """The direction, costs and budget by which arms are recommended."""
        return Objective(self.maximize, self.costs, self.budget)

    @property
    def has_rate_outcome(self) -> bool:
        """Whether the mean outcome is a probability."""
        return self.outcome_kind == "binary" or self.has_binary_pseudo_outcomes

    @property
    def reward(self) -> Floats:
        """The outcomes (n), negated unless `maximize`, so that more is better."""
        return self.objective.sign * self.y

    @property
    def relative_weights(self) -> Floats:
        """The sampling weights (n) scaled to a mean of 1, or ones if there are none."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

    def compute_mean(self, values: ArrayLike) -> Floats:
        """Return the mean of `values` (n × ...) over the rows, weighted by the sampling weights."""
        return np.asarray(np.average(np.asarray(values), axis=0, weights=self.weights))

    def apply_costs(self) -> Self:
        """Return a sample with no `costs`, whose outcomes are worse by the cost of the arm that each row received."""
        if not self.costs:
            return self
        return replace(self, y=self.y - self.objective.sign * np.take(self.costs, self.t), costs=())

    def list_learnable_arms(self) -> Integers:
        """Return the arms whose outcomes a method can learn from these rows, ascending: those that a row received."""
        return np.unique(self.t)

    def list_observed_arrays(self) -> list[Floats | Integers]:
        """Return the arrays that were observed and not estimated, each with an entry for each row."""
        return [self.x, self.t, self.y]

    def get_row_arrays(self) -> dict[str, Any]:
        """Return the arrays that have an entry for each row, by field name, without those that are None."""
        return {name: getattr(self, name) for name in self.ROW_FIELDS if getattr(self, name) is not None}

    def to_plain_sample(self) -> Sample:
        """Return the same rows as a `Sample`, without the fields that another setting's class adds."""
        return Sample(**{field.name: getattr(self, field.name) for field in fields(Sample)})

    def take(self, rows: Integers | Booleans) -> Self:
        """Return a copy of some rows.

        Args:
            rows: Their indices, which may repeat, or a boolean mask of length n.
        """
        return replace(self, **{name: values[rows] for name, values in self.get_row_arrays().items()})

    def join(self, other: Sample) -> Self:
        """Return these rows followed by another sample's.

        Args:
            other: A sample with the same columns and arms. An optional array that only one of the two has is dropped.
        """
        first, second = self.get_row_arrays(), other.get_row_arrays()
        joined: dict[str, Any] = dict.fromkeys(first)
        joined |= {name: np.concatenate([first[name], second[name]]) for name in first.keys() & second.keys()}
        return replace(self, **joined)

    def select_arms(self, arms: Integers) -> Self:
        """Return a copy of the rows of some arms, with any propensity scores conditioned on those arms.

        Args:
            arms: The arms to keep, ascending. They are renumbered from 0.
        """
        rows = np.isin(self.t, arms)
        arrays = {name: values[rows] for name, values in self.get_row_arrays().items()}
        arrays["t"] = np.searchsorted(arms, arrays["t"])
        if self.propensity is not None:
            propensities = arrays["propensity"][:, arms]
            arrays["propensity"] = propensities / propensities.sum(axis=1, keepdims=True)
        return replace(self, n_arms=len(arms), costs=self.objective.select_arms(arms).costs, **arrays)

    def _get_row_array(self, name: str, dtype: type) -> Floats:
        """Return the field `name` as an array of `dtype`, or raise `ValueError` unless it has an entry for each row."""
        values: Floats = np.asarray(getattr(self, name), dtype=dtype)
        if values.shape != (len(self),):
            raise ValueError(f"Expected {name} of length {len(self)}; found shape {values.shape}.")
        return values


def infer_outcome_kind(y: Floats) -> OutcomeKind:
    """Return "binary" if `y` (n) holds only 0 and 1, "zero_inflated" if its minimum is 0, and else "continuous"."""
    if _is_compatible("binary", y):
        return "binary"
    return "zero_inflated" if y.min() == 0 else "continuous"


def _is_compatible(kind: OutcomeKind, y: Floats) -> bool:
    """Return whether `y` could be some of the outcomes of a sample of this `kind`."""
    if kind == "binary":
        return bool(((y == 0) | (y == 1)).all())
    if kind == "zero_inflated":
        return bool((y >= 0).all())
    return kind == "continuous"


def _infer_column_kinds(x: Floats) -> tuple[ColumnKind, ...]:
    is_extreme = (x == x.min(axis=0, initial=np.inf)) | (x == x.max(axis=0, initial=-np.inf))
    return tuple("binary" if is_binary else "continuous" for is_binary in is_extreme.all(axis=0))


@stored_as("scaler")
@dataclass(frozen=True, eq=False)
class Scaler:
    """An affine transformation of each column, fitted on training rows.

    Attributes:
        center: The value that is subtracted from each column.
        scale: The value by which each centred column is divided.
    """

    center: Floats
    scale: Floats

    @classmethod
    def standard(cls, values: Floats) -> Self:
        """Return the scaler that gives each column of `values` (n or n × d) mean 0 and standard deviation 1.

        A constant column is only centred.
        """
        return cls(values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0))

    @classmethod
    def from_covariates(cls, sample: Sample, constant_scale: float = 1.0) -> Self:
        """Return the scaler that standardises the covariates of `sample`.

        A binary column is divided by its range, so that a rare value is no outlier, and a constant column by
        `constant_scale`.
        """
        ranges = np.ptp(sample.x, axis=0)
        scale = np.where(np.array(sample.kinds) == "binary", ranges, sample.x.std(axis=0))
        return cls(sample.x.mean(axis=0), np.where(ranges > 0, scale, constant_scale))

    def apply(self, values: Floats) -> Floats:
        """Return `values` centred and scaled."""
        return (values - self.center) / self.scale

    def undo(self, values: Floats) -> Floats:
        """Return the scaled `values` in their original units."""
        return values * self.scale + self.center


IDENTITY_SCALER = Scaler(np.zeros(1), np.ones(1))
