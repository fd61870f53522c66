"""The base class of methods, and the types of its hooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from ctbench.contracts.external import ExternalSoftware
from ctbench.contracts.rules import Rule
from ctbench.contracts.sample import Goal, OutcomeKind, Sample
from ctbench.contracts.types import Floats, stored_as

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution
else:
    BaseDistribution = Any

type PredictionKind = Literal["draws", "outcomes", "effects", "policy", "intervals"]

PREDICTION_HOOKS: dict[PredictionKind, str] = {
    "draws": "sample_outcomes",
    "outcomes": "predict_outcomes",
    "effects": "predict_effects",
    "policy": "predict_policy",
    "intervals": "predict_intervals",
}


@stored_as("limits")
@dataclass(frozen=True)
class Limits:
    """The data to which a method applies. On other data it is skipped with the reason, and does not fail.

    Attributes:
        max_arms: The largest number of arms, or None for no limit.
        max_rows: The largest number of training and validation rows together, or None for no limit.
        outcomes: The kinds of outcome that it accepts, among "binary", "zero_inflated" and "continuous".
    """

    max_arms: int | None = None
    max_rows: int | None = None
    outcomes: tuple[OutcomeKind, ...] = ("binary", "zero_inflated", "continuous")

    def get_skip_reason(self, n_arms: int, n_rows: int, outcome_kind: OutcomeKind) -> str | None:
        """Return which limit the data exceeds, or None if the method applies.

        Args:
            n_arms: The number of arms.
            n_rows: The number of training and validation rows.
            outcome_kind: The sample's `outcome_kind`.
        """
        if self.max_arms is not None and n_arms > self.max_arms:
            return f"it takes at most {self.max_arms} arms, not {n_arms}"
        if self.max_rows is not None and n_rows > self.max_rows:
            return f"it takes at most {self.max_rows:,} rows, not {n_rows:,}"
        if outcome_kind not in self.outcomes:
            return f"it takes {' or '.join(self.outcomes)} outcomes, not {outcome_kind} ones"
        return None


@stored_as("intervals")
@dataclass(frozen=True, eq=False)
class Intervals:
    """95% confidence or credible intervals for n rows' effects against arm 0.

    Attributes:
        low: The lower bounds of each row's conditional average treatment effects (CATE), n × (k − 1).
        high: Their upper bounds, n × (k − 1).
        average_low: The lower bounds of the average treatment effects (ATE) over the same n rows, of length k − 1.
        average_high: Their upper bounds, of length k − 1.
    """

    low: Floats
    high: Floats
    average_low: Floats
    average_high: Floats

    @classmethod
    def from_draws(cls, effects: Floats) -> Self:
        """Return equal-tailed intervals, between the 2.5% and 97.5% quantiles.

        Args:
            effects: Posterior or bootstrap draws of the effects, draws × n × (k − 1).
        """
        low, high = np.quantile(effects, [0.025, 0.975], axis=0, method="median_unbiased")
        average_low, average_high = np.quantile(effects.mean(axis=1), [0.025, 0.975], axis=0, method="median_unbiased")
        return cls(low, high, average_low, average_high)

    @classmethod
    def from_standard_errors(cls, effects: Floats, standard_error: Floats, average_standard_error: Floats) -> Self:
        """Return normal intervals, of 1.96 standard errors on each side of the estimates.

        Args:
            effects: The estimated effects, n × (k − 1).
            standard_error: Their standard errors, n × (k − 1).
            average_standard_error: The standard errors of their means over the rows, of length k − 1.
        """
        margin, average_margin, average = 1.96 * standard_error, 1.96 * average_standard_error, effects.mean(axis=0)
        return cls(effects - margin, effects + margin, average - average_margin, average + average_margin)


@stored_as("fit_arguments")
@dataclass(frozen=True, eq=False)
class Fit[M: "Method", S: Sample = Any]:
    """A method and the arguments of its `fit`: one item of the sequence that `Method.fit_many` receives.

    Attributes:
        method: The instance to fit in place, with its parameters set.
        train: The training rows.
        validation: The validation rows if the method sets `early_stopping`, and otherwise None.
        seed: The source of all of this fit's randomness.
    """

    method: M
    train: S
    validation: S | None
    seed: int


@stored_as("method_base")
class Method[S: Sample = Any]:
    """Base class of methods. Subclass it as a dataclass whose fields are the parameters.

    Implement `fit` and the most informative prediction that the method has. The harness derives the others in the
    order `sample_outcomes`, `predict_outcomes`, `predict_effects`, `predict_policy`, and a hook that is implemented
    overrides the derived prediction. In the shapes below, n counts rows, d covariates and k arms.

    Attributes:
        name: The name in specs, records and leaderboards. It defaults to the name of the plugin's file or class.
        citation: The paper or software to credit, for `ctbench show`.
        revision: The version of a built-in method. Raise it when a change moves a score, which marks the published
            records as outdated.
        search_space: An Optuna distribution for each parameter that the tuner may vary. If it is empty, the method is
            not tuned. The first trial always uses the defaults.
        limits: The data to which the method applies.
        same_as: For a kind of outcome, the name of a method that it then equals. A run that has both skips this one.
        naive: Whether it is a baseline that does not adjust for confounding. `ctbench check` then omits that check.
        predicts_no_effect: Whether its effects are always 0. `ctbench check` then requires that, in place of the
            planted effects.
        takes_weights: Whether `fit` uses `train.weights`. If not, a weighted sample is resampled for it.
        early_stopping: Whether `fit` receives the validation rows. If not, they join the training rows of the final
            fit.
        uses_gpu: Whether `device` may name a GPU.
        cost: Approximate CPU seconds for one fit on 1,000 rows of 20 covariates with two arms. It orders the work of
            a run, and affects no result.
        external: The script and environment of a method that `from_command` made, and otherwise None.
        sample_type: The class of the samples that `fit` needs, which names the method's problem setting.
        device: The torch device on which to compute, such as "cuda:0". The harness sets it before `fit`.
        is_trial: Whether this fit is a tuning trial whose model will be discarded, so that it may take shortcuts such
            as fewer trees. The harness sets it before `fit`.
    """

    name: ClassVar[str]
    citation: ClassVar[str] = ""
    revision: ClassVar[int] = 1
    search_space: ClassVar[Mapping[str, BaseDistribution]] = {}
    limits: ClassVar[Limits] = Limits()
    same_as: ClassVar[Mapping[OutcomeKind, str]] = {}
    naive: ClassVar[bool] = False
    predicts_no_effect: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    early_stopping: ClassVar[bool] = False
    uses_gpu: ClassVar[bool] = False
    cost: ClassVar[float] = 1.0
    external: ClassVar[ExternalSoftware | None] = None
    sample_type: ClassVar[type[Sample]] = Sample

    device = "cpu"
    is_trial = False

    def fit(self, train: S, validation: S | None, seed: int) -> None:
        """Fit the method, and store what it learns on `self`.

        Args:
            train: The training rows, in the user's units. There are at least two arms, and each has at least one
                row. Leave its arrays unchanged.
            validation: The validation rows if `early_stopping` is set, and otherwise None.
            seed: The source of all randomness. Two fits with the same seed must give the same predictions.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement fit(train, validation, seed).")

    @classmethod
    def fit_many(cls, fits: Sequence[Fit[Self]]) -> None:
        """Fit several instances in place. Override it if fitting them together is cheaper than a loop.

        Args:
            fits: Each instance with the arguments of its `fit`. They may differ in parameters and in rows, and none
                may influence another's result.
        """
        for fit in fits:
            fit.method.fit(fit.train, fit.validation, fit.seed)

    def sample_outcomes(self, x: Floats) -> Floats:
        """Return posterior or bootstrap draws of the expected potential outcomes. Intervals are derived from them.

        Args:
            x: The covariates, n × d.

        Returns:
            An array of draws × n × k.
        """
        raise NotImplementedError

    def predict_outcomes(self, x: Floats) -> Floats:
        """Return the expected potential outcomes, in the outcome's units. For a 0/1 outcome they are probabilities.

        Args:
            x: The covariates, n × d. A row's prediction must not depend on the other rows.

        Returns:
            An array of n × k, whose column t is the expected outcome under arm t.
        """
        raise NotImplementedError

    def predict_effects(self, x: Floats) -> Floats:
        """Return the conditional average treatment effects (CATE) against arm 0, whatever `maximize` is.

        Args:
            x: The covariates, n × d.

        Returns:
            An array of n × (k − 1), whose column t − 1 is the expected outcome under arm t minus that under arm 0.
        """
        raise NotImplementedError

    def predict_policy(self, x: Floats) -> Floats:
        """Return the probability of assigning each arm. It is the only prediction that depends on `train.maximize`.

        Args:
            x: The covariates, n × d.

        Returns:
            An array of n × k whose rows sum to 1. The most probable arm is the recommended one.
        """
        raise NotImplementedError

    def predict_intervals(self, x: Floats) -> Intervals:
        """Return 95% confidence or credible intervals for the effects.

        Args:
            x: The covariates, n × d.

        Returns:
            The intervals for each row's effects, and for their average over these n rows.
        """
        raise NotImplementedError

    def decision_rule(self) -> Rule | None:
        """Return the fitted policy as nested `ctbench.contracts.rules.Split` objects, or None if it is not a tree.

        `ctbench fit` prints the rule with the user's names for the covariates and arms.
        """
        return None

    def input_files(self) -> Sequence[str | Path]:
        """Return the files or directories that the method reads, such as a checkpoint.

        If one of them changes, the method's stored records are not reused.
        """
        return ()

    def diagnostics(self) -> dict[str, float]:
        """Return named statistics of the fit, such as R-hat. The finite ones are kept in its record."""
        return {}

    @classmethod
    def offers(cls, goal: Goal) -> frozenset[PredictionKind]:
        """Return the kinds of prediction that the method implements. Override it only if they depend on `goal`.

        Args:
            goal: The sample's goal, "effects" or "policy".

        Returns:
            A subset of "draws", "outcomes", "effects", "policy" and "intervals". By default it holds the kinds whose
            hooks the class overrides.
        """
        hooks = PREDICTION_HOOKS.items()
        return frozenset(kind for kind, hook in hooks if getattr(cls, hook) is not getattr(Method, hook))

    @classmethod
    def get_prediction_kinds(cls, goal: Goal) -> frozenset[PredictionKind]:
        """Return the kinds of prediction that the method implements under `goal`, and those derived from them."""
        kinds = set(cls.offers(goal))
        if "draws" in kinds:
            kinds |= {"intervals", "outcomes"}
        if "outcomes" in kinds:
            kinds.add("effects")
        if "effects" in kinds:
            kinds.add("policy")
        return frozenset(kinds)

    @classmethod
    def has_fit_many(cls) -> bool:
        """Return whether the method overrides `fit_many`, so that the harness hands it stacks of several fits."""
        return next(base for base in cls.__mro__ if "fit_many" in vars(base)) is not Method
