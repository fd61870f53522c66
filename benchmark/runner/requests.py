"""What a user asks to run, and the validation of the options that needs no plugin."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.problems import LOSSES
from ctbench.registry import SpecLike

DEFAULT_TRIALS = 12
DEFAULT_TIMEOUT = 3600.0
MAX_TRIALS = 10_000
MAX_JOBS = 1024


@dataclass(frozen=True)
class Request:
    """A request to run every method on every dataset.

    Attributes:
        methods: Specs, files, classes or instances of methods, or "all".
        datasets: The same for datasets.
        draws: A count, a range such as "11-20", or None for each dataset's `default_draws`.
        trials: The number of tuning trials on each draw.
        tune_on: The name of the tuning loss, or None for the default of each dataset's ranking metric.
        seed: The seed from which each draw's seed is derived.
        hindsight: Whether to record the true score of the trial that each loss would select.
        exclude: The names to leave out of `methods`.
    """

    methods: Sequence[SpecLike]
    datasets: Sequence[SpecLike]
    draws: int | str | range | None = None
    trials: int = DEFAULT_TRIALS
    tune_on: str | None = None
    seed: int = 0
    hindsight: bool = False
    exclude: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.methods:
            raise UsageError("Name a method with --method, or use --suite. `ctbench list` shows the choices.")
        if not self.datasets:
            raise UsageError("Name a dataset with --dataset, or use --suite. `ctbench list` shows the choices.")
        parse_draws(self.draws)
        check_tuning(self.trials, self.tune_on, self.seed)


def check_tuning(trials: object, tune_on: object, seed: object) -> None:
    """Raise `UsageError` unless `trials`, `tune_on` and `seed` are valid values of those options."""
    check_integer("--trials", trials, 0, MAX_TRIALS)
    check_integer("--seed", seed, 0, 2**32 - 1)
    if tune_on is not None and tune_on not in list(LOSSES):
        raise build_unknown_name_error("tuning loss", str(tune_on), LOSSES)


def parse_draws(draws: int | str | range | None) -> range | None:
    """Return the draw numbers of `draws`, which is a count N, text "A-B" or a range. None is returned as it is."""
    if draws is None:
        return None
    numbers = draws
    if not isinstance(numbers, range):
        match = re.fullmatch(r"\s*(?:(\d{1,9})\s*[-–]\s*)?(\d{1,9})\s*", str(numbers))
        numbers = range(int(match[1] or 1), int(match[2]) + 1) if match else range(0)
    if not numbers or numbers.start < 1 or numbers.step < 1:
        raise UsageError(f"--draws must be a count N of at least 1, or a range A-B from 1 up; found {draws}.")
    return numbers


def check_integer(option: str, value: object, low: int, high: int) -> None:
    """Raise a `UsageError` that names `option` unless `value` is an integer from `low` to `high`, inclusive."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{option} must be a whole number from {low} to {high:,}; found {value!r}.")


def check_timeout(timeout: object) -> None:
    """Raise `UsageError` unless `timeout` is a number of seconds above 0."""
    if not (isinstance(timeout, Real) and float(timeout) > 0):
        raise UsageError(f"--timeout must be a number of seconds above 0; found {timeout!r}.")


def parse_shard(text: str | None) -> tuple[int, int]:
    """Return the index from 0 and the count of the shard that `text` writes as "I/N". None is the only shard."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", "1/1" if text is None else str(text))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard must be I/N with I from 1 to N, such as 2/8; found {text!r}.")
    return int(match[1]) - 1, int(match[2])
