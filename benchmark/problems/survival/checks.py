"""The conformance checks of methods and datasets with censored times. A check's docstring is its printed title."""

from functools import cached_property

import numpy as np

from ctbench.contracts import Booleans, Fit, Floats, Method, Model, Prediction, SurvivalSample
from ctbench.estimation.survival import estimate_baseline_hazard
from ctbench.estimation.survival_draws import compute_pseudo_outcomes
from ctbench.problems.checks import SEED, NotApplicable, require
from ctbench.problems.discrete_arms import checks as arms
from ctbench.problems.discrete_arms.simulations import Simulation
from ctbench.problems.survival.simulations import simulate_draw

PLANTED_SHIFTS = (0, arms.PLANTED_EFFECT)
TIME_FACTOR = 1e3
DROPOUT_TIMES = (3.0, 9.0)  # the first exposes reading censored rows as observed, and the second dropping them
MAX_NULL_EFFECT = 0.35  # in units of `Simulation.outcome_unit`
MAX_STANDARD_ERRORS = 4.0
MIN_CHECKED_ROWS = 100  # in an arm
MIN_UNCENSORED_SHARE = 0.01  # of an arm, just before the horizon
MAX_UNFOLLOWED_SURVIVAL = 0.05  # at which the rest of a curve hardly matters
TARGET_ADVICE = "An outcome is train.target at train.horizon: the mean of min(T, horizon), or P(T > horizon)."


class MethodChecks(arms.MethodChecks):
    """The checks that a method for censored survival must pass. Those of discrete arms run on censored times."""

    check_shapes = arms.MethodChecks.check_shapes
    check_seed = arms.MethodChecks.check_seed
    check_inputs_unchanged = arms.MethodChecks.check_inputs_unchanged

    def check_times_unchanged(self) -> None:
        """Times and events are left unchanged."""
        for draw, _, fit in self._planted_fits:
            for sample, original in ((fit.train, draw.train), (fit.validation, draw.validation)):
                for name in ("time", "event") if sample else ():
                    is_unchanged = np.array_equal(getattr(sample, name), getattr(original, name))
                    require(is_unchanged, f"fit changed the sample's {name} in place. Work on a copy.")

    check_row_independence = arms.MethodChecks.check_row_independence

    def check_planted_effect(self) -> None:
        """A planted difference in RMST is found."""
        for draw, model, _ in self._planted_fits:
            self._require_effect(draw, model, 1, TARGET_ADVICE)

    def check_survival_target(self) -> None:
        """A planted difference in survival at the horizon is found."""
        draw = simulate_draw(PLANTED_SHIFTS, target="survival")
        self._require_effect(draw, self._require_fit(draw, "With target = 'survival'", TARGET_ADVICE), 1, TARGET_ADVICE)

    def check_censoring(self) -> None:
        """Censoring is not taken for an effect."""
        for time in DROPOUT_TIMES:
            draw = simulate_draw((0, 0), dropout_time=time)
            effect = self._predict_effects(draw).mean()
            require(
                abs(effect) < MAX_NULL_EFFECT * draw.outcome_unit,
                f"The arm has no effect, but many of its rows are censored at time {time:g}. It estimated {effect:.2f}."
                " Where train.event is false, the event came after train.time: model the hazard, or weight the rows.",
            )

    def check_ties(self) -> None:
        """Tied times work."""
        draw, advice = (
            simulate_draw(PLANTED_SHIFTS, has_ties=True),
            "Times may be whole months, with many events in each.",
        )
        self._require_effect(draw, self._require_fit(draw, "With tied times", advice), 1, advice)

    def check_direction(self) -> None:
        """The shorter time is recommended where less is better."""
        draw = simulate_draw(PLANTED_SHIFTS, maximize=False)
        advice = "Predict the target as it is. Only predict_policy looks at train.maximize, and it must."
        self._require_effect(draw, self._fit_model(draw)[0], 0, advice)

    def check_confounding(self) -> None:
        """Confounding is not taken for an effect."""
        if self._method.naive:
            raise NotApplicable("it is declared a naive baseline")
        draw = simulate_draw((0, 0), is_confounded=True)
        effect, train = self._predict_effects(draw).mean(), draw.train
        unadjusted = train.y[train.t == 1].mean() - train.y[train.t == 0].mean()
        require(
            abs(effect) < 0.4 * unadjusted,
            f"The arm has no effect, but a confounder makes the arms' RMST differ by {unadjusted:.2f}. It estimated "
            f"{effect:.2f}. Adjust for the covariates, or declare naive = True if it is not meant to.",
        )

    def check_three_arms(self) -> None:
        """Three arms are not read as a dose."""
        if self._method.limits.max_arms == 2:
            raise NotApplicable("it takes two arms only")
        draw = simulate_draw((*PLANTED_SHIFTS, -0.5))
        advice = "Arms are categories: one-hot code them, or declare limits = ctbench.Limits(max_arms=2)."
        self._require_effect(draw, self._require_fit(draw, "With three arms", advice), 1, advice)

    check_small_arm = arms.MethodChecks.check_small_arm
    check_constant_column = arms.MethodChecks.check_constant_column

    def check_units(self) -> None:
        """The units of times and covariates change nothing."""
        draw, model = self._heterogeneous_fit
        expected, rescaled_draw = model.predict(draw.test.x), draw.change_units(TIME_FACTOR, 0.0)
        advice = "Standardise the covariates by the training rows, and take any time grid from the horizon."
        rescaled = self._require_fit(rescaled_draw, "In other units", advice).predict(rescaled_draw.test.x)
        change = _compute_distance(rescaled, expected, TIME_FACTOR)
        if change < arms.TOLERANCE * draw.outcome_unit:
            return
        # Rounding can change the path of a randomised method as much as another seed does.
        seed_change = _compute_distance(self._fit_model(draw, SEED + 1)[0].predict(draw.test.x), expected, 1.0)
        require(
            change < 1.5 * seed_change,
            f"Predictions moved by {change:.3g} with times a thousand times larger and covariates in other units. "
            f"Another seed moves them by {seed_change:.3g}. {advice}",
        )

    @cached_property
    def draw(self) -> Simulation:
        """A randomised trial in which arm 1 has the planted effect."""
        return simulate_draw(PLANTED_SHIFTS)

    @cached_property
    def _planted_fits(self) -> list[tuple[Simulation, Model, Fit[Method]]]:
        return [(self.draw, *self._fit_model(self.draw))]

    def _simulate_heterogeneous_draw(self) -> Simulation:
        return simulate_draw((0, 0), slope=arms.PLANTED_EFFECT)

    def _predict_effects(self, draw: Simulation) -> Floats:
        effects = self._fit_model(draw)[0].predict(draw.test.x).effects
        if effects is None:
            raise NotApplicable("it predicts no effects")
        return effects


class DatasetChecks(arms.DatasetChecks):
    """The checks that a dataset with censored times must pass, besides those of every setting."""

    def check_target(self) -> None:
        """A draw's parts agree in their horizon and target."""
        samples = (self.draw.train, self.draw.validation, self.draw.test)
        targets = {(getattr(sample, "horizon", None), getattr(sample, "target", None)) for sample in samples}
        require(len(targets) == 1, f"Found (horizon, target) of {targets}. Use ctbench.build_survival_draw.")

    def check_follow_up(self) -> None:
        """Follow-up reaches the horizon."""
        rows = self._rows
        require((rows.event & (rows.time <= rows.horizon)).any(), "No event comes by the horizon. Choose a later one.")
        for arm in np.unique(rows.t):
            time, event = rows.time[rows.t == arm], rows.event[rows.t == arm]
            uncensored = _estimate_survival_before(rows.horizon, time, ~event, event)
            survival = _estimate_survival_before(rows.horizon, time, event, np.zeros_like(event))
            is_followed = uncensored >= MIN_UNCENSORED_SHARE and time.max() >= rows.horizon
            require(
                is_followed or survival < MAX_UNFOLLOWED_SURVIVAL,
                f"Almost no row of arm {arm} is followed up to the horizon of {rows.horizon:g}, so the target cannot "
                "be estimated. Choose an earlier horizon.",
            )

    def check_pseudo_outcomes(self) -> None:
        """The outcomes are pseudo-outcomes for the target."""
        rows = self._rows
        expected = compute_pseudo_outcomes(rows)
        for arm in np.flatnonzero(np.bincount(rows.t) >= MIN_CHECKED_ROWS):
            in_arm = rows.t == arm
            excess = rows.y[in_arm].mean() - expected[in_arm].mean()
            require(
                abs(excess)
                <= MAX_STANDARD_ERRORS * expected[in_arm].std() / np.sqrt(in_arm.sum()) + 1e-9 * rows.horizon,
                f"In arm {arm}, y exceeds the {rows.target} that the times and events imply by {excess:.3g}. "
                "Effect methods and the tuner read y. ctbench.build_survival_draw computes it.",
            )

    check_truth = arms.DatasetChecks.check_truth
    check_propensities = arms.DatasetChecks.check_propensities

    @cached_property
    def _rows(self) -> SurvivalSample:
        rows = self.draw.train.join(self.draw.validation)
        assert isinstance(rows, SurvivalSample)
        return rows


def _estimate_survival_before(time: float, times: Floats, has_event: Booleans, exits_first: Booleans) -> float:
    """Return the Kaplan–Meier estimate just before `time`. The other arguments are `estimate_baseline_hazard`'s."""
    event_times, cumulative_hazard = estimate_baseline_hazard(times, has_event, exits_first, np.ones(len(times)))
    return float(np.exp(-cumulative_hazard[np.searchsorted(event_times, time)]))


def _compute_distance(scaled: Prediction, expected: Prediction, factor: float) -> float:
    """Return the mean distance from `expected` of the effects of `scaled` over `factor`, or else of its policy."""
    if scaled.effects is None or expected.effects is None:
        return float(np.abs(scaled.policy - expected.policy).mean())
    return float(np.abs(scaled.effects / factor - expected.effects).mean())
