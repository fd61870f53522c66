"""A policy tree, on EconML's AIPW scores."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from econml import policy
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from sklearn.base import BaseEstimator
from sklearn.tree import DecisionTreeRegressor

from ctbench.contracts import Floats, Sample, parameter
from ctbench.contracts.rules import Rule, Split, apply_rule
from ctbench.estimation.sharing import share_between_fits
from ctbench.methods.preprocessing import get_sample_weight
from ctbench.methods.trees.lookahead import find_best_tree
from ctbench.methods.trees.metalearning import BoosterFactory, MetaLearner, fit_econml_dr_learner


class _ScoreRecorder(BaseEstimator):  # type: ignore[misc]
    """A final model for EconML's `DRLearner` that only stores the AIPW scores."""

    def fit(self, x: Floats, scores: Floats, sample_weight: Floats | None = None) -> Self:
        self.scores = scores
        return self

    def predict(self, x: Floats) -> Floats:
        return np.zeros(len(x))


@share_between_fits()
def _compute_effect_scores(train: Sample, boosters: BoosterFactory) -> Floats:
    """Return each arm's AIPW scores minus the control's (n × k). Tuning trials vary only the tree, and share them."""
    recorders = fit_econml_dr_learner(train, boosters, _ScoreRecorder())
    return np.column_stack([np.zeros(len(train)), *(recorder.scores for recorder in recorders)])


def _convert_subtree(tree: Any, node: int) -> Rule:
    """Return the rule below `node` of a scikit-learn `tree_`."""
    if tree.children_left[node] < 0:
        return int(tree.value[node].argmax())
    below, above = _convert_subtree(tree, tree.children_left[node]), _convert_subtree(tree, tree.children_right[node])
    return Split(int(tree.feature[node]), float(tree.threshold[node]), below, above)


@dataclass
class PolicyTree(MetaLearner):
    """A shallow, printable decision tree that maximises the AIPW estimate of the policy value.

    The nuisance models are gradient-boosted trees.
    """

    name = "policy_tree"
    revision = 2
    citation = "Athey and Wager (2021). Policy learning with observational data. Econometrica 89(1)."
    search_space = {
        "depth": IntDistribution(1, 5),
        "least_share": FloatDistribution(0.005, 0.2, log=True),
        "splits": CategoricalDistribution(["lookahead", "variance"]),
    }
    cost = 0.1

    depth: int = parameter(3, "Maximum depth of the policy tree", at_least=1, at_most=12)
    least_share: float = parameter(0.03, "Minimum fraction of the rows per leaf of that tree", above=0, at_most=0.5)
    splits: Literal["lookahead", "value", "variance"] = parameter(
        "lookahead", "Exhaustive search over two levels, or greedy splits on the policy value or the scores' variance"
    )

    def fit_models(self, train: Sample, boosters: BoosterFactory) -> None:
        rewards = train.objective.sign * _compute_effect_scores(train, boosters)
        rank_rule = self._grow_tree(train.x, rewards, get_sample_weight(train), boosters.seed)
        self.tree = self._convert_thresholds(rank_rule, train.x)

    def _grow_tree(self, ranks: Floats, rewards: Floats, weights: Floats | None, seed: int) -> Rule:
        min_rows = int(np.ceil(self.least_share * len(ranks)))
        if self.splits == "lookahead":
            weighted_rewards = rewards if weights is None else weights[:, None] * rewards
            return find_best_tree(ranks, weighted_rewards, self.depth, min_rows)
        settings = {"max_depth": self.depth, "min_samples_leaf": min_rows, "random_state": seed}
        if self.splits == "value":
            tree = policy.PolicyTree(min_balancedness_tol=0.5, honest=False, **settings)
        else:
            tree, rewards = DecisionTreeRegressor(**settings), rewards - rewards.mean(axis=1, keepdims=True)
        return _convert_subtree(tree.fit(ranks, rewards, sample_weight=weights).tree_, 0)

    def _convert_thresholds(self, rule: Rule, ranks: Floats) -> Rule:
        """Return `rule` with thresholds in the covariates' units, and without splits whose two sides are equal."""
        if not isinstance(rule, Split):
            return rule
        below, above = self._convert_thresholds(rule.below, ranks), self._convert_thresholds(rule.above, ranks)
        if below == above:
            return below
        values = self.rank_transform.invert_ranks(rule.column, ranks[:, rule.column])
        threshold = self.rank_transform.invert_ranks(rule.column, np.array(rule.threshold)).item()
        return Split.from_threshold(rule.column, values, threshold, below, above)

    def decision_rule(self) -> Rule:
        return self.tree

    def predict_policy(self, x: Floats) -> Floats:
        return np.eye(self.n_arms)[apply_rule(self.tree, x)]
