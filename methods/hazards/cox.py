"""Cox's proportional hazards regression, with a ridge penalty, sampling weights and Efron's correction for ties."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctbench.contracts import Booleans, Floats
from ctbench.methods.hazards.curves import MAX_LOG_RATIO

MAX_NEWTON_STEPS, MAX_HALVINGS = 50, 20
TOLERANCE = 1e-8  # of the gain in log likelihood that a Newton step predicts
INITIAL_PENALTY, MIN_PENALTY, MAX_PENALTY = 10.0, 1.0, 1e4  # of a penalty that the data choose
SELECTION_STEPS, EVIDENCE_ITERATIONS = 3, 8  # the Newton steps that update such penalties, and the updates in each
ARM_PENALTY = 0.1  # keeps the coefficient of an arm with no events finite


@dataclass(frozen=True, eq=False)
class CoxFit:
    """A fitted model, whose cumulative hazard at covariates x is the baseline times exp(x · `coefficients`).

    Attributes:
        coefficients: The log hazard ratios (p).
        event_times: The m distinct times of events, ascending.
        baseline: The cumulative baseline hazard (1 + m): 0, and then its value at each event time.
    """

    coefficients: Floats
    event_times: Floats
    baseline: Floats


def fit_cox(
    x: Floats, time: Floats, event: Booleans, weights: Floats, blocks: Sequence[tuple[int, float | None]]
) -> CoxFit:
    """Maximize the log partial likelihood minus Σⱼ penaltyⱼ βⱼ² / 2, by Newton's method with step halving.

    Args:
        x: The covariates (n × p), roughly centred.
        time: The observed times (n).
        event: Whether each time is that of an event (n).
        weights: The rows' weights (n).
        blocks: The number of columns and the penalty of each block of `x`, in order. A penalty of None is the one
            that maximizes the marginal likelihood. A penalty must be above 0 if columns are collinear.
    """
    coefficients, block_indices = np.zeros(x.shape[1]), np.repeat(np.arange(len(blocks)), [size for size, _ in blocks])
    penalties = np.array([INITIAL_PENALTY if penalty is None else penalty for _, penalty in blocks], float)[
        block_indices
    ]
    free_masks = [block_indices == index for index, (size, penalty) in enumerate(blocks) if size and penalty is None]
    if not event.any():
        return CoxFit(coefficients, np.empty(0), np.zeros(1))
    likelihood = _PartialLikelihood(x, time, event, weights)

    def compute_objective(values: Floats) -> float:
        return float(likelihood.compute_value(values) - penalties @ values**2 / 2)

    for step_index in range(MAX_NEWTON_STEPS):
        gradient, information = likelihood.compute_derivatives(coefficients)
        if free_masks and step_index < SELECTION_STEPS:
            penalties = _select_penalties(gradient + information @ coefficients, information, penalties, free_masks)
        gradient -= penalties * coefficients
        step = np.linalg.solve(information + np.diag(penalties), gradient)
        if step @ gradient < TOLERANCE:
            break
        objective, steps = compute_objective(coefficients), (step / 2**power for power in range(MAX_HALVINGS))
        step = next((size for size in steps if compute_objective(coefficients + size) > objective), 0 * step)
        if not step.any():
            break
        coefficients = coefficients + step
    return CoxFit(coefficients, likelihood.event_times, likelihood.compute_baseline(coefficients))


def _select_penalties(score: Floats, information: Floats, penalties: Floats, free_masks: Sequence[Booleans]) -> Floats:
    """Return `penalties` (p) after MacKay's (1992) updates of each block in `free_masks`.

    The log likelihood is approximated by `score` · β − β · `information` β / 2. An update sets a block's penalty to its
    effective number of parameters over the sum of its squared coefficients.
    """
    penalties = penalties.copy()
    for _ in range(EVIDENCE_ITERATIONS):
        covariance = np.linalg.inv(information + np.diag(penalties))
        squares, effective_counts = (covariance @ score) ** 2, 1 - penalties * covariance.diagonal()
        for mask in free_masks:
            penalty = effective_counts[mask].sum() / (squares[mask].sum() or 1.0)
            penalties[mask] = np.clip(penalty, MIN_PENALTY, MAX_PENALTY)
    return penalties


class _PartialLikelihood:
    """Efron's (1977) partial likelihood. It has a term for each event, with the mean weight of its tied events.

    The denominator of the l-th of d tied events, from 0, is the risk set's total less l / d of the tied events' total.
    """

    def __init__(self, x: Floats, time: Floats, event: Booleans, weights: Floats) -> None:
        order = np.argsort(time, kind="stable")
        self.x, self.event, self.weights, time = x[order], event[order], weights[order], time[order]
        self.event_times, self.first_terms, self.groups, counts = np.unique(
            time[self.event], return_index=True, return_inverse=True, return_counts=True
        )
        self.first_rows_at_risk = np.searchsorted(time, self.event_times)
        self.elapsed_counts = np.searchsorted(self.event_times, time, side="right")
        self.fractions = (np.arange(len(self.groups)) - self.first_terms[self.groups]) / counts[self.groups]
        self.term_weights = (np.bincount(self.groups, self.weights[self.event]) / counts)[self.groups]

    def compute_value(self, coefficients: Floats) -> float:
        """Return the log partial likelihood at `coefficients` (p)."""
        risks = self._compute_risks(coefficients)
        log_ratios = np.log(risks / self.weights)[self.event]
        return float(self.weights[self.event] @ log_ratios - self.term_weights @ np.log(self._sum_terms(risks)))

    def compute_derivatives(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return the gradient (p) and the information matrix (p × p) at `coefficients`."""
        risks = self._compute_risks(coefficients)
        denominators = self._sum_terms(risks)
        exposures = self.compute_baseline(coefficients)[self.elapsed_counts]
        exposures[self.event] -= np.bincount(self.groups, self.fractions * self.term_weights / denominators)[
            self.groups
        ]
        expected_events = risks * exposures
        means = self._sum_terms(risks[:, None] * self.x) * (np.sqrt(self.term_weights) / denominators)[:, None]
        weighted_x = np.sqrt(expected_events)[:, None] * self.x
        return (self.weights * self.event - expected_events) @ self.x, weighted_x.T @ weighted_x - means.T @ means

    def compute_baseline(self, coefficients: Floats) -> Floats:
        """Return `CoxFit.baseline` at `coefficients`: Breslow's estimator, with Efron's denominators."""
        steps = np.bincount(self.groups, self.term_weights / self._sum_terms(self._compute_risks(coefficients)))
        return np.concatenate([[0], steps.cumsum()])

    def _compute_risks(self, coefficients: Floats) -> Floats:
        return np.asarray(self.weights * np.exp(np.clip(self.x @ coefficients, -4 * MAX_LOG_RATIO, 4 * MAX_LOG_RATIO)))

    def _sum_terms(self, values: Floats) -> Floats:
        """Return the total of the rows' `values` (n or n × p) in each term's denominator."""
        at_risk = np.add.reduceat(values, self.first_rows_at_risk)[::-1].cumsum(axis=0)[::-1]
        tied = np.add.reduceat(values[self.event], self.first_terms)
        return np.asarray(at_risk[self.groups] - (self.fractions * tied[self.groups].T).T)
