"""The base class of datasets, and the draws that they generate."""

import hashlib
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ctbench.contracts.sample import Sample
from ctbench.contracts.types import Floats


@dataclass(frozen=True, eq=False)
class Truth:
    """The expected potential outcomes of a simulated draw. Only the scorer reads them, never a method or the tuner.

    Column t of each array is the expected outcome under arm t, without noise.

    Attributes:
        train: The expected potential outcomes of the training rows, n_train × k.
        validation: Those of the validation rows, n_validation × k.
        test: Those of the test rows, n_test × k.
        logging_policy: The true propensity scores of the test rows, n_test × k, or None if they are unknown.
    """

    train: Floats
    validation: Floats
    test: Floats
    logging_policy: Floats | None = None


@dataclass(frozen=True, eq=False)
class Draw:
    """One replication of a dataset, split into three samples. A fold of real data is a draw with no truth.

    Attributes:
        train: The rows on which methods are fitted.
        validation: The rows that score tuning trials and stop training early. A method without early stopping also
            learns from them in its final fit.
        test: The rows on which methods are scored.
        truth: The expected potential outcomes, or None for real data.
        design: The name of the design that generated it, if the dataset is a family of several designs.
    """

    train: Sample
    validation: Sample
    test: Sample
    truth: Truth | None = None
    design: str | None = None

    def compute_checksum(self) -> str:
        """Return 12 hexadecimal digits that identify the data, and that another machine's rounding leaves unchanged."""
        samples = (self.train, self.validation, self.test)
        arrays = [array for sample in samples for array in sample.list_observed_arrays()]
        arrays += [] if self.truth is None else [self.truth.test]
        arrays += [array for array in (self.test.propensity, self.test.clusters) if array is not None]
        sums = [np.abs(array.ravel() + 0.3) @ np.sqrt(np.arange(1, array.size + 1)) for array in arrays]
        return hashlib.sha256(" ".join(f"{total:.8g}" for total in sums).encode()).hexdigest()[:12]

    @classmethod
    def split(
        cls,
        sample: Sample,
        outcomes: Floats,
        rng: np.random.Generator,
        *,
        test: float = 0.3,
        validation: float = 0.2,
        logging_policy: Floats | None = None,
    ) -> Self:
        """Split simulated rows at random into training, validation and test rows.

        Args:
            sample: All n rows.
            outcomes: Their expected potential outcomes, n × k.
            rng: The generator that permutes the rows. Seed it with the draw's number.
            test: The proportion of all rows that become test rows.
            validation: The proportion of the remaining rows that become validation rows.
            logging_policy: The true propensity scores, n × k, which only the scorer sees. To give them to methods
                too, set `Sample.propensity`.

        Returns:
            The draw, with `outcomes` as its truth. Rows that have no `ids` are numbered from 1.

        Raises:
            ValueError: If `outcomes` is not n × k.
        """
        if outcomes.shape != (len(sample), sample.n_arms):
            raise ValueError(f"Expected outcomes as {len(sample)} × {sample.n_arms}; found {outcomes.shape}.")
        if sample.ids is None:
            sample = replace(sample, ids=np.arange(1, len(sample) + 1))
        n_test = round(len(sample) * test)
        n_validation = round((len(sample) - n_test) * validation)
        test_rows, validation_rows, train_rows = np.split(rng.permutation(len(sample)), [n_test, n_test + n_validation])
        test_policy = None if logging_policy is None else logging_policy[test_rows]
        truth = Truth(outcomes[train_rows], outcomes[validation_rows], outcomes[test_rows], test_policy)
        return cls(sample.take(train_rows), sample.take(validation_rows), sample.take(test_rows), truth)


class Dataset:
    """Base class of datasets. Subclass it as a dataclass whose fields are the parameters, and implement `draw`.

    Attributes:
        name: The name in specs, records and leaderboards. It defaults to the name of the plugin's file or class.
        citation: The source of the data or design, for `ctbench show`.
        revision: The version of a built-in dataset. Raise it when a change alters a draw, which marks the published
            records as outdated.
        default_draws: The number of draws that a run makes without `--draws`.
        max_draws: The highest draw number that exists.
    """

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    revision: ClassVar[int] = 1
    default_draws: ClassVar[int] = 10
    max_draws: ClassVar[int] = 100_000

    def draw(self, number: int) -> Draw:
        """Generate one replication. It must be a pure function of the parameters and `number`.

        Args:
            number: The draw's number, from 1 to `max_draws`. Take all randomness from it.

        Returns:
            The draw, which must have training, validation and test rows.
        """
        raise NotImplementedError

    def designs_in_turn(self) -> int:
        """Return the number of designs that successive draws cycle through, which is 1 by default.

        Designs may differ in their rows, arms and kind of outcome. Each `Draw` of a family names its `design`.
        """
        return 1

    def fingerprint(self) -> str:
        """Return text that changes with any file that `draw` reads, so that stored records are then not reused.

        A change to draw 1 is detected without it.
        """
        return ""

    def ranked_by(self) -> str | None:
        """Return the key of the metric that ranks methods on this dataset, or None for the default.

        The default is `pehe` for the goal "effects", `regret` for "policy", and `value_dr` if there is no truth.
        """
        return None
