"""DMLIV, through EconML."""

from dataclasses import dataclass
from typing import Any

from econml.iv.dml import NonParamDMLIV

from ctbench.methods.trees.instruments import EconMLInstrumentLearner, list_classifiers, list_regressors


@dataclass
class DMLIV(EconMLInstrumentLearner):
    """Minimises (y − E[y | x] − τ(x) (E[t | x, z] − E[t | x]))², with EconML's `NonParamDMLIV`.

    EconML selects a linear or a boosted model for each nuisance.

    Limits: the loss is not orthogonal to the model of uptake, so that model's errors bias the effect. A known
    probability of the instrument is only a further covariate of the nuisance models.
    """

    name = "dmliv"
    citation = (
        "Syrgkanis, Lei, Oprescu, Hei, Battocchi and Lewis (2019). Machine learning estimation of heterogeneous "
        "treatment effects with instruments. NeurIPS."
    )
    cost = 0.6

    @staticmethod
    def build_estimator(seed: int, is_propensity_known: bool, model_final: Any, cv: Any) -> Any:
        return NonParamDMLIV(
            model_y_xw=list_regressors(seed),
            model_t_xw=list_classifiers(seed),
            model_t_xwz=list_classifiers(seed),
            model_final=model_final,
            discrete_instrument=True,
            discrete_treatment=True,
            cv=cv,
            random_state=seed,
        )
