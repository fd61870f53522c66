"""The conformance checks of methods and datasets with a continuous dose. A check's docstring is its printed title."""

from functools import cached_property

import numpy as np

from ctbench.contracts import DoseSample, Goal, Model
from ctbench.problems.checks import SEED, Checks, NotApplicable, require
from ctbench.problems.discrete_arms import checks as arm_checks
from ctbench.problems.discrete_arms.simulations import Simulation
from ctbench.problems.dose.metrics import find_rows_on_grid
from ctbench.problems.dose.simulations import LEVELS, MAX_DOSE, change_dose_units, simulate_draw

PLANTED_EFFECT = 4.0
UNEVEN_GRID = np.array([5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 25.0, 45.0])
DOSE_GROUP_COUNT, MIN_GROUP_ROWS = 5, 30
MIN_SHARE_ON_GRID, MIN_SHARE_NEAR_END = 0.5, 0.002


class MethodChecks(arm_checks.MethodChecks):
    """The checks that a method must pass. Those that do not depend on the setting run on draws with a dose."""

    check_shapes = arm_checks.MethodChecks.check_shapes
    check_seed = arm_checks.MethodChecks.check_seed

    def check_inputs_unchanged(self) -> None:
        """Inputs are left unchanged."""
        super().check_inputs_unchanged()
        for draw, _, fit in self._planted_fits:
            original = simulate_draw(PLANTED_EFFECT, self._outcome_kind, draw.train.goal).train
            for name in ("dose", "grid"):
                is_unchanged = np.array_equal(getattr(fit.train, name), getattr(original, name))
                require(is_unchanged, f"fit changed the sample's {name} in place. Work on a copy.")

    check_row_independence = arm_checks.MethodChecks.check_row_independence

    def check_planted_effect(self) -> None:
        """A planted dose-response curve is found."""
        for draw, model, _ in self._planted_fits:
            self._require_curve(draw, model, "Column j is the outcome at train.grid[j], in the outcome's units.")

    def check_direction(self) -> None:
        """The lower outcome is recommended where less is better."""
        for goal in self._goals:
            draw = simulate_draw(PLANTED_EFFECT, self._outcome_kind, goal, maximize=False)
            advice = "Predict the outcome as it is. Only predict_policy looks at train.maximize, and it must."
            self._require_curve(draw, self._fit_model(draw)[0], advice)

    def check_null_effect(self) -> None:
        """A flat curve is not given a slope."""
        draw = simulate_draw(0, self._outcome_kind)
        if (effects := self._fit_model(draw)[0].predict(draw.test.x).effects) is None:
            raise NotApplicable("it predicts no effects")
        largest = np.abs(effects.mean(axis=0)).max()
        require(
            largest < 0.75 * draw.outcome_unit and effects.std() < 2 * draw.outcome_unit,
            f"With no true effect, its average curve moved by {largest:.2f} and its effects had sd "
            f"{effects.std():.2f}. Estimate them from the outcomes, in the outcome's units, and regularise them.",
        )

    def check_confounding(self) -> None:
        """Confounding is not taken for an effect."""
        if self._method.naive:
            raise NotApplicable("it is declared a naive baseline")
        draw = simulate_draw(0, self._outcome_kind, assignment="confounded")
        if (effects := self._fit_model(draw)[0].predict(draw.test.x).effects) is None:
            raise NotApplicable("it predicts no effects")
        train = draw.train
        assert isinstance(train, DoseSample)
        unadjusted = np.polyfit(train.dose, train.y, 1)[0] * np.ptp(train.grid)
        require(
            abs(effects[:, -1].mean()) < 0.4 * unadjusted,
            f"The dose has no effect, but a confounder makes the mean outcome rise by {unadjusted:.2f} over the grid. "
            f"It estimated {effects[:, -1].mean():.2f}. Adjust for the covariates, or declare naive = True if it is "
            "not meant to.",
        )

    def check_uneven_grid(self) -> None:
        """A grid need not be evenly spaced."""
        draw = simulate_draw(PLANTED_EFFECT, self._outcome_kind, self._goals[-1], grid=UNEVEN_GRID)
        advice = "Learn from train.dose and predict at train.grid. train.t holds only indices into the grid."
        self._require_curve(draw, self._require_fit(draw, "With an uneven grid", advice), advice)

    def check_tied_doses(self) -> None:
        """Five doses, with half of the rows at 0, work."""
        draw = simulate_draw(PLANTED_EFFECT, self._outcome_kind, self._goals[-1], assignment="levels", grid=LEVELS)
        advice = "A user's doses may be tied: allow for equal quantiles, empty bins and a dose of 0."
        self._require_curve(draw, self._require_fit(draw, "With tied doses", advice), advice)

    def check_binary_outcome(self) -> None:
        """A 0/1 outcome works."""
        if "binary" not in self._method.limits.outcomes:
            raise NotApplicable("it takes no binary outcomes")
        draw = simulate_draw(PLANTED_EFFECT, "binary", self._goals[-1])
        self._require_curve(draw, self._fit_model(draw)[0], "Predict probabilities, not logits or classes.")

    check_constant_column = arm_checks.MethodChecks.check_constant_column
    check_units = arm_checks.MethodChecks.check_units

    def check_dose_units(self) -> None:
        """The dose's unit and origin change nothing."""
        draw, model = self._heterogeneous_fit
        expected = model.predict(draw.test.x)
        advice = "Standardise the dose and the grid by the training rows, before any step in 32 bits."
        rescaled = self._require_fit(change_dose_units(draw, 1e-4, 1e3), "With other doses", advice)
        change = arm_checks._compute_distance(rescaled.predict(draw.test.x), expected)
        if change >= arm_checks.TOLERANCE * draw.outcome_unit:
            other_seed = self._fit_model(draw, SEED + 1)[0].predict(draw.test.x)
            seed_change = arm_checks._compute_distance(other_seed, expected)
            require(
                change < 1.5 * seed_change,
                f"Predictions moved by {change:.3g} with doses from 1000 to 1000.005 in place of 0 to 50. Another "
                f"seed moves them by {seed_change:.3g}. {advice}",
            )

    def _simulate_planted_draw(self, goal: Goal) -> Simulation:
        return simulate_draw(PLANTED_EFFECT, self._outcome_kind, goal)

    def _simulate_heterogeneous_draw(self) -> Simulation:
        return simulate_draw(0, self._outcome_kind, interaction=PLANTED_EFFECT)

    def _require_curve(self, draw: Simulation, model: Model, advice: str) -> None:
        """Require that `model` estimates the rising average curve, and recommends doses in the better half."""
        test, prediction, true_effects = draw.test, model.predict(draw.test.x), draw.true_effects
        assert isinstance(test, DoseSample)
        if self._method.predicts_no_effect:
            self._require_effect(draw, model, 0, advice)
        if prediction.effects is not None:
            estimates = prediction.effects.mean(axis=0)
            require(
                np.abs(estimates - true_effects).max() < 0.35 * true_effects.max(),
                f"Against the lowest dose the true average effects are {true_effects.round(2)}, but it found "
                f"{estimates.round(2)}. {advice}",
            )
        share = np.mean(test.objective.sign * (test.grid[prediction.recommended_arms] - MAX_DOSE / 2) > 0)
        direction = "higher" if test.maximize else "lower"
        require(share >= 0.75, f"A {direction} dose is better for everyone, but {share:.0%} were given one. {advice}")


class DatasetChecks(Checks):
    """The checks that a dataset must pass, besides those of every setting."""

    def check_grid(self) -> None:
        """The parts share one grid, which lies where the doses do."""
        rows = self._rows
        for sample in (self.draw.validation, self.draw.test):
            is_shared = isinstance(sample, DoseSample) and np.array_equal(sample.grid, rows.grid)
            require(is_shared, "The parts of the draw have different grids. Split one DoseSample.")
        nearest = DoseSample.from_doses(rows.x, rows.dose, rows.y, rows.grid).t
        require(np.array_equal(rows.t, nearest), "t must index the nearest grid dose. Use DoseSample.from_doses.")
        extent = f"The grid runs from {rows.grid[0]:g} to {rows.grid[-1]:g}"
        share = find_rows_on_grid(rows).mean()
        require(share >= MIN_SHARE_ON_GRID, f"{extent}, and holds {share:.0%} of the doses. Widen it.")
        low, high = np.interp([0.2, 0.8], [0, 1], rows.grid[[0, -1]])
        require(
            min(np.mean(rows.dose <= low), np.mean(rows.dose >= high)) >= MIN_SHARE_NEAR_END,
            f"{extent}, but the doses run from {rows.dose.min():g} to {rows.dose.max():g}. Narrow it.",
        )

    def check_truth(self) -> None:
        """The truth agrees with the observed outcomes."""
        is_on_grid = find_rows_on_grid(self._rows)
        rows, curves = self._rows.take(is_on_grid), self.require_truth()[is_on_grid]
        all_residuals = rows.y - rows.interpolate(curves)
        # Interpolation misses a curve by less than its second differences.
        tolerance = np.abs(np.diff(curves, 2)).max(axis=1, initial=0).mean() / 4 + 1e-9 * np.abs(rows.y).max()
        for group in np.array_split(np.argsort(rows.dose), DOSE_GROUP_COUNT):
            if len(residuals := all_residuals[group]) >= MIN_GROUP_ROWS:
                require(
                    abs(residuals.mean()) <= 5 * residuals.std() / np.sqrt(len(group)) + tolerance,
                    f"At doses of {rows.dose[group[0]]:.3g} to {rows.dose[group[-1]]:.3g} the outcomes exceed the "
                    f"truth by {residuals.mean():.3g} on average. Column j of the truth must be the expected outcome "
                    "at grid[j].",
                )

    @cached_property
    def _rows(self) -> DoseSample:
        rows = self.draw.train.join(self.draw.validation).join(self.draw.test)
        assert isinstance(rows, DoseSample)
        return rows
