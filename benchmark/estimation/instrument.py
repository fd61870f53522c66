"""The nuisance models of a study with a two-valued instrument Z, a treatment T and an outcome Y.

The instrument takes the role of the arm, twice. With Y as the outcome, its AIPW contrast Γʸ estimates the effect of the
offer (the reduced form). With T as the outcome, Γᵗ estimates the share of compliers c(x) (the first stage). The effect
among compliers, τ(x), solves E[Γʸ − τ(x) Γᵗ | x] = 0 (Abadie 2003; Tan 2006), whatever confounds T and Y.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ctbench.contracts import Floats, InstrumentSample, Integers, Sample
from ctbench.contracts.model import compute_effects
from ctbench.estimation.cross_fitting import FOLD_COUNT, cross_fit
from ctbench.estimation.folds import assign_folds
from ctbench.estimation.nuisance import NuisanceModels, NuisancePredictions, QuickNuisance
from ctbench.estimation.regression import stabilize_weights
from ctbench.estimation.sharing import share_between_fits

MIN_ROWS_PER_CLASS = 10  # treated and untreated rows at a level of the instrument, below which uptake is a constant
MAX_UPTAKE_ROWS = 40_000  # that train the uptake model of one level
MAX_SHARED_RESULTS = 8


def build_offer_sample(sample: InstrumentSample) -> Sample:
    """Return the rows of `sample` with the instrument as their arm, and no costs, which belong to the treatment."""
    known = sample.instrument_propensity
    propensity = None if known is None else np.column_stack([1 - known, known])
    return replace(sample.to_plain_sample(), t=sample.instrument, propensity=propensity, costs=())


def require_both_levels(sample: InstrumentSample) -> None:
    """Raise `ValueError` unless `sample` has rows at both levels of its instrument."""
    if np.ptp(sample.instrument) == 0:
        raise ValueError(f"The instrument is {sample.instrument[0]} in all {len(sample)} rows; it needs both 0 and 1.")


@dataclass(frozen=True, eq=False)
class InstrumentNuisance:
    """Observed rows with an instrument, and the predictions of nuisance models that were not fitted on them.

    Attributes:
        sample: The n rows.
        offer: The same rows with the instrument as their arm, with E[Y | x, z] and P(Z = z | x).
        uptake_probabilities: P(T = 1 | x, z) at both levels of the instrument (n × 2).
    """

    sample: InstrumentSample
    offer: NuisancePredictions
    uptake_probabilities: Floats

    @classmethod
    def from_training_rows(
        cls, train: InstrumentSample, rows: InstrumentSample, model_class: type[NuisanceModels] = QuickNuisance
    ) -> Self:
        """Predict `rows` with models that are fitted on `train`. `model_class` gives those of the offer."""
        offer = model_class(build_offer_sample(train)).predict(build_offer_sample(rows))
        return cls(rows, offer, predict_uptake(train, rows.x))

    @cached_property
    def uptake(self) -> NuisancePredictions:
        """The rows with the instrument as their arm and the treatment as their outcome."""
        taken = self.sample.t.astype(float)
        rows = replace(self.offer.sample, y=taken, outcome_kind="binary", has_binary_pseudo_outcomes=False)
        return NuisancePredictions(rows, self.uptake_probabilities, self.offer.propensity)

    @cached_property
    def offer_net_of_costs(self) -> NuisancePredictions:
        """`offer`, with the cost of the treatment that each row took counted into its outcome."""
        if not self.sample.costs:
            return self.offer
        expected_costs = np.interp(self.uptake_probabilities, [0, 1], self.sample.costs)
        rows = replace(self.offer.sample, y=self.sample.apply_costs().y)
        return replace(self.offer, sample=rows, outcomes=self.offer.outcomes - rows.objective.sign * expected_costs)

    @cached_property
    def offer_scores(self) -> Floats:
        """Γʸ (n), whose mean given x is the effect of the instrument on the outcome, c(x) τ(x)."""
        return compute_effects(self.offer.aipw_scores)[:, 0]

    @cached_property
    def first_stage_scores(self) -> Floats:
        """Γᵗ (n), whose mean given x is the share of compliers, c(x)."""
        return compute_effects(self.uptake.aipw_scores)[:, 0]

    def compute_complier_loss(self, effects: Floats) -> Floats:
        """Return each row's Γᵗ f² − 2 Γʸ f (n), for the predicted `effects` f (n).

        Its expectation is E[c(x) (f − τ)²] less a constant: the squared error among compliers. It is doubly robust,
        divides by no estimated share of compliers, and is 0 for predicting no effect.
        """
        return np.asarray(effects * (self.first_stage_scores * effects - 2 * self.offer_scores))


def predict_uptake(train: InstrumentSample, x: Floats) -> Floats:
    """Return P(T = 1 | x, z) at the covariates `x` (n × d) for z = 0 and 1 (n × 2), from models fitted on `train`.

    Each level has its own model, so that uptake is exactly 0 at a level where nobody takes the treatment.
    """
    probabilities = np.empty((len(x), 2))
    for level in (0, 1):
        indices = np.random.default_rng(0).permutation(np.flatnonzero(train.instrument == level))[:MAX_UPTAKE_ROWS]
        rows = train.take(indices) if len(indices) else train
        if np.bincount(rows.t, minlength=2).min() < MIN_ROWS_PER_CLASS:
            probabilities[:, level] = rows.compute_mean(rows.t)
        else:
            probabilities[:, level] = QuickNuisance.fit_propensity_model(stabilize_weights(rows))(x)[:, 1]
    return probabilities


def cross_fit_uptake(sample: InstrumentSample, folds: Integers) -> Floats:
    """Return `predict_uptake` for each row of `sample` (n × 2), from the rows outside its entry in `folds` (n)."""
    probabilities = np.empty((len(sample), 2))
    for fold in np.unique(folds):
        probabilities[folds == fold] = predict_uptake(sample.take(folds != fold), sample.x[folds == fold])
    return probabilities


@share_between_fits(MAX_SHARED_RESULTS)
def cross_fit_instrument(sample: InstrumentSample, seed: int, fold_count: int = FOLD_COUNT) -> InstrumentNuisance:
    """Predict every row with nuisance models that were fitted on the other folds, without a Gaussian process.

    A worker fits the models once for all methods and trials that pass equal arguments, which must be positional.

    Args:
        sample: All n rows. If they are one cluster, they can only be split by rows.
        seed: Determines the folds.
        fold_count: The number of folds.

    Returns:
        The rows with their held-out predictions and scores.

    Raises:
        ValueError: If the instrument is constant.
    """
    require_both_levels(sample)
    offer = cross_fit(build_offer_sample(sample), seed, fold_count, quick=True)
    folds = assign_folds(sample.instrument, fold_count, np.random.default_rng([seed, 0]), offer.sample.clusters)
    return InstrumentNuisance(sample, offer, cross_fit_uptake(sample, folds))
