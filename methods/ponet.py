"""PONET, the policy optimisation network: Deep-Treat's second stage without its first.

Equation numbers are those of Atan, Jordon and van der Schaar (2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from optuna.distributions import FloatDistribution
from scipy.special import softmax
from torch import Tensor

from ctbench.contracts import Booleans, Fit, Floats, Goal, parameter
from ctbench.contracts.method import PredictionKind
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.method import StackedMethod, sized_for
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import build_feedback, estimate_propensities, held_out
from ctbench.methods.neural.trainer import Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import fit_standard_scaler

SCHEDULES: dict[Goal, Schedule] = {
    "effects": Schedule(max_steps=1500),
    "policy": Schedule(max_steps=3000, check_every=50, averaging=0.2),
}
LEARNING_RATE_FACTORS: dict[Goal, float] = {"effects": 1, "policy": 4}
DECAY_EXPONENTS: dict[Goal, int] = {"effects": 2, "policy": 1}  # λ₂ is multiplied by `wideness` to this power
DROPOUT_RATES: dict[Goal, float] = {"effects": 0.3, "policy": 0.0}  # as in the paper's two experiments


@stored_as("policy_network")
@dataclass(frozen=True)
class PolicyNetwork(Network):
    """The policy π(t | x): a softmax over one network F(x, t) per arm, each with layer `sizes`.

    Its columns are "x" (d) and the cross-entropy "weights" (k).
    """

    sizes: tuple[int, ...]
    n_arms: int
    is_static = True

    def modules(self) -> dict[str, Mlp]:
        return {"head": Mlp(self.sizes, copies=self.n_arms, dropout=True)}

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        """Return equation 5 (members × rows) in its bounded form, −Σₜ weights[t] × log π(t | x).

        The paper's weights are y / Pr(t | x) at the arm received, and 0 elsewhere.
        """
        return -(batch["weights"] * net("head", batch["x"]).log_softmax(dim=1)).sum(dim=1)


@stored_as("outcome_network")
@dataclass(frozen=True)
class OutcomeNetwork(Network):
    """The outcome network G(x, t) of one arm, with layer `sizes`, trained on that arm's rows.

    Its columns are "x" (d), "y" and the inverse propensity "weight".
    """

    sizes: tuple[int, ...]
    is_static = True
    needs_contiguous_batch = False

    def modules(self) -> dict[str, Mlp]:
        return {"head": Mlp(self.sizes, dropout=True)}

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        """Return the terms of the paper's modified MSE, L₃ (members × rows): (G(x, t) − y)² / Pr(t | x)."""
        residuals = net("head", batch["x"]) - batch["y"]
        return (batch["weight"] * residuals * residuals)[:, 0]


@dataclass
class Ponet(StackedMethod):
    """Deep-Treat's second stage without the first: one network per arm, with inverse propensity weighting.

    On policy datasets it has the paper's policy head, and on effect datasets its outcome heads.
    """

    name = "ponet"
    revision = 2
    citation = "Atan, Jordon and van der Schaar (2018). Deep-Treat. AAAI."
    search_space = {
        "lambda2": FloatDistribution(1e-4, 3e-2, log=True),
        "learning_rate": FloatDistribution(5e-4, 6e-3, log=True),
    }
    takes_weights = True

    lambda2: float = parameter(1e-3, "Weight decay of the heads; scaled up above 25 covariates", at_least=0)
    learning_rate: float = parameter(2e-3, "Adam's learning rate; the policy head uses 4 times this", above=0)
    dropout: float | None = parameter(
        None, "Dropout rate; none means 0.3 for effects, 0 for policies", at_least=0, below=1
    )
    width: int = parameter(50, "Units per hidden layer", at_least=1, at_most=4096)
    layers: int = parameter(2, "Weight layers per head", at_least=1, at_most=16)
    clip: float = parameter(0.1, "Minimum propensity score, relative to the arm's frequency", above=0, at_most=1)

    @classmethod
    def offers(cls, goal: Goal) -> frozenset[PredictionKind]:
        return frozenset({"policy" if goal == "policy" else "outcomes"})

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        clips = [fit.method.clip for fit in fits]
        propensities = estimate_propensities(fits, clips, is_encoded=fits[0].method.raw_covariate_count is not None)
        return [fit.method._build_members(fit, scores) for fit, scores in zip(fits, propensities, strict=True)]

    def _build_members(self, fit: Fit[Self], propensity: Floats) -> list[Member]:
        """Return one member for a policy, or one per arm for effects, since outcome heads share no weights."""
        rows, goal = fit.train.join(held_out(fit)), fit.train.goal
        is_training = np.arange(len(rows)) < len(fit.train)
        sizes = (rows.x.shape[1], *[self.width] * (self.layers - 1), 1)
        schedule = sized_for(fit.train, SCHEDULES[goal])
        learning_rate = self.learning_rate * LEARNING_RATE_FACTORS[goal]
        decay = self.lambda2 * self.wideness(fit.train) ** DECAY_EXPONENTS[goal]
        dropout = DROPOUT_RATES[goal] if self.dropout is None else self.dropout

        def build_member(network: Network, targets: dict[str, Floats], row_mask: Booleans, arm: int) -> Member:
            columns = {"x": rows.x} | targets | get_weight_column(rows)
            training = {name: values[row_mask & is_training] for name, values in columns.items()}
            validation = {name: values[row_mask & ~is_training] for name, values in columns.items()}
            return Member(network, training, validation, (fit.seed, 2, arm), schedule, learning_rate, decay, dropout)

        if goal == "policy":
            weights = build_feedback(fit, propensity).compute_cross_entropy_weights()
            weights /= float(fit.train.compute_mean(weights[is_training].sum(axis=1))) or 1.0
            return [build_member(PolicyNetwork(sizes, rows.n_arms), {"weights": weights}, np.full(len(rows), True), 0)]

        self.outcome_scalers, members = [], []
        for arm in range(rows.n_arms):
            inverse_propensity, arm_mask = 1 / propensity[:, arm], rows.t == arm
            training_mask = arm_mask & is_training
            sampling_weights = None if rows.weights is None else rows.weights[training_mask]
            scaler = fit_standard_scaler(rows.y[training_mask], sampling_weights)
            mean_weight = np.average(inverse_propensity[training_mask], weights=sampling_weights)
            targets = {"y": scaler.apply(rows.y), "weight": inverse_propensity / mean_weight}
            self.outcome_scalers.append(scaler)
            members.append(build_member(OutcomeNetwork(sizes), targets, arm_mask, arm))
        return members

    def predict_outcomes(self, x: Floats) -> Floats:
        x, heads = self.scaler.apply(x), zip(self.outcome_scalers, self.networks, strict=True)
        return np.hstack([outcome_scaler.undo(network("head", x)) for outcome_scaler, network in heads])

    def predict_policy(self, x: Floats) -> Floats:
        return np.asarray(softmax(self.networks[0]("head", self.scaler.apply(x)), axis=1))
