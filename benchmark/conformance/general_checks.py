"""The conformance checks that are the same in every problem setting. A check's docstring is its printed title."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np

from ctbench.problems.checks import SEED, Checks, NotApplicable, require
from ctbench.registry import Spec
from ctbench.runner.compute import build_profile
from ctbench.tuning.fitting import Candidate, Fitter

MAX_CORNERS = 8


class DrawChecks(Checks):
    """The checks that every dataset must pass."""

    spec: Spec

    def check_shapes(self) -> None:
        """A draw's parts agree in their columns, arms and direction."""
        build_profile(self.spec, 1)
        samples = (self.draw.train, self.draw.validation, self.draw.test)
        formats = {(sample.x.shape[1], sample.n_arms, sample.maximize, sample.goal) for sample in samples}
        require(len(formats) == 1, f"Found (columns, arms, maximize, goal) of {sorted(formats)}. Split one Sample.")
        require(len(np.unique(self.draw.train.t)) > 1, "The training rows have one arm. Assign at least two.")

    def check_repeatable(self) -> None:
        """A draw depends on its number alone."""
        first_checksum = self.draw.compute_checksum()
        second_checksum = self.make_draw(2).compute_checksum() if self.spec.build().max_draws > 1 else None
        require(
            self.make_draw(1).compute_checksum() == first_checksum,
            "Draw 1 gave other data the second time. Take all randomness from np.random.default_rng(number).",
        )
        message = "Draws 1 and 2 are identical, so intervals would be too narrow. Seed by the draw's number."
        require(second_checksum != first_checksum, message)

    def check_held_out(self) -> None:
        """Test rows are not among the training rows."""
        training_rows, test_rows = (
            [row.tobytes() for row in np.column_stack(sample.list_observed_arrays())]
            for sample in (self.draw.train.join(self.draw.validation), self.draw.test)
        )
        distinct_rows = set(training_rows)
        if len(distinct_rows) < 0.9 * len(training_rows):
            raise NotApplicable("its rows often coincide")
        share = np.mean([row in distinct_rows for row in test_rows])
        require(share < 0.3, f"{share:.0%} of the test rows are also training rows. Use Draw.split.")


def check_corners(checks: Checks) -> None:
    """The corners of the search space work."""
    if not (search_space := checks.spec.get_search_space()):
        raise NotApplicable("it has no search space")
    draw, method, corners = checks.draw, type(checks.spec.build()), _list_corners(search_space)
    validation = draw.validation if method.early_stopping else None
    fitter = Fitter(method, checks.spec.build, extend_deadline=checks.extend_deadline)
    attempts = fitter.fit([Candidate(corner, draw.train, validation, SEED) for corner in corners])
    for corner, attempt in zip(corners, attempts, strict=True):
        message = attempt.error
        try:
            if attempt.model:
                attempt.model.predict(draw.test.x)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
        require(not message, f"At {corner}: {message} Narrow the search space, or handle these values.")


def _list_corners(space: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return every corner of a small space or, of a larger one, a sample that has each extreme of each parameter."""
    extremes = [list(getattr(values, "choices", None) or (values.low, values.high)) for values in space.values()]
    if np.prod([len(values) for values in extremes], dtype=float) <= MAX_CORNERS:
        return [dict(zip(space, corner, strict=True)) for corner in product(*extremes)]
    rng, random_count = np.random.default_rng(0), max(MAX_CORNERS - 2, *map(len, extremes))
    orders = [[0, len(values) - 1, *rng.permutation(random_count) % len(values)] for values in extremes]
    columns = [[values[index] for index in order] for values, order in zip(extremes, orders, strict=True)]
    return [dict(zip(space, corner, strict=True)) for corner in zip(*columns, strict=True)]
