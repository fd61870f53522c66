"""DRIV, through EconML."""

from dataclasses import dataclass
from typing import Any

from econml.iv import dr
from sklearn.linear_model import RidgeCV

from ctbench.methods.trees.instruments import (
    RIDGE_PENALTIES,
    EconMLInstrumentLearner,
    list_classifiers,
    list_regressors,
)
from ctbench.methods.trees.metalearning import KnownPropensity


@dataclass
class DRIV(EconMLInstrumentLearner):
    """Regresses a doubly robust instrumental-variable score on the covariates, with EconML's `DRIV`.

    EconML selects a linear or a boosted model for each nuisance. The loss is the paper's reweighted one, in which a row
    counts by its squared covariance of instrument and treatment. The preliminary effect is linear.
    """

    name = "driv"
    citation = (
        "Syrgkanis, Lei, Oprescu, Hei, Battocchi and Lewis (2019). Machine learning estimation of heterogeneous "
        "treatment effects with instruments. NeurIPS."
    )
    cost = 1.5

    @staticmethod
    def build_estimator(seed: int, is_propensity_known: bool, model_final: Any, cv: Any) -> Any:
        return dr.DRIV(
            model_y_xw=list_regressors(seed),
            model_t_xw=list_classifiers(seed),
            model_z_xw=KnownPropensity() if is_propensity_known else list_classifiers(seed),
            model_tz_xw=RidgeCV(RIDGE_PENALTIES),
            flexible_model_effect=RidgeCV(RIDGE_PENALTIES),
            model_final=model_final,
            opt_reweighted=True,
            discrete_instrument=True,
            discrete_treatment=True,
            cv=cv,
            random_state=seed,
        )
