"""The base class of methods that use the stacked trainer, and the scaling of their settings to a table's size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from ctbench.contracts import Fit, Method, Sample, Scaler
from ctbench.contracts.sample import IDENTITY_SCALER
from ctbench.contracts.types import stored_as
from ctbench.methods.neural.network import TrainedNetwork
from ctbench.methods.neural.propensity import held_out
from ctbench.methods.neural.trainer import Member, Schedule, train_members
from ctbench.methods.preprocessing import fit_covariate_scaler

IHDP_COVARIATE_COUNT = 25  # the networks' sizes and penalties were chosen for IHDP
ROWS_PER_SCHEDULE, MAX_SCHEDULE_FACTOR, MAX_STEP_FACTOR = 3000, 8, 2


@stored_as("stacked_method_base")
class StackedMethod(Method):
    """Base class of neural methods, whose fits are trained together in stacks. A single fit is a stack of one.

    A subclass implements `members_of` and a prediction method. One that sets `takes_weights` adds
    `get_weight_column(sample)` to its members' columns. Its `cost` is that of one fit within a stack.

    Attributes:
        scaler: The covariate scaler, set by fitting. Apply it to `x` before predicting.
        networks: The trained networks, set by fitting, in the order of the fit's members.
        raw_covariate_count: If the inputs are an encoder's outputs, the number of covariates that it encoded.
    """

    early_stopping = True
    uses_gpu = True
    cost = 0.035

    raw_covariate_count: int | None = None
    scaler: Scaler
    networks: list[TrainedNetwork]

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        """Fit on `train` as a stack of one, with random `seed` and early stopping on `validation`."""
        self.fit_many([Fit(self, train, validation, seed)])

    @classmethod
    def fit_many(cls, fits: Sequence[Fit[Self]]) -> None:
        """Train the members of all `fits` together, and set each method's `scaler` and `networks`."""
        scaled_fits = []
        for fit in fits:
            # Rescaling a representation would restore the directions that the encoder has shrunk.
            scaler = fit.method.scaler = (
                IDENTITY_SCALER if fit.method.raw_covariate_count else fit_covariate_scaler(fit.train)
            )
            training, validation = (replace(sample, x=scaler.apply(sample.x)) for sample in (fit.train, held_out(fit)))
            scaled_fits.append(Fit(fit.method, training, validation, fit.seed))
        members_by_fit = cls.members_of(scaled_fits)
        networks = iter(
            train_members([member for members in members_by_fit for member in members], fits[0].method.device)
        )
        for fit, members in zip(fits, members_by_fit, strict=True):
            fit.method.networks = [next(networks) for _ in members]

    @classmethod
    def members_of(cls, fits: Sequence[Fit[Self]]) -> list[list[Member]]:
        """Return the networks to train.

        Args:
            fits: The methods and their rows, whose covariates are already scaled.

        Returns:
            A list of members for each fit.
        """
        raise NotImplementedError

    def wideness(self, train: Sample) -> float:
        """Return the factor by which to scale settings, such as weight decay, that suit IHDP's 25 covariates.

        Args:
            train: The training rows.

        Returns:
            The number of covariates, before any encoding, divided by 25. It is at least 1.
        """
        return compute_covariate_ratio(self.raw_covariate_count or train.x.shape[1])


def compute_covariate_ratio(covariate_count: int) -> float:
    """Return `covariate_count` as a multiple of IHDP's, and at least 1."""
    return max(1.0, covariate_count / IHDP_COVARIATE_COUNT)


def sized_for(sample: Sample, schedule: Schedule) -> Schedule:
    """Scale a schedule to the number of rows, so that a large table is trained for about as many epochs.

    Training lengthens by one schedule per `ROWS_PER_SCHEDULE` rows, up to `MAX_SCHEDULE_FACTOR`. Beyond
    `MAX_STEP_FACTOR` times the steps, the batches grow instead, since much of a small step's time is overhead.

    Args:
        sample: The training rows.
        schedule: The schedule for a small table. Its `batch_size` is ignored.

    Returns:
        A copy of `schedule` with `batch_size`, `max_steps` and `check_every` set for `sample`.
    """
    schedule_factor = min(max(1, len(sample) // ROWS_PER_SCHEDULE), MAX_SCHEDULE_FACTOR)
    step_factor = min(schedule_factor, MAX_STEP_FACTOR)
    return replace(
        schedule,
        batch_size=(64 if len(sample) < 2000 else 128) * schedule_factor // step_factor,
        max_steps=step_factor * schedule.max_steps,
        check_every=step_factor * schedule.check_every,
    )
