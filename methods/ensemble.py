"""Cross-validated stacking of Bayesian outcome models."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ctbench.contracts import Floats, Intervals, Method, Sample, parameter
from ctbench.contracts.model import compute_effects
from ctbench.estimation.stacked_outcomes import compute_extrapolation
from ctbench.methods.preprocessing import fit_covariate_scaler
from ctbench.methods.stacking.adjustment import Adjustment, PlattScaling
from ctbench.methods.stacking.cross_validation import OutOfFoldPredictions, select_member_weights
from ctbench.methods.stacking.members import CORE_MEMBERS, MEMBERS, FittedMember

VARIANCE_SCALE = 1.3  # the members' squared error over their posterior variance; calibrated on `random_networks`
MAX_VARIANCE_ROWS = 300  # on which the members' posterior variance is averaged
SHARED_ERROR_SCALE = 0.9  # of the members' mean standard error: they are fitted on the same rows, so little cancels


@dataclass
class Ensemble(Method):
    """Stacking of Bayesian outcome models: the method to start with, since it has nothing to tune.

    It weights a Bayesian basis expansion, BART, a Gaussian process and two regressions by their cross-validated errors.
    It adds a Dirichlet-process mixture for cost-like outcomes, and neural networks for binary outcomes with many arms.
    The CATEs are shrunk toward their average, which an AIPW correction leaves unshrunk. Its intervals allow for each
    member's posterior uncertainty, for their disagreement, and for residual confounding by the covariates.
    """

    name = "ensemble"
    revision = 3
    citation = "After Breiman (1996), Stacked regressions, and Denison, Mallick and Smith (1998), Bayesian MARS."
    cost = 2.0

    folds: int = parameter(5, "Cross-validation folds for the stacking weights", at_least=2, at_most=20)
    without: str = parameter("", f"Members to leave out, joined by +: any of {', '.join(MEMBERS)}")

    def __post_init__(self) -> None:
        excluded_names = set(filter(None, self.without.split("+")))
        if unknown_names := excluded_names - MEMBERS.keys():
            raise ValueError(f"without names an unknown member {min(unknown_names)!r}. Members: {', '.join(MEMBERS)}.")
        if excluded_names.issuperset(CORE_MEMBERS):
            raise ValueError(f"without must leave at least one of {', '.join(CORE_MEMBERS)}; found {self.without!r}.")

    def fit(self, train: Sample, validation: Sample | None, seed: int) -> None:
        self.scaler, self.is_binary = fit_covariate_scaler(train), train.outcome_kind == "binary"
        sample = replace(train, x=self.scaler.apply(train.x))
        if sample.clusters is not None and np.ptp(sample.clusters) == 0:  # a single cluster can only be split by rows
            sample = replace(sample, clusters=None)
        excluded_names = self.without.split("+")
        names = [name for name in MEMBERS if name not in excluded_names and MEMBERS[name].is_applicable(sample)]
        members = [MEMBERS[name] for name in names]

        factories = [member.build_for_fold for member in members]
        held_out = OutOfFoldPredictions.cross_fit(factories, sample, self.folds, seed)
        min_weights = np.array([member.min_weight for member in members])
        weights = select_member_weights(held_out.factual, held_out.y, min_weights)
        self.weight_by_name = dict(zip(names, weights.tolist(), strict=True))
        self.members = [FittedMember.fit(members[i], weights[i], sample, seed) for i in np.flatnonzero(weights)]

        self.platt_scaling = PlattScaling.fit(held_out.factual @ weights, held_out.y) if self.is_binary else None
        residuals = sample.y - self._predict_stacked(sample.x)[np.arange(len(sample)), sample.t]
        held_out_residuals = residuals.copy()
        held_out_residuals[held_out.mask] = held_out.y - self._calibrate(held_out.factual @ weights)
        extrapolation = np.zeros((len(sample), sample.n_arms))
        if sample.propensity is None and held_out.mask.any():
            outcomes = self._calibrate(held_out.outcomes @ weights)
            unlearnt_variance = VARIANCE_SCALE * self._estimate_unlearnt_variance(sample, held_out_residuals)
            factor, nonlinear_part = compute_extrapolation(sample.x[held_out.mask], outcomes, unlearnt_variance)
            extrapolation[held_out.mask] = factor * nonlinear_part
        self.adjustment = Adjustment.fit(sample, held_out.propensity, residuals, held_out_residuals, extrapolation)

    def predict_outcomes(self, x: Floats) -> Floats:
        outcomes = self._predict_stacked(self.scaler.apply(x)) + self.adjustment.shifts
        return outcomes.clip(0, 1) if self.is_binary else outcomes

    def predict_intervals(self, x: Floats) -> Intervals:
        effects, x = compute_effects(self.predict_outcomes(x)), self.scaler.apply(x)
        weights = np.array([member.weight for member in self.members])
        member_effects = np.array([compute_effects(member.predict_outcomes(x)) for member in self.members])
        member_errors = [member.posterior.predict_standard_errors(x) for member in self.members if member.posterior]

        def pool_standard_errors(estimates: Floats, standard_errors: tuple[Floats, ...]) -> Floats:
            """Combine the members' posterior standard deviations with the variance between their estimates."""
            within_error = SHARED_ERROR_SCALE * np.average(standard_errors, axis=0, weights=self._bayesian_weights)
            deviations = estimates - np.average(estimates, axis=0, weights=weights)
            between_variance = np.average(deviations**2, axis=0, weights=weights)
            return self.adjustment.inflate(np.sqrt(within_error**2 + between_variance))

        cate_errors, ate_errors = zip(*member_errors, strict=True)
        cate_error = pool_standard_errors(member_effects, cate_errors)
        intervals = Intervals.from_standard_errors(
            effects, cate_error, pool_standard_errors(member_effects.mean(axis=1), ate_errors)
        )
        return Intervals(*(bound.clip(-1, 1) for bound in vars(intervals).values())) if self.is_binary else intervals

    def diagnostics(self) -> dict[str, float]:
        """Return each member's stacking weight, under the key `weight_` followed by its name."""
        return {f"weight_{name}": weight for name, weight in self.weight_by_name.items()}

    @property
    def _bayesian_weights(self) -> list[float]:
        """The stacking weights of the members that have a posterior."""
        return [member.weight for member in self.members if member.posterior]

    def _estimate_unlearnt_variance(self, sample: Sample, held_out_residuals: Floats) -> float:
        """Return the members' mean posterior variance at a row that they were not trained on.

        If it is v at a training row and u at a new one, then v = u σ² / (u + σ²), where u + σ² is the held-out error.
        """
        subset = sample.take(np.arange(0, len(sample), math.ceil(len(sample) / MAX_VARIANCE_ROWS)))
        variances = [member.posterior.compute_factual_variance(subset) for member in self.members if member.posterior]
        variance = np.average(variances, weights=self._bayesian_weights)
        held_out_error = float(np.mean(held_out_residuals**2))
        return float(held_out_error - np.sqrt(held_out_error * max(held_out_error - 4 * variance, 0))) / 2

    def _predict_stacked(self, x: Floats) -> Floats:
        return self._calibrate(np.asarray(sum(member.weight * member.predict_outcomes(x) for member in self.members)))

    def _calibrate(self, outcomes: Floats) -> Floats:
        return self.platt_scaling(outcomes) if self.platt_scaling else outcomes
