"""Propensity scores and bandit feedback for a fit's rows, and the stacked multinomial logistic regression behind them.

A fit has n training rows and m validation rows, and every result lists them in that order.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ctbench.contracts import Fit, Floats, Method, Sample
from ctbench.contracts.weights import BanditFeedback
from ctbench.estimation.regression import LogisticPropensity, solve_ridge
from ctbench.estimation.sharing import share_between_fits
from ctbench.methods.neural.devices import map_in_stacks
from ctbench.methods.preprocessing import get_sample_weight, sum_weights_by_arm

LOGISTIC_ITERATIONS = 60
LOGISTIC_PENALTY = 10.0  # L2, as 1/C in scikit-learn
BASELINE_PENALTY = 10.0  # L2, of the reward baseline


def held_out(fit: Fit[Method, Sample]) -> Sample:
    """Return the validation rows of a fit.

    Args:
        fit: A method and its rows.

    Returns:
        `fit.validation`, or an empty sample if that is None. It has sampling weights if the training rows do.
    """
    if fit.validation is None:
        return fit.train.take(np.arange(0))
    if fit.train.weights is not None and fit.validation.weights is None:
        return replace(fit.validation, weights=np.full(len(fit.validation), fit.train.weights.mean()))
    return fit.validation


def estimate_propensities(fits: Sequence[Fit[Method]], clips: Sequence[float], *, is_encoded: bool) -> list[Floats]:
    """Return each fit's clipped propensity scores ((n + m) × k). Known scores replace the logistic regression's.

    Args:
        fits: The methods and their rows.
        clips: For each fit, the minimum score as a fraction of the arm's share of the training rows. No row then
            outweighs a typical row of its arm by more than 1 / clip.
        is_encoded: Whether each fit has a representation of its own, so that the regressions are solved as a stack.
            Otherwise the tuning trials on one table share a regression.
    """
    problems = [(fit.train, held_out(fit).x) for fit in fits if fit.train.propensity is None]
    if is_encoded:
        estimates = iter(predict_stacked_propensities(problems, fits[0].method.device))
    else:
        estimates = (_fit_logistic(train)(np.vstack([train.x, validation_x])) for train, validation_x in problems)
    propensities = []
    for fit, clip in zip(fits, clips, strict=True):
        known_scores = None if fit.train.propensity is None else fit.train.join(held_out(fit)).propensity
        floors = clip * sum_weights_by_arm(fit.train) / len(fit.train)
        propensities.append(np.maximum(next(estimates) if known_scores is None else known_scores, floors))
    return propensities


def build_feedback(fit: Fit[Method], propensity: Floats) -> BanditFeedback:
    """Return the bandit feedback of the rows of `fit`, given their clipped `propensity` scores ((n + m) × k).

    The baseline is a ridge regression of the reward, fitted on the training rows.
    """
    train, all_rows = fit.train, fit.train.join(held_out(fit))
    x, mean_reward = all_rows.x - train.compute_mean(train.x), train.compute_mean(train.reward)
    coefficients = solve_ridge(x[: len(train)], train.reward - mean_reward, BASELINE_PENALTY, get_sample_weight(train))
    return BanditFeedback.from_sample(all_rows, propensity, mean_reward + x @ coefficients)


@share_between_fits()
def _fit_logistic(train: Sample) -> LogisticPropensity:
    # With two arms, one coefficient vector replaces the two halves that a softmax would penalise.
    return LogisticPropensity.fit(train, LOGISTIC_PENALTY / 2 if train.n_arms == 2 else LOGISTIC_PENALTY)


def predict_stacked_propensities(problems: Sequence[tuple[Sample, Floats]], device: str = "cpu") -> list[Floats]:
    """Fit many multinomial logistic regressions of the arm at once, and return each one's scores ((n + m) × k).

    Args:
        problems: Pairs of training rows and validation covariates (m × d).
        device: A torch device name.
    """

    def to_tensor(arrays: list[Floats]) -> Tensor:
        return torch.from_numpy(np.array(arrays, dtype=np.float32, order="C")).to(device)

    def solve_stack(stack: list[tuple[Sample, Floats]]) -> list[Floats]:
        n, k = len(stack[0][0]), stack[0][0].n_arms
        x = to_tensor([np.vstack([train.x, validation_x]).T for train, validation_x in stack])
        one_hot_arms = to_tensor([np.eye(k)[:, train.t] for train, _ in stack])
        initial = x.new_zeros(len(x), k, x.shape[1] + 1)
        weights = None
        if stack[0][0].weights is not None:
            weights = to_tensor([train.relative_weights[None] for train, _ in stack])
        theta = maximise_likelihood(x[:, :, :n], one_hot_arms, initial, LOGISTIC_PENALTY, LOGISTIC_ITERATIONS, weights)
        return list((theta[:, :, :-1] @ x + theta[:, :, -1:]).softmax(dim=1).mT.cpu().double().numpy())

    return map_in_stacks(
        problems,
        solve_stack,
        key=lambda problem: (problem[0].x.shape, problem[0].n_arms, len(problem[1]), problem[0].weights is None),
        estimate_bytes=lambda problem: 12 * (problem[0].x.size + problem[1].size),
        device=device,
    )


def maximise_likelihood(
    x: Tensor, one_hot_arms: Tensor, initial: Tensor, penalty: float, iterations: int, weights: Tensor | None = None
) -> Tensor:
    """Fit a stack of L2-penalised multinomial logistic regressions.

    It takes Nesterov steps under Böhning's fixed bound on the Hessian, so one LU factorisation serves all steps.

    Args:
        x: Covariates (members × d × n).
        one_hot_arms: The arms received (members × k × n).
        initial: The starting coefficients, in the shape of the result.
        penalty: The L2 penalty on all coefficients but the intercepts.
        iterations: The number of steps.
        weights: Multipliers of the rows' log likelihoods (members × 1 × n), or None.

    Returns:
        The coefficients θ (members × k × (d + 1)), with the intercept last.
    """
    x = torch.cat([x, torch.ones_like(x[:, :1])], dim=1)
    penalties = torch.cat([x.new_full((x.shape[1] - 1,), penalty), x.new_zeros(1)])
    weighted_x = x if weights is None else x * weights
    factors, pivots, _ = torch.linalg.lu_factor_ex(penalties.diag().add(weighted_x @ x.mT, alpha=0.5))
    previous = lookahead = initial
    for iteration in range(iterations):
        gradient = (one_hot_arms - (lookahead @ x).softmax(dim=1)) @ weighted_x.mT - lookahead * penalties
        current = lookahead + torch.linalg.lu_solve(factors, pivots, gradient.mT).mT
        lookahead, previous = current + (current - previous) * (iteration / (iteration + 5)), current
    return previous
