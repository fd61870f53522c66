"""The instrumental forest, through EconML."""

from dataclasses import dataclass, replace

import numpy as np
from econml import grf
from optuna.distributions import IntDistribution

from ctbench.contracts import Floats, InstrumentMethod, InstrumentSample, Scaler, parameter
from ctbench.estimation.instrument import cross_fit_instrument
from ctbench.methods.causal_forest import MIN_BINS, MIN_TRIAL_TREES, TRIAL_TREE_DIVISOR, BinnedRanks
from ctbench.methods.preprocessing import fit_rank_transform, get_sample_weight
from ctbench.methods.trees.grf import fit_forest

FOLD_COUNT, TRIAL_FOLD_COUNT = 5, 3


@dataclass
class InstrumentalForest(InstrumentMethod):
    """An honest generalised random forest that solves the instrumental-variable moment equation near each row.

    It is the paper's centred forest: it is grown on cross-fitted residuals of the outcome, the treatment and the
    instrument, which come from ctbench's nuisance models where grf has regression forests.
    """

    name = "instrumental_forest"
    citation = "Athey, Tibshirani and Wager (2019). Generalized random forests. The Annals of Statistics 47(2)."
    search_space = {"min_samples_leaf": IntDistribution(5, 80, log=True)}
    takes_weights = True
    cost = 0.7

    trees: int = parameter(200, "Trees in the forest", at_least=1)
    min_samples_leaf: int = parameter(20, "Minimum rows per leaf", at_least=1)
    max_samples: float = parameter(0.5, "Fraction of the rows sampled for each tree", at_least=0.05, at_most=1)

    def fit(self, train: InstrumentSample, validation: InstrumentSample | None, seed: int) -> None:
        self.outcome_scaler = Scaler.standard(train.y)
        train = replace(train, y=self.outcome_scaler.apply(train.y))
        nuisance = cross_fit_instrument(train, seed, TRIAL_FOLD_COUNT if self.is_trial else FOLD_COUNT)
        rank_transform, ranks = fit_rank_transform(train)
        bin_widths = np.maximum(1, ranks.max(axis=0) / max(MIN_BINS, np.sqrt(len(train))))
        self.rank_transform = BinnedRanks(rank_transform, bin_widths)
        trial_trees = min(self.trees, max(MIN_TRIAL_TREES, self.trees // TRIAL_TREE_DIVISOR))
        forest = grf.CausalIVForest(
            trial_trees if self.is_trial else self.trees,
            min_samples_leaf=self.min_samples_leaf,
            max_samples=self.max_samples,
            max_features=1.0,
            inference=False,
            n_jobs=1,
            random_state=seed,
        )
        self.forest = fit_forest(
            forest,
            self.rank_transform.bin_ranks(ranks),
            train.t - nuisance.uptake.marginal_outcome,
            train.y - nuisance.offer.marginal_outcome,
            get_sample_weight(train),
            instrument=train.instrument - nuisance.offer.normalized_propensity[:, 1],
        )

    def predict_effects(self, x: Floats) -> Floats:
        return np.asarray(self.outcome_scaler.scale * self.forest.predict(self.rank_transform.apply(x)))
