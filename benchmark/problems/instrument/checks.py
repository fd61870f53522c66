"""The conformance checks of methods and datasets with an instrument. A check's docstring is its printed title."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from ctbench.contracts import Floats, Goal, InstrumentSample, Sample
from ctbench.contracts.model import compute_effects
from ctbench.estimation.cross_fitting import cross_fit
from ctbench.estimation.instrument import build_offer_sample
from ctbench.estimation.intervals import MeanEstimate, estimate_mean
from ctbench.problems.checks import SEED, Checks, NotApplicable, require
from ctbench.problems.discrete_arms.checks import PLANTED_EFFECT, MethodChecks
from ctbench.problems.discrete_arms.simulations import Simulation
from ctbench.problems.instrument.simulations import simulate_draw

HIDDEN_CONFOUNDING = 1.5
SMALL_TABLE_ROWS = 40
MAX_STANDARD_ERRORS = 5.0  # by which a dataset's moment may miss its value
ROUNDING_TOLERANCE = 1e-9


class InstrumentMethodChecks(MethodChecks):
    """The checks that a method must pass. Those that it shares with discrete arms run on draws with an instrument."""

    check_shapes = MethodChecks.check_shapes
    check_seed = MethodChecks.check_seed

    def check_inputs_unchanged(self) -> None:
        """Inputs are left unchanged."""
        super().check_inputs_unchanged()
        for draw, _, fit in self._planted_fits:
            is_unchanged = np.array_equal(fit.train.instrument, cast(InstrumentSample, draw.train).instrument)
            require(is_unchanged, "fit changed the sample's instrument in place. Work on a copy.")

    check_row_independence = MethodChecks.check_row_independence

    def check_planted_effect(self) -> None:
        """A planted effect is found, and is not the effect of the offer."""
        advice = "Return the effect of the treatment among compliers: that of the instrument, over the first stage."
        for draw, model, _ in self._planted_fits:
            self._require_effect(draw, model, 1, advice)

    def check_direction(self) -> None:
        """The lower outcome is recommended where less is better."""
        for goal in self._goals:
            draw = simulate_draw(PLANTED_EFFECT, self._outcome_kind, goal, maximize=False)
            advice = "Predict the effect as it is. Only predict_policy looks at train.maximize, and it must."
            self._require_effect(draw, self._fit_model(draw)[0], 0, advice)

    def check_hidden_confounding(self) -> None:
        """Hidden confounding of the treatment is not taken for an effect."""
        draw = simulate_draw(0.0, self._outcome_kind, hidden_confounding=HIDDEN_CONFOUNDING)
        self._require_no_effect(draw, draw.train, "a hidden confounder", "Compare the levels of train.instrument")

    def check_confounded_instrument(self) -> None:
        """An instrument that depends on the covariates is adjusted for."""
        draw = simulate_draw(0.0, self._outcome_kind, is_instrument_confounded=True)
        offers = build_offer_sample(cast(InstrumentSample, draw.train))
        self._require_no_effect(draw, offers, "a covariate that affects the instrument", "Adjust for the covariates")

    def check_one_sided(self) -> None:
        """One-sided non-compliance works."""
        draw = simulate_draw(PLANTED_EFFECT, self._outcome_kind, self._goals[-1], is_one_sided=True)
        advice = "Where train.instrument is 0, nobody may be treated: a classifier of uptake then sees one class."
        self._require_effect(draw, self._require_fit(draw, "With one-sided non-compliance", advice), 1, advice)

    def check_binary_outcome(self) -> None:
        """A 0/1 outcome works."""
        if "binary" not in self._method.limits.outcomes:
            raise NotApplicable("it takes no binary outcomes")
        draw = simulate_draw(PLANTED_EFFECT, "binary", self._goals[-1])
        self._require_effect(draw, self._fit_model(draw)[0], 1, "Predict differences in probability, not in logits.")

    def check_no_first_stage(self) -> None:
        """A small table whose instrument moves nobody gives finite predictions."""
        train = cast(InstrumentSample, self.draw.train).take(np.arange(SMALL_TABLE_ROWS))
        train = replace(train, t=np.arange(SMALL_TABLE_ROWS) // 2 % 2)
        condition = f"With {SMALL_TABLE_ROWS} rows and a first stage of exactly 0"
        self._require_fit(replace(self.draw, train=train), condition, "Keep any divisor away from 0.")

    check_constant_column = MethodChecks.check_constant_column
    check_units = MethodChecks.check_units

    def _simulate_planted_draw(self, goal: Goal) -> Simulation:
        return simulate_draw(PLANTED_EFFECT, self._outcome_kind, goal)

    def _simulate_heterogeneous_draw(self) -> Simulation:
        return simulate_draw(0.0, self._outcome_kind, slope=PLANTED_EFFECT)

    def _require_no_effect(self, draw: Simulation, compared_rows: Sample, cause: str, advice: str) -> None:
        """Require a mean effect near 0 on `draw`, in which `cause` makes the arms of `compared_rows` differ."""
        if self._method.naive:
            raise NotApplicable("it is declared a naive baseline")
        if (effects := self._fit_model(draw)[0].predict(draw.test.x).effects) is None:
            raise NotApplicable("it predicts no effects")
        unadjusted = compared_rows.y[compared_rows.t == 1].mean() - compared_rows.y[compared_rows.t == 0].mean()
        require(
            abs(effects.mean()) < 0.4 * unadjusted and effects.std() < 2 * unadjusted,
            f"The treatment has no effect, but {cause} makes an unadjusted comparison show {unadjusted:.2f}. Its "
            f"effects had mean {effects.mean():.2f} and sd {effects.std():.2f}. {advice}, or declare naive = True.",
        )


class InstrumentDatasetChecks(Checks):
    """The checks that a dataset must pass, besides those of every setting."""

    def check_instrument(self) -> None:
        """The instrument varies, and does not lower uptake."""
        is_varying = np.ptp(cast(InstrumentSample, self.draw.train).instrument) > 0
        require(is_varying, "The instrument is constant in the training rows. It needs both 0 and 1.")
        first_stage = estimate_mean(self._compute_scores(1.0 * self._rows.t), self._rows)
        require(
            first_stage.value > -MAX_STANDARD_ERRORS * first_stage.standard_error,
            f"The instrument changes uptake by {first_stage.value:.2f}. Code as 1 the level that encourages arm 1.",
        )

    def check_truth(self) -> None:
        """The truth agrees with the effect of the instrument on the observed outcomes."""
        rows, effects = self._rows, compute_effects(self.require_truth())[:, 0]
        scores = self._compute_scores(rows.y - rows.t * effects)
        for weights in (np.ones(len(rows)), (effects - effects.mean()) / (effects.std() or 1.0)):
            moment = estimate_mean(weights * scores, rows)
            require(
                _is_near_zero(moment, float(np.abs(rows.y).max())),
                f"With the true effects removed, the instrument still moves the outcomes, by {moment.value:.3g}. The "
                "truth's columns must differ by the compliers' effect, and the instrument may act only through t.",
            )

    def check_propensities(self) -> None:
        """A known probability is that of the instrument, and agrees with it."""
        rows = self._rows
        require(rows.propensity is None, "The treatment's propensity cannot be known. Set instrument_propensity.")
        if (propensity := rows.instrument_propensity) is None:
            raise NotApplicable("it gives none")
        for weights in (np.ones(len(rows)), propensity - propensity.mean()):
            require(
                _is_near_zero(estimate_mean(weights * (rows.instrument - propensity), rows), 1.0),
                "instrument_propensity does not predict the instrument. It must be each row's probability of 1.",
            )

    @cached_property
    def _rows(self) -> InstrumentSample:
        return cast(InstrumentSample, self.draw.train.join(self.draw.validation).join(self.draw.test))

    def _compute_scores(self, outcomes: Floats) -> Floats:
        """Return the AIPW scores (n) of the instrument's effect on `outcomes` (n), with an estimated propensity."""
        self.extend_deadline(1)
        rows = replace(build_offer_sample(self._rows), y=outcomes, propensity=None)
        return compute_effects(cross_fit(rows, SEED, quick=True).aipw_scores)[:, 0]


def _is_near_zero(moment: MeanEstimate, scale: float) -> bool:
    return abs(moment.value) <= MAX_STANDARD_ERRORS * moment.standard_error + ROUNDING_TOLERANCE * scale
