"""The base class of conformance checks, and the outcomes of a check."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ctbench.contracts import Draw, Floats

type Check = Callable[[Any], None]  # of a `Checks` instance; its docstring is the title that `ctbench check` prints

SEED = 7  # of the fits of a method


class Violation(Exception):
    """A check failed. The message says what was found and what to fix."""


class NotApplicable(Exception):
    """A check does not apply to the plugin. The message says why."""


class PluginSpec(Protocol):
    """What checks need of the spec of a method or dataset."""

    def build(self, **params: Any) -> Any:
        """Return an instance with the spec's parameters and `params`."""

    def get_search_space(self) -> dict[str, Any]:
        """Return a method's search space, without the parameters that the spec fixes."""


class Checks:
    """The checks of one plugin, with the fits or draws that they share. Each `check_` method is one `Check`.

    Attributes:
        spec: The plugin.
        extend_deadline: Called with a number of fits or draws before they start, to allow each one its timeout.
    """

    def __init__(self, spec: PluginSpec) -> None:
        self.spec = spec
        self.extend_deadline: Callable[[int], None] = lambda fit_count: None

    @classmethod
    def list_checks(cls) -> list[Check]:
        """Return the checks that this class defines, in the order written."""
        return [check for name, check in vars(cls).items() if name.startswith("check_")]

    @cached_property
    def draw(self) -> Draw:
        """A dataset's draw 1. The checks of methods override it with data on which the method can be fitted."""
        return self.make_draw(1)

    def make_draw(self, number: int) -> Draw:
        """Return the dataset's draw `number`, from a new instance."""
        self.extend_deadline(1)
        draw: Draw = self.spec.build().draw(number)
        return draw

    def require_truth(self) -> Floats:
        """Return the truth (n × k) of the training, validation and test rows of `draw`, if it is well formed."""
        draw, truth = self.draw, self.draw.truth
        if truth is None:
            raise NotApplicable("it has no truth")
        parts = (truth.train, truth.validation, truth.test)
        for sample, outcomes in zip((draw.train, draw.validation, draw.test), parts, strict=True):
            shape = (len(sample), sample.n_arms)
            require(outcomes.shape == shape, f"The truth must be n × k, {shape}; found {outcomes.shape}.")
            require(np.isfinite(outcomes).all(), "The truth has NaN or infinite values. Give all of a row's outcomes.")
        return np.concatenate(parts)


def require(condition: object, message: str) -> None:
    """Raise a `Violation` with `message` unless `condition` is true."""
    if not condition:
        raise Violation(message)
