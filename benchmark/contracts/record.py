"""The record of one method on one draw, and the settings under which it was made."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Self, TypedDict

import msgspec

from ctbench.contracts.parameters import ParameterValue
from ctbench.contracts.sample import Goal

# Raise this when a change to the harness moves any score. The pinned tests fail until it is raised.
PROTOCOL = 4

HINDSIGHT_PREFIX = "hindsight_"  # of the diagnostics that `--hindsight` adds
TUNING_DIAGNOSTIC_PREFIXES = (HINDSIGHT_PREFIX, "failed_trials")

type Status = Literal["ok", "failed", "timeout"]


@dataclass(frozen=True)
class Settings:
    """What determines a result besides the method and the data.

    Attributes:
        seed: The run's seed, from which each draw's seed is derived.
        trials: The number of tuning trials, or 0 for an untuned method.
        tune_on: The name of the tuning loss, or None for an untuned method.
        protocol: The version of the harness's tuning and scoring.
    """

    seed: int = 0
    trials: int = 0
    tune_on: str | None = None
    protocol: int = PROTOCOL

    def __str__(self) -> str:
        tuning = f"{self.trials} trials on {self.tune_on}" if self.trials else "untuned"
        return f"{tuning}, seed {self.seed}" if self.seed else tuning

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name."""
        return {"seed": self.seed, "trials": self.trials, "tune_on": self.tune_on, "protocol": self.protocol}


class Series(NamedTuple):
    """The key that the records of one leaderboard row share: they differ only in their draw."""

    dataset: str
    method: str
    settings: Settings
    fingerprint: str


class UntunedFields(TypedDict, total=False):
    """The fields of a tuned record that have other values at the method's defaults."""

    seconds: float
    metrics: dict[str, float]
    params: dict[str, ParameterValue]
    diagnostics: dict[str, float]
    rows: dict[str, list[float]]


@dataclass(frozen=True)
class Record:
    """The result of one method on one draw. Its `series` and `draw` identify it.

    A new field needs a default, which older records take.

    Attributes:
        dataset: The dataset's spec, such as "synthetic:n=500".
        method: The method's spec.
        draw: The draw's number, from 1.
        status: "ok", "failed" or "timeout".
        settings: The seed, the tuning and the protocol.
        fingerprint: A hash of the code, libraries and files that made it.
        goal: The dataset's goal, "effects" or "policy".
        ranked_by: The key of the dataset's ranking metric.
        maximize: Whether a higher outcome is better.
        metrics: The scores on the test rows, by the metric's key.
        params: The method's parameter values after tuning.
        seconds: The time of tuning, fitting and scoring: CPU time, or elapsed time on a GPU.
        fits: The number of fits, tuning trials included.
        error: The cause of a failure or timeout.
        diagnostics: Statistics from the method, the tuner and the scorer.
        dataset_params: The dataset's parameter values, with the draw's `design` in a family.
        data: The draw's checksum.
        provenance: The versions of the libraries, the device, and the command that reproduces the record.
        rows: On real data, each metric's mean in batches of test rows, and under "size" the batches' row counts.
        traits: The draw's sizes and unit-free properties, such as overlap, by which leaderboards are sliced.
        revisions: The revisions of the method and the dataset, if both are built in.
        development: Whether the draw lies beyond the dataset's `default_draws`.
        at_defaults: For a tuned record, the fields that differ at the method's default parameters.
        later_fields: The fields that a later version wrote, kept so that they are written back.
        predictions: The row-level predictions for `--predictions`. They are never stored.
    """

    dataset: str
    method: str
    draw: int
    status: Status
    settings: Settings
    fingerprint: str
    goal: Goal
    ranked_by: str
    maximize: bool
    metrics: dict[str, float] = field(default_factory=dict)
    params: dict[str, ParameterValue] = field(default_factory=dict)
    seconds: float = 0.0
    fits: int = 0
    error: str | None = None
    diagnostics: dict[str, float] = field(default_factory=dict)
    dataset_params: dict[str, ParameterValue] = field(default_factory=dict)
    data: str | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list[float]] = field(default_factory=dict)
    traits: dict[str, float] = field(default_factory=dict)
    revisions: dict[str, int] = field(default_factory=dict)
    development: bool = False
    at_defaults: UntunedFields = field(default_factory=UntunedFields)
    later_fields: dict[str, Any] = field(default_factory=dict)
    predictions: Any = field(default=None, compare=False, repr=False)

    @property
    def series(self) -> Series:
        """The key of its leaderboard row."""
        return Series(self.dataset, self.method, self.settings, self.fingerprint)

    @property
    def is_private(self) -> bool:
        """Whether it comes from a user's table, whose rows could be inferred from it."""
        return "table" in self.provenance

    @property
    def is_published(self) -> bool:
        """Whether it was read as a published result, and not from a store."""
        return "code" in self.provenance

    @property
    def outdated_reason(self) -> str | None:
        """Why a published record must be recomputed, such as "protocol 1", or None if it is current."""
        return self.provenance.get("outdated")

    @property
    def hindsight_scores(self) -> dict[str, float]:
        """The true score of the "best" trial, of the "defaults", and of the trial that each loss would select."""
        names = [name for name in self.diagnostics if name.startswith(HINDSIGHT_PREFIX)]
        return {name.removeprefix(HINDSIGHT_PREFIX): self.diagnostics[name] for name in names}

    def to_untuned(self) -> Self | None:
        """Return the record that `--trials 0` would give, or None if this one does not hold its scores."""
        if not self.at_defaults:
            return None
        settings = replace(self.settings, trials=0, tune_on=None)
        diagnostics = {
            name: value for name, value in self.diagnostics.items() if not name.startswith(TUNING_DIAGNOSTIC_PREFIXES)
        }
        untuned = replace(self, settings=settings, fits=1, diagnostics=diagnostics, at_defaults={})
        return replace(untuned, **self.at_defaults)

    def to_dict(self) -> dict[str, Any]:
        """Return the stored fields by name, as values that JSON can hold."""
        values = {name: getattr(self, name) for name in _STORED_FIELDS}
        return values | {"settings": self.settings.to_dict()} | self.later_fields

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Return the record whose fields are `values`. Unknown keys go to `later_fields`.

        Raises:
            msgspec.ValidationError: If a field is missing or has the wrong type.
        """
        known_fields = {name: value for name, value in values.items() if name in _STORED_FIELDS}
        later_fields = {name: value for name, value in values.items() if name not in _STORED_FIELDS}
        return msgspec.convert({**known_fields, "later_fields": later_fields}, cls)


_STORED_FIELDS = dict.fromkeys(item.name for item in fields(Record) if item.name not in ("later_fields", "predictions"))
