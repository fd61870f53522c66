"""The conformance checks of methods and datasets with discrete arms. A check's docstring is its printed title."""

import random
from functools import cached_property

import numpy as np

from ctbench.contracts import Fit, Floats, Goal, Method, Model, Prediction
from ctbench.contracts.method import PREDICTION_HOOKS
from ctbench.contracts.sample import OutcomeKind
from ctbench.problems.checks import SEED, Checks, NotApplicable, Violation, require
from ctbench.problems.discrete_arms.simulations import Simulation, simulate_draw

PLANTED_EFFECT = 2.0
SMALL_ARM_ROWS = 10
CONSTANT_COLUMN_VALUE = 0.1  # its computed standard deviation is not exactly 0
TOLERANCE = 0.05  # of a mean change in predictions, in standard deviations of the noise or in probability
# A factor and an offset for the outcome. A 0/1 outcome has no units, and one with zeros has a fixed origin.
OUTCOME_UNITS = {"continuous": (1e3, 1e9), "zero_inflated": (1e3, 0.0), "binary": (1.0, 0.0)}


class MethodChecks(Checks):
    """The checks that a method must pass."""

    def check_shapes(self) -> None:
        """Predictions are finite, have the right shapes, and are probabilities where they should be."""
        for draw, model, _ in self._planted_fits:
            model.predict(draw.test.x, intervals=True)
            model.predict(draw.test.x[:1], intervals=True)
            dict(model.method.diagnostics())

    def check_seed(self) -> None:
        """The same seed gives the same answer."""
        for draw, model, _ in self._planted_fits:
            repeated = self._fit_model(draw)[0].predict(draw.test.x)
            require(
                np.array_equal(_stack_values(model.predict(draw.test.x)), _stack_values(repeated)),
                "Two fits with one seed gave different predictions. Take all randomness from `seed`, as in "
                "np.random.default_rng(seed) or random_state=seed, and keep no state on the class.",
            )

    def check_inputs_unchanged(self) -> None:
        """Inputs are left unchanged."""
        for draw, model, fit in self._planted_fits:
            unfitted = self._prepare_model(draw)[1]
            for sample, original in ((fit.train, unfitted.train), (fit.validation, unfitted.validation)):
                for name in "xty" if sample else ():
                    is_unchanged = np.array_equal(getattr(sample, name), getattr(original, name))
                    require(is_unchanged, f"fit changed the sample's {name} in place. Work on a copy.")
            for hook in (PREDICTION_HOOKS[kind] for kind in sorted(self._method.offers(model.goal))):
                x = draw.test.x.copy()
                getattr(model.method, hook)(x)
                require(np.array_equal(x, draw.test.x), f"{hook} changed x in place. Work on a copy.")

    def check_row_independence(self) -> None:
        """A row's prediction does not depend on the rows beside it."""
        for draw, model, _ in self._planted_fits:
            x = draw.test.x
            expected = _stack_values(model.predict(x))
            for rows in (np.argsort(-x[:, 0])[:7], np.array([3])):
                require(
                    np.allclose(_stack_values(model.predict(x[rows])), expected[rows], rtol=1e-3, atol=1e-3),
                    "A row's prediction changed with the other rows of x. Scale by statistics stored in fit, "
                    "and turn off dropout, batch statistics and sampling when predicting.",
                )

    def check_planted_effect(self) -> None:
        """A planted effect is found."""
        for draw, model, _ in self._planted_fits:
            self._require_effect(draw, model, 1, "An effect is an arm's outcome minus arm 0's, in the outcome's units.")

    def check_direction(self) -> None:
        """The lower outcome is recommended where less is better."""
        for goal in self._goals:
            draw = simulate_draw((0, PLANTED_EFFECT), self._outcome_kind, goal, maximize=False)
            advice = "Predict the outcome as it is. Only predict_policy looks at train.maximize, and it must."
            self._require_effect(draw, self._fit_model(draw)[0], 0, advice)

    def check_null_effect(self) -> None:
        """A null effect is not invented."""
        draw = simulate_draw((0, 0), self._outcome_kind, "effects")
        effects = self._fit_model(draw)[0].predict(draw.test.x).effects
        if effects is None:
            raise NotApplicable("it predicts no effects")
        require(
            abs(effects.mean()) < 0.5 * draw.outcome_unit and effects.std() < 2 * draw.outcome_unit,
            f"With no true effect, its effects had mean {effects.mean():.2f} and sd {effects.std():.2f}. "
            "Estimate them from the outcomes, in the outcome's units, and regularise them.",
        )

    def check_confounding(self) -> None:
        """Confounding is not taken for an effect."""
        if self._method.naive:
            raise NotApplicable("it is declared a naive baseline")
        if "effects" not in self._method.get_prediction_kinds("effects"):
            raise NotApplicable("it predicts no effects")
        draw = simulate_draw((0, 0), self._outcome_kind, "effects", is_confounded=True)
        effects = self._fit_model(draw)[0].predict(draw.test.x).effects
        assert effects is not None
        unadjusted = draw.train.y[draw.train.t == 1].mean() - draw.train.y[draw.train.t == 0].mean()
        require(
            abs(effects.mean()) < 0.4 * unadjusted,
            f"The arm has no effect, but a confounder makes the arms' means differ by {unadjusted:.2f}. It estimated "
            f"{effects.mean():.2f}. Adjust for the covariates, or declare naive = True if it is not meant to.",
        )

    def check_three_arms(self) -> None:
        """Three arms are not read as a dose."""
        if self._method.limits.max_arms == 2:
            raise NotApplicable("it takes two arms only")
        for goal in self._goals:
            draw = simulate_draw((0, PLANTED_EFFECT, -0.5), self._outcome_kind, goal)
            advice = "Arms are categories: one-hot code them, or declare limits = ctbench.Limits(max_arms=2)."
            self._require_effect(draw, self._require_fit(draw, "With three arms", advice), 1, advice)

    def check_binary_outcome(self) -> None:
        """A 0/1 outcome works."""
        if "binary" not in self._method.limits.outcomes:
            raise NotApplicable("it takes no binary outcomes")
        draw = simulate_draw((0, PLANTED_EFFECT), "binary", self._goals[-1])
        self._require_effect(draw, self._fit_model(draw)[0], 1, "Predict probabilities, not logits or classes.")

    def check_small_arm(self) -> None:
        """An arm of ten rows works."""
        draw, condition = self.draw.shrink_arm(SMALL_ARM_ROWS), f"With {SMALL_ARM_ROWS} rows in an arm"
        advice = "A user's table may have so small an arm: let leaves, neighbours and folds shrink with it."
        effects = self._require_fit(draw, condition, advice).predict(draw.test.x).effects
        if effects is not None:
            require(
                np.abs(effects - draw.true_effects).mean() < 1.5 * draw.true_effects.max(),
                f"{condition} and a true effect of {draw.true_effects.max():.2f}, its effects ranged from "
                f"{effects.min():.2f} to {effects.max():.2f}. Regularise them.",
            )

    def check_constant_column(self) -> None:
        """A column that is constant in training but not later does no harm."""
        draw, model = self._heterogeneous_fit
        varying_x = draw.test.x.copy()
        varying_x[:, -1] += 100 * np.arange(len(varying_x))
        change = _compute_distance(model.predict(varying_x), model.predict(draw.test.x))
        require(
            change < TOLERANCE * draw.outcome_unit,
            f"Predictions moved by {change:.3g} when a column that was constant in training took other values. "
            "Nothing can have been learnt about it: leave it out, or set it to its training value when predicting.",
        )

    def check_units(self) -> None:
        """Units and origins change nothing."""
        draw, model = self._heterogeneous_fit
        y_factor, y_offset = OUTCOME_UNITS[draw.train.outcome_kind]
        expected, rescaled_draw = model.predict(draw.test.x), draw.change_units(y_factor, y_offset)
        advice = "Standardise the covariates and the outcome by the training rows, before any step in 32 bits."
        rescaled = self._require_fit(rescaled_draw, "In other units", advice).predict(rescaled_draw.test.x)
        effects = None if rescaled.effects is None else rescaled.effects / y_factor
        outcomes = None if rescaled.outcomes is None else (rescaled.outcomes - y_offset) / y_factor
        change = _compute_distance(Prediction(rescaled.policy, effects, outcomes), expected)
        if change < TOLERANCE * draw.outcome_unit:
            return
        # Rounding can change the path of a randomised method as much as another seed does.
        seed_change = _compute_distance(self._fit_model(draw, SEED + 1)[0].predict(draw.test.x), expected)
        require(
            change < 1.5 * seed_change,
            f"Predictions moved by {change:.3g} with one covariate a billion times smaller, another a million times "
            f"larger, and large offsets. Another seed moves them by {seed_change:.3g}. {advice}",
        )

    @cached_property
    def draw(self) -> Simulation:
        """A randomised trial with the planted effect."""
        return self._simulate_planted_draw("effects")

    @cached_property
    def _method(self) -> type[Method]:
        return type(self.spec.build())

    @cached_property
    def _goals(self) -> list[Goal]:
        """Both goals if the method implements different predictions under them, and otherwise one."""
        return ["effects"] if self._method.offers("effects") == self._method.offers("policy") else ["effects", "policy"]

    @cached_property
    def _outcome_kind(self) -> OutcomeKind:
        kinds: tuple[OutcomeKind, ...] = ("continuous", "zero_inflated", "binary")
        return next(kind for kind in kinds if kind in self._method.limits.outcomes)

    @cached_property
    def _planted_fits(self) -> list[tuple[Simulation, Model, Fit[Method]]]:
        """For each goal, a trial with the planted effect and the fit on it."""
        method = self._method
        if (
            method.get_prediction_kinds("effects") == {"policy"}
            and method.fit is Method.fit
            and not method.has_fit_many()
        ):
            raise NotApplicable("it is scored without being fitted")
        draws = [self._simulate_planted_draw(goal) for goal in self._goals]
        return [(draw, *self._fit_model(draw)) for draw in draws]

    @cached_property
    def _heterogeneous_fit(self) -> tuple[Simulation, Model]:
        """A trial whose best arm depends on the first covariate and whose last covariate is constant, and its model."""
        draw = self._simulate_heterogeneous_draw().add_constant_column(CONSTANT_COLUMN_VALUE)
        advice = "Do not divide by a column's standard deviation where it is 0."
        return draw, self._require_fit(draw, "With a constant column", advice)

    def _simulate_planted_draw(self, goal: Goal) -> Simulation:
        return simulate_draw((0, PLANTED_EFFECT), self._outcome_kind, goal)

    def _simulate_heterogeneous_draw(self) -> Simulation:
        return simulate_draw((0, 0), self._outcome_kind, "effects", slope=PLANTED_EFFECT)

    def _prepare_model(self, draw: Simulation, seed: int = SEED) -> tuple[Model, Fit[Method]]:
        validation = draw.validation if self._method.early_stopping else None
        return Model.prepare_fit(self.spec.build(), draw.train, validation, seed)

    def _fit_model(self, draw: Simulation, seed: int = SEED) -> tuple[Model, Fit[Method]]:
        """Fit with the global generators unseeded, unlike a run, so that a method that depends on them is caught."""
        self.extend_deadline(1)
        random.seed()
        np.random.seed()  # noqa: NPY002
        model, fit = self._prepare_model(draw, seed)
        self._method.fit_many([fit])
        return model, fit

    def _require_fit(self, draw: Simulation, condition: str, advice: str) -> Model:
        """Return a fitted model that can predict, or raise a `Violation` that gives `condition` and `advice`."""
        try:
            model = self._fit_model(draw)[0]
            model.predict(draw.test.x, intervals=True)
        except Exception as error:
            raise Violation(f"{condition}: {type(error).__name__}: {error} {advice}") from error
        return model

    def _require_effect(self, draw: Simulation, model: Model, best_arm: int, advice: str) -> None:
        """Require that `model` estimates the true average effects, and recommends `best_arm` for most rows."""
        prediction, true_effects = model.predict(draw.test.x), draw.true_effects
        if self._method.predicts_no_effect:
            is_zero = prediction.effects is not None and not prediction.effects.any()
            require(is_zero, "It declares predicts_no_effect = True, but its effects are not all 0.")
            raise NotApplicable("it is declared to predict no effect")
        if prediction.effects is not None:
            estimates = prediction.effects.mean(axis=0)
            require(
                np.abs(estimates - true_effects).max() < 0.35 * np.abs(true_effects).max(),
                f"The true average effects are {true_effects.round(2)}, but it found {estimates.round(2)}. {advice}",
            )
        share = np.mean(prediction.recommended_arms == best_arm)
        require(share >= 0.75, f"Arm {best_arm} is best for everyone, but it was recommended for {share:.0%}. {advice}")


class DatasetChecks(Checks):
    """The checks that a dataset must pass, besides those of every setting."""

    def check_truth(self) -> None:
        """The truth agrees with the observed outcomes."""
        draw, true_outcomes = self.draw, self.require_truth()
        rows = draw.train.join(draw.validation).join(draw.test)
        all_residuals = rows.y - true_outcomes[np.arange(len(rows)), rows.t]
        for arm in np.flatnonzero(np.bincount(rows.t) >= 100):
            residuals = all_residuals[rows.t == arm]
            require(
                abs(residuals.mean()) <= 5 * residuals.std() / np.sqrt(len(residuals)) + 1e-9 * np.abs(rows.y).max(),
                f"In arm {arm} the outcomes exceed the truth by {residuals.mean():.3g} on average. "
                "Column t of the truth must be the expected outcome under arm t.",
            )

    def check_propensities(self) -> None:
        """Known propensities are probabilities."""
        draw = self.draw
        logging_policy = draw.truth and draw.truth.logging_policy
        propensities = (draw.train.propensity, draw.validation.propensity, draw.test.propensity, logging_policy)
        if not (matrices := [matrix for matrix in propensities if isinstance(matrix, np.ndarray)]):
            raise NotApplicable("it gives none")
        is_valid = all((matrix >= 0).all() and np.allclose(matrix.sum(axis=1), 1) for matrix in matrices)
        require(is_valid, "Each row of a propensity or logging policy must sum to 1 over the arms, none negative.")


def _stack_values(prediction: Prediction) -> Floats:
    """Return all that a method computes, as one matrix. A derived policy is omitted, since rounding can flip it."""
    arrays = [array for array in (prediction.outcomes, prediction.effects) if array is not None]
    return np.hstack(arrays or [prediction.policy])


def _compute_distance(first: Prediction, second: Prediction) -> float:
    return float(np.abs(_stack_values(first) - _stack_values(second)).mean())
