"""Double machine learning with a polynomial basis of the dose, through EconML."""

from dataclasses import dataclass

import numpy as np
from econml.dml import DML
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn.linear_model import LassoCV
from sklearn.preprocessing import FunctionTransformer

from ctbench.contracts import DoseMethod, DoseSample, Floats, parameter
from ctbench.methods.doses.regression import BoostedLinearModel, ignore_convergence_warnings, split_folds
from ctbench.methods.doses.splines import scale_to_unit_interval
from ctbench.methods.doses.units import Units
from ctbench.methods.preprocessing import get_sample_weight

FOLD_COUNT = 3


@dataclass
class DoseDML(DoseMethod):
    """EconML's double machine learning, with Legendre polynomials of the dose as the featurised treatment.

    The first stage regresses the outcome and each polynomial on the covariates, by a lasso that boosted trees continue.
    The final stage is a lasso in which each polynomial's coefficient is linear in the covariates. A curve's level comes
    from one more regression, of the outcome less the estimated effect of the dose received.
    """

    name = "dose_dml"
    citation = (
        "Chernozhukov and others (2018). Double/debiased machine learning for treatment and structural parameters. "
        "The Econometrics Journal 21(1)."
    )
    search_space = {"degree": IntDistribution(1, 8), "interaction_scale": FloatDistribution(0.1, 1, log=True)}
    takes_weights = True
    cost = 0.3

    degree: int = parameter(4, "Degree of the polynomial in the dose", at_least=1, at_most=20)
    interaction_scale: float = parameter(
        0.6, "The penalty on a term of the average curve, relative to that on its interactions", at_least=0
    )

    def fit(self, train: DoseSample, validation: DoseSample | None, seed: int) -> None:
        self.units = Units.from_sample(train)
        rows, weights = self.units.scale_sample(train), get_sample_weight(train)
        position, folds = scale_to_unit_interval(train.dose, train)[:, None], split_folds(train, FOLD_COUNT, seed)
        learner = DML(
            model_y=BoostedLinearModel(seed),
            model_t=BoostedLinearModel(seed, use_trees=False),
            model_final=LassoCV(alphas=30, eps=3e-3, cv=split_folds(train, 5, seed), fit_intercept=False, tol=1e-3),
            treatment_featurizer=FunctionTransformer(self._expand_doses),
            cv=folds,
            random_state=seed,
        )
        with ignore_convergence_warnings():
            learner.fit(rows.y, position, X=self.interaction_scale * rows.x, sample_weight=weights, inference=None)
        self.coefficients = learner.model_final_.coef_.reshape(self.degree, -1).T
        self.grid_features = self._expand_doses(scale_to_unit_interval(train.grid, train)[:, None])
        effects = (self._predict_coefficients(rows.x) * self._expand_doses(position)).sum(axis=1)
        self.baseline = BoostedLinearModel(seed).fit(rows.x, rows.y - effects, weights)

    def predict_outcomes(self, x: Floats) -> Floats:
        x = self.units.scale_covariates(x)
        curves = self.baseline.predict(x)[:, None] + self._predict_coefficients(x) @ self.grid_features.T
        return self.units.restore_outcomes(curves)

    def _expand_doses(self, position: Floats) -> Floats:
        """Return the polynomials (n × `degree`) at `position` (n × 1)."""
        return np.asarray(np.polynomial.legendre.legvander(2 * position[:, 0] - 1, self.degree)[:, 1:])

    def _predict_coefficients(self, x: Floats) -> Floats:
        """Return each polynomial's coefficient (n × `degree`) at the standardised covariates `x` (n × d)."""
        return np.asarray(self.coefficients[0] + self.interaction_scale * x @ self.coefficients[1:])
