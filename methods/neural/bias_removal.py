"""Deep-Treat's first stage, the bias-removing auto-encoder, and the base class of methods on its representation.

Equation numbers are those of Atan, Jordon and van der Schaar (2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import torch
from optuna.distributions import FloatDistribution
from torch import Tensor

from ctbench.contracts import Fit, Floats, Goal, Method, Sample, parameter
from ctbench.contracts.method import PredictionKind
from ctbench.contracts.parameters import get_parameters
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.method import IHDP_COVARIATE_COUNT, StackedMethod, compute_covariate_ratio
from ctbench.methods.neural.network import Batch, Forward, Mlp, Network
from ctbench.methods.neural.propensity import held_out, maximise_likelihood
from ctbench.methods.neural.trainer import SAMPLING_WEIGHT, Member, Schedule, get_weight_column
from ctbench.methods.preprocessing import sum_weights_by_arm

# A `min_delta` of 0.01 is 1% of one scaled covariate's variance.
SCHEDULE = Schedule(
    batch_size=64, max_steps=300, check_every=10, early_stopping_rounds=8, averaging=1.0, min_delta=0.01
)
LEARNING_RATE = 3e-3
MAX_REFIT_ROWS, REFIT_PENALTY, REFIT_ITERATIONS = 2048, 1.0, 6
PAPER_ENCODER_SIZES: dict[Goal, tuple[int, ...]] = {"effects": (50, 50), "policy": (25,)}


@stored_as("autoencoder_network")
@dataclass(frozen=True)
class AutoEncoder(Network):
    """The encoder Φ, the decoder Ψ and the logistic regression Pr(T | Φ(x)) of Deep-Treat's first stage.

    Its columns are "x" (d), the one-hot "arm" (k) and the "marginal" distribution Pr(T) (k).

    Attributes:
        sizes: The encoder's layer sizes, from the input to the representation.
        n_arms: k.
        refit_row_count: The number of training rows on which the logistic regression is refitted.
    """

    sizes: tuple[int, ...]
    n_arms: int
    refit_row_count: int
    is_static = True

    def modules(self) -> dict[str, Mlp]:
        return {
            "encoder": Mlp(self.sizes),
            "decoder": Mlp(self.sizes[::-1]),
            "logistic": Mlp((self.sizes[-1], self.n_arms)),
        }

    def sample_initial_matrices(self, rng: np.random.Generator) -> list[Floats]:
        """Return a random rotation and its inverse, so that training distorts the representation only to remove bias.

        Hidden units come in pairs of opposite sign, which together are the identity: relu(z) − relu(−z) = z.
        """
        if len(self.sizes) == 2 and self.sizes[0] == self.sizes[1] > IHDP_COVARIATE_COUNT:
            # Few of many covariates matter, and a rotation would mix those few into every unit.
            return [np.eye(self.sizes[0]), np.eye(self.sizes[0]), np.zeros((self.n_arms, self.sizes[0]))]
        dimensions = [self.sizes[0], *(width // 2 for width in self.sizes[1:-1]), self.sizes[-1]]
        encoder = []
        for depth, (input_size, output_size) in enumerate(pairwise(dimensions)):
            rotation = np.linalg.qr(rng.standard_normal((max(input_size, output_size), min(input_size, output_size)))).Q
            matrix = rotation if output_size >= input_size else rotation.T
            if depth > 0:
                matrix = np.hstack([matrix, -matrix])
            encoder.append(np.vstack([matrix, -matrix]) if depth < len(dimensions) - 2 else matrix)
        return [*encoder, *(matrix.T for matrix in reversed(encoder)), np.zeros((self.n_arms, self.sizes[-1]))]

    def row_losses(self, net: Forward, batch: Batch) -> Tensor:
        """Return the integrand of equation 3 (members × rows): ‖x − Ψ(Φ(x))‖² − λ₁ Σₜ Pr(t) log Pr(t | Φ(x)).

        The first term is the information loss (equation 2), and the second is λ₁ times the bias (equation 1).
        """
        representation = net("encoder", batch["x"])
        residuals = net("decoder", representation) - batch["x"]
        log_propensity = net("logistic", representation, frozen=True).log_softmax(dim=1)
        information_loss = (residuals * residuals).sum(dim=1)
        return information_loss - net.settings["lambda1"] * (batch["marginal"] * log_propensity).sum(dim=1)

    def refit(self, net: Forward, batch: Batch) -> None:
        """Refit the logistic regression on the current representation: line 3 of Algorithm 1.

        If the regression only took gradient steps, the encoder could hide the arm by slightly shrinking its direction,
        and any new regression would find it again.
        """
        coefficients, intercepts = net.get_first_layer("logistic")
        theta = torch.cat([coefficients, intercepts], dim=2)
        representation, weights = net("encoder", batch["x"]), batch.get(SAMPLING_WEIGHT)
        theta = maximise_likelihood(representation, batch["arm"], theta, REFIT_PENALTY, REFIT_ITERATIONS, weights)
        coefficients.copy_(theta[:, :, :-1])
        intercepts.copy_(theta[:, :, -1:])


def choose_encoder_sizes(train: Sample) -> tuple[int, ...]:
    """Return the encoder's layer sizes for `train`, without the input.

    They are those of the paper's IHDP or policy experiment. A table with too many covariates for them to preserve
    gets one layer of its own width.
    """
    covariate_count = train.x.shape[1]
    return PAPER_ENCODER_SIZES[train.goal] if covariate_count <= IHDP_COVARIATE_COUNT else (covariate_count,)


def build_autoencoder(train: Sample, validation: Sample, sizes: tuple[int, ...], lambda1: float, seed: int) -> Member:
    """Return the auto-encoder as a member to train.

    Args:
        train: The training rows, with scaled covariates.
        validation: The rows for early stopping, scaled likewise.
        sizes: The encoder's layer sizes, without the input.
        lambda1: λ₁ of equation 3.
        seed: The fit's random seed.
    """
    marginal = sum_weights_by_arm(train) / len(train)  # line 1 of Algorithm 1
    columns = [
        {"x": sample.x, "arm": np.eye(sample.n_arms)[sample.t], "marginal": np.tile(marginal, (len(sample), 1))}
        | get_weight_column(sample)
        for sample in (train, validation)
    ]
    network = AutoEncoder((train.x.shape[1], *sizes), train.n_arms, min(len(train), MAX_REFIT_ROWS))
    # Adam moves every weight by about the learning rate, and a unit sums the weights of all covariates.
    learning_rate = LEARNING_RATE / compute_covariate_ratio(train.x.shape[1])
    return Member(network, columns[0], columns[1], (seed, 1), SCHEDULE, learning_rate, settings={"lambda1": lambda1})


@dataclass
class DebiasedMethod(StackedMethod):
    """Base class of methods that fit another method on the auto-encoder's representation.

    Attributes:
        second_stage: That method's class. List it as the second base class too, to inherit its parameters.
        second_stage_method: Its fitted instance.
    """

    second_stage: ClassVar[type[Method]]
    search_space = {"lambda1": FloatDistribution(1e-3, 1e2, log=True)}

    lambda1: float = parameter(0.01, "Weight of bias against information loss (equation 3)", at_least=0)

    @classmethod
    def offers(cls, goal: Goal) -> frozenset[PredictionKind]:
        return cls.second_stage.offers(goal)

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        return [
            [build_autoencoder(fit.train, held_out(fit), choose_encoder_sizes(fit.train), fit.method.lambda1, fit.seed)]
            for fit in fits
        ]

    @classmethod
    def fit_many(cls, fits: Sequence[Fit[Self]]) -> None:
        super().fit_many(fits)
        cls.second_stage.fit_many([fit.method._prepare_second_stage(fit) for fit in fits])

    def _prepare_second_stage(self, fit: Fit[Self]) -> Fit[Method]:
        """Return the second stage's fit, on the encoded rows: line 8 of Algorithm 1."""
        self.second_stage_method = self.second_stage(
            **{name: getattr(self, name) for name in get_parameters(self.second_stage)}
        )
        self.second_stage_method.device = self.device
        if isinstance(self.second_stage_method, StackedMethod):
            self.second_stage_method.raw_covariate_count = fit.train.x.shape[1]
        train, validation = (replace(rows, x=self.encode(rows.x), kinds=()) for rows in (fit.train, held_out(fit)))
        return Fit(self.second_stage_method, train, validation, fit.seed)

    def encode(self, x: Floats) -> Floats:
        """Return the representation Φ(x) (n × width) of unscaled covariates `x` (n × d)."""
        return self.networks[0]("encoder", self.scaler.apply(x))

    def predict_outcomes(self, x: Floats) -> Floats:
        return self.second_stage_method.predict_outcomes(self.encode(x))

    def predict_policy(self, x: Floats) -> Floats:
        return self.second_stage_method.predict_policy(self.encode(x))
