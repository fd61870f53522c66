"""Reversible-jump MCMC (Green 1995) over a basis expansion, compiled by numba. docs/methods.md describes the model.

A term is a product of up to three factors, and a factor is a univariate curve of a projection of a few covariates.
`run_moves` is the entry point. It runs birth, death and change moves with the terms' coefficients integrated out, so
that a move is accepted on its marginal likelihood. A term's values are rounded to integers, whose sums are exact in any
order: a chain does not depend on the processor's vector width.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ctbench.methods.compilation.jit import Array, Record, compile_inline, compile_strict, draw_index, to_int64

MAX_VALUE = 1023  # a term's largest absolute value, before it is centred
BLOCK_ROWS = 512  # rows whose products can be summed in 32 bits
MIN_ACTIVE_ROWS = 5  # a term that is constant on all but fewer rows is rejected
URN_CONCENTRATION = 8.0  # the total initial weight of the covariates in the Pólya urn; each use of one adds 1

# Prior probabilities of each shape, of 1 to 3 factors in a term, and of 1 to 12 covariates in a factor.
LINEAR, STEP, HINGE, SIGMOID, SQUARE, BUMP, EXPONENTIAL = range(7)
SHAPE_PRIOR = np.array([0.33, 0.19, 0.15, 0.13, 0.08, 0.06, 0.06])
DEGREE_PRIOR = np.array([0.6, 0.32, 0.08])
SIZE_PRIOR = np.array([0.72, 0.08, 0.05, 0.035, 0.025, 0.02, 0.015, 0.015, 0.01, 0.01, 0.01, 0.01])

# Model files store these field names. The weights, knot, softness and strength have standard normal priors.
FACTOR = np.dtype(
    [
        ("shape", "i4"),
        ("size", "i4"),  # its number of covariates
        ("columns", "i4", len(SIZE_PRIOR)),
        ("weights", "f4", len(SIZE_PRIOR)),  # the direction of its projection
        ("knot", "f4"),
        ("softness", "f4"),  # the logarithm of its curve's bandwidth or rate, up to an affine map
    ]
)
TERM = np.dtype(
    [
        ("pattern", "i4"),  # an index of State.patterns
        ("degree", "i4"),  # its number of factors; an arm's intercept has none
        ("strength", "f8"),  # the logarithm of its prior standard deviation over State.term_scale
        ("variance", "f8"),  # the prior variance of its coefficient; evaluate_term derives this and the next two
        ("multiplier", "f8"),  # its integer values are multiplier × the product of its factors − center
        ("center", "f8"),
    ]
)


class State(NamedTuple):
    """The data and parameters of one chain. The first k terms are the arms' intercepts; a proposal follows the last."""

    x: Array  # columns × rows, with the rows sorted by arm
    arm_starts: Array  # k + 1 row indices
    sqrt_weights: Array  # for each row, at most 1
    target: Array  # the outcome times sqrt_weights, in fixed point
    patterns: Array  # patterns × k: the multiple of a term that each arm gets. The first pattern is all ones.
    pattern_ranges: Array  # patterns × 2: the range of rows outside of which a pattern is 0
    term_scale: float  # the prior median of a term's standard deviation, in the target's units
    terms: Array  # of TERM
    factors: Array  # terms × 3, of FACTOR
    values: Array  # terms × rows: the transposed design matrix Xᵀ
    gram: Array  # XᵀX
    moments: Array  # Xᵀ target
    mean: Array  # of the coefficients' posterior
    covariance: Array
    column_counts: Array  # the number of uses of each column
    projection: Array  # the coefficients of the proposal's regression on the current terms
    buffers: Array  # 2 × rows


# The values of a term.


@compile_inline
def project_rows(factor: Record, x: Array, out: Array) -> None:
    """Write to `out` the rows' signed distance from the knot, along the factor's direction."""
    squared_norm = 1e-12
    for j in range(factor.size):
        squared_norm += factor.weights[j] ** 2
    out[:] = 0 if factor.shape == LINEAR else -factor.knot
    for j in range(factor.size):
        weight, column = np.float32(factor.weights[j] / math.sqrt(squared_norm)), x[factor.columns[j]]
        for i in range(len(out)):
            out[i] += weight * column[i]


@compile_inline
def multiply_by_curve(factor: Record, z: Array, out: Array) -> None:
    squared_bandwidth = np.float32(math.exp(2 * factor.softness - (3.0 if factor.shape == HINGE else 0.7)))
    if factor.shape == LINEAR:
        for i in range(len(out)):
            out[i] *= z[i]
    elif factor.shape == STEP:
        for i in range(len(out)):
            out[i] *= np.float32(z[i] > 0)
    elif factor.shape == HINGE:
        for i in range(len(out)):
            out[i] *= z[i] + np.sqrt(z[i] * z[i] + squared_bandwidth)
    elif factor.shape == SIGMOID:
        for i in range(len(out)):
            out[i] *= np.float32(1) + z[i] / np.sqrt(z[i] * z[i] + squared_bandwidth)
    elif factor.shape == SQUARE:
        for i in range(len(out)):
            out[i] *= z[i] * z[i]
    elif factor.shape == BUMP:
        for i in range(len(out)):
            out[i] *= squared_bandwidth / (z[i] * z[i] + squared_bandwidth)
    else:  # (1 + a / 8)⁸ approximates exp(a), and is far faster
        rate = np.float32(math.exp(0.5 * factor.softness - 0.7) / 8)
        for i in range(len(out)):
            power = max(np.float32(1) + rate * z[i], np.float32(0))
            power *= power
            power *= power
            out[i] *= power * power


@compile_strict
def multiply_factors(factors: Array, x: Array, buffers: Array) -> None:
    """Write the product of `factors` at `x` to `buffers[0]`, using `buffers[1]` as work space."""
    buffers[0][:] = 1
    for index in range(len(factors)):
        project_rows(factors[index], x, buffers[1])
        multiply_by_curve(factors[index], buffers[1], buffers[0])


@compile_inline
def compute_dot_product(first: Array, second: Array) -> int:
    total = 0
    for start in range(0, len(first), BLOCK_ROWS):
        left, right = first[start : start + BLOCK_ROWS], second[start : start + BLOCK_ROWS]
        block_total = np.int32(0)
        for i in range(len(left)):
            block_total = np.int32(block_total + np.int32(left[i]) * np.int32(right[i]))
        total += to_int64(block_total)
    return total


@compile_inline
def find_max_magnitude(values: Array) -> float:
    """Return the largest absolute value. Non-negative floats are ordered as their bits, which are faster to compare."""
    bits, max_bits = values.view(np.int32), np.int32(0)
    for i in range(len(bits)):
        max_bits = max(max_bits, np.int32(bits[i] & 0x7FFFFFFF))
    return float(np.int32(max_bits).view(np.float32))


@compile_inline
def get_term_rows(state: State, index: int) -> slice:
    row_range = state.pattern_ranges[state.terms[index].pattern]
    return slice(row_range[0], row_range[1])


@compile_inline
def update_moment(state: State, index: int) -> None:
    rows, moment = get_term_rows(state, index), 0
    values, target = state.values[index][rows], state.target[rows]
    for i in range(len(values)):
        moment += values[i] * target[i]
    state.moments[index] = moment


@compile_strict
def update_moments(state: State, term_count: int) -> None:
    """Recompute the products of the first `term_count` terms in `state` with its target."""
    for index in range(term_count):
        update_moment(state, index)


@compile_strict
def compute_fitted_values(state: State, coefficients: Array) -> Array:
    """Return the sum of the terms in `state` times their `coefficients`, at each training row."""
    sums = np.zeros(len(state.target))
    for index in range(len(coefficients)):
        rows, coefficient = get_term_rows(state, index), coefficients[index]
        values, row_sums = state.values[index][rows], sums[rows]
        for i in range(len(row_sums)):
            row_sums[i] += coefficient * values[i]
    return sums


@compile_strict
def evaluate_term(state: State, index: int) -> bool:
    """Fill in the values, prior variance, moment and Gram entries of the term at `index` in `state`.

    Return False if the term is inadmissible: nearly constant, or constant on all but a few rows.
    """
    term, values, product = state.terms[index], state.values[index], state.buffers[0]
    multiply_factors(state.factors[index, : term.degree], state.x, state.buffers)
    multiplier, total = np.float32(MAX_VALUE / max(find_max_magnitude(product), 1e-20)), 0
    for i in range(len(values)):
        values[i] = np.int16(product[i] * multiplier)
        total += values[i]
    variance = compute_dot_product(values, values) / len(values) - (total / len(values)) ** 2
    term.multiplier = multiplier
    if term.degree == 0:
        term.center, term.variance = 0, (30 * state.term_scale / MAX_VALUE) ** 2
    elif variance < max(MAX_VALUE**2 * MIN_ACTIVE_ROWS / len(values) / 2, 100):
        return False
    else:
        term.center, term.variance = total // len(values), (state.term_scale * math.exp(term.strength)) ** 2 / variance

    center = np.float32(term.center)
    for arm in range(len(state.arm_starts) - 1):
        rows, loading = slice(state.arm_starts[arm], state.arm_starts[arm + 1]), state.patterns[term.pattern, arm]
        arm_values, sqrt_weights = values[rows], state.sqrt_weights[rows]
        for i in range(len(arm_values)):
            arm_values[i] = np.int16(np.rint((np.float32(arm_values[i]) - center) * loading * sqrt_weights[i]))
    update_moment(state, index)
    for other in range(index + 1):
        term_range, other_range = state.pattern_ranges[term.pattern], state.pattern_ranges[state.terms[other].pattern]
        rows = slice(max(term_range[0], other_range[0]), min(term_range[1], other_range[1]))
        state.gram[index, other] = compute_dot_product(values[rows], state.values[other][rows])
        state.gram[other, index] = state.gram[index, other]
    return True


@compile_strict
def add_terms(terms: Array, factors: Array, x: Array, coefficients: Array, out: Array) -> None:
    """Add `terms` with their `factors` at `x` (columns × n), times `coefficients` (terms × k), to `out` (k × n)."""
    buffers, limit = np.empty((2, x.shape[1]), np.float32), 2 * MAX_VALUE
    for index in range(len(terms)):
        term = terms[index]
        multiply_factors(factors[index, : term.degree], x, buffers)
        for arm in range(len(out)):
            coefficient, sums, product = coefficients[index, arm], out[arm], buffers[0]
            for i in range(len(sums) if coefficient else 0):
                sums[i] += coefficient * (min(max(term.multiplier * product[i], -limit), limit) - term.center)


# Proposals. Each draws from the prior, leaves the prior invariant, or returns its prior ratio (0 if it is invalid).


@compile_inline
def invert_cdf(weights: Array, threshold: float) -> int:
    """Return the first index at which the cumulative sum of `weights` exceeds `threshold`, or the last index."""
    for index in range(len(weights) - 1):
        threshold -= weights[index]
        if threshold < 0:
            return index
    return len(weights) - 1


@compile_inline
def count_factor_columns(column_counts: Array, factor: Record, increment: int) -> None:
    for j in range(factor.size):
        column_counts[factor.columns[j]] += increment


@compile_strict
def add_column(factor: Record, column_counts: Array, rng: Generator) -> None:
    """Add a covariate to `factor` from a Pólya urn, which concentrates the terms on few covariates."""
    threshold = rng.random() * (column_counts.sum() + URN_CONCENTRATION) - URN_CONCENTRATION
    column = draw_index(len(column_counts), rng) if threshold < 0 else invert_cdf(column_counts, threshold)
    factor.columns[factor.size], factor.weights[factor.size] = column, rng.standard_normal()
    factor.size += 1
    column_counts[column] += 1


@compile_inline
def drop_column(factor: Record, column_counts: Array, rng: Generator) -> None:
    j = draw_index(factor.size, rng)
    column_counts[factor.columns[j]] -= 1
    factor.size -= 1
    factor.columns[j], factor.weights[j] = factor.columns[factor.size], factor.weights[factor.size]


@compile_inline
def draw_curve(factor: Record, rng: Generator) -> None:
    factor.shape = invert_cdf(SHAPE_PRIOR, rng.random())
    factor.knot, factor.softness = rng.standard_normal(), rng.standard_normal()


@compile_strict
def draw_factor(factor: Record, column_counts: Array, rng: Generator) -> None:
    draw_curve(factor, rng)
    factor.size = 0
    for _ in range(1 + invert_cdf(SIZE_PRIOR, rng.random())):
        add_column(factor, column_counts, rng)


@compile_inline
def draw_pattern(pattern_count: int, rng: Generator) -> int:
    return 0 if rng.random() < 0.5 else 1 + draw_index(pattern_count - 1, rng)


@compile_inline
def propose_step(value: float, step_size: float, rng: Generator) -> float:
    """Return a preconditioned Crank-Nicolson step, which leaves N(0, 1) invariant (Cotter et al. 2013)."""
    return math.sqrt(1 - step_size**2) * value + step_size * rng.standard_normal()


@compile_strict
def perturb_factor(factor: Record, column_counts: Array, rng: Generator) -> float:
    uniform, step_size, old_size = rng.random(), 0.02 ** rng.random(), factor.size
    if uniform < 0.35:
        factor.knot = propose_step(factor.knot, step_size, rng)
        factor.softness = propose_step(factor.softness, step_size, rng)
        for j in range(old_size):
            factor.weights[j] = propose_step(factor.weights[j], step_size / 2, rng)
    elif uniform < 0.45:
        factor.softness = propose_step(factor.softness, math.sqrt(step_size), rng)
    elif uniform < 0.52:
        factor.shape = invert_cdf(SHAPE_PRIOR, rng.random())
    elif uniform < 0.6:
        draw_curve(factor, rng)
    elif uniform < 0.66:
        drop_column(factor, column_counts, rng)
        add_column(factor, column_counts, rng)
    elif uniform < 0.83 and old_size < len(SIZE_PRIOR):
        add_column(factor, column_counts, rng)
    elif uniform >= 0.83 and old_size > 1:
        drop_column(factor, column_counts, rng)
    else:
        return 0.0
    return float(SIZE_PRIOR[factor.size - 1] / SIZE_PRIOR[old_size - 1])


@compile_inline
def perturb_term(state: State, index: int, rng: Generator) -> float:
    term, factors = state.terms[index], state.factors[index]
    uniform, old_degree, factor_index = rng.random(), term.degree, draw_index(term.degree, rng)
    if uniform < 0.68:
        return perturb_factor(factors[factor_index], state.column_counts, rng)
    if uniform < 0.76:
        term.pattern = draw_pattern(len(state.patterns), rng)
    elif uniform < 0.8:
        term.strength = propose_step(term.strength, 0.7, rng)
    elif uniform < 0.9 and old_degree < len(DEGREE_PRIOR):
        draw_factor(factors[old_degree], state.column_counts, rng)
        term.degree += 1
    elif uniform >= 0.9 and old_degree > 1:
        count_factor_columns(state.column_counts, factors[factor_index], -1)
        term.degree -= 1
        factors[factor_index] = factors[term.degree]
    else:
        return 0.0
    return float(DEGREE_PRIOR[term.degree - 1] / DEGREE_PRIOR[old_degree - 1])


@compile_inline
def draw_term(state: State, index: int, rng: Generator) -> None:
    term = state.terms[index]
    term.pattern, term.strength = draw_pattern(len(state.patterns), rng), rng.standard_normal()
    term.degree = 1 + invert_cdf(DEGREE_PRIOR, rng.random())
    for factor_index in range(term.degree):
        draw_factor(state.factors[index, factor_index], state.column_counts, rng)


@compile_strict
def count_term_columns(state: State, index: int, increment: int) -> None:
    for factor_index in range(state.terms[index].degree):
        count_factor_columns(state.column_counts, state.factors[index, factor_index], increment)


@compile_inline
def copy_term(state: State, source: int, destination: int) -> None:
    state.terms[destination] = state.terms[source]
    for factor_index in range(len(DEGREE_PRIOR)):
        state.factors[destination, factor_index] = state.factors[source, factor_index]


# Rank-one updates of the coefficients' posterior. `new` is the index of the proposal, and so the number of terms.


@compile_inline
def compute_log_bayes_factor(mean: float, variance: float, prior_variance: float) -> float:
    """Return the log Bayes factor for a term, from its coefficient's posterior (the Savage-Dickey density ratio)."""
    return 0.5 * (mean**2 / variance + math.log(variance / prior_variance))


@compile_inline
def regress_proposal(state: State, new: int, noise_variance: float) -> tuple[float, float]:
    """Fill in `state.projection`, and return the posterior mean and variance of the proposal's coefficient."""
    products, projection = state.gram[new, :new], state.projection[:new]
    projection[:] = 0
    for other in range(new):
        weight, row = products[other] / noise_variance, state.covariance[other]
        for index in range(new):
            projection[index] += weight * row[index]
    schur_complement, score = state.gram[new, new], state.moments[new]
    for other in range(new):
        schur_complement -= products[other] * projection[other]
        score -= products[other] * state.mean[other]
    variance = 1 / (max(schur_complement, 0) / noise_variance + 1 / state.terms[new].variance)
    return variance * score / noise_variance, variance


@compile_inline
def append_proposal(state: State, new: int, mean: float, variance: float) -> None:
    projection = state.projection
    for other in range(new):
        weight, row = variance * projection[other], state.covariance[other]
        for index in range(new):
            row[index] += weight * projection[index]
        state.covariance[other, new] = state.covariance[new, other] = -weight
        state.mean[other] -= mean * projection[other]
    state.mean[new], state.covariance[new, new] = mean, variance


@compile_strict
def remove_term(state: State, old: int, last: int) -> None:
    """Condition the posterior on a coefficient of 0 for the term `old`, and overwrite that term with `last`."""
    old_row = state.covariance[old]
    for other in range(last + 1):
        if other != old:
            weight, row = old_row[other] / old_row[old], state.covariance[other]
            state.mean[other] -= weight * state.mean[old]
            for index in range(last + 1):
                row[index] -= weight * old_row[index]
    copy_term(state, last, old)
    state.mean[old], state.moments[old] = state.mean[last], state.moments[last]
    destination, source = state.values[old], state.values[last]
    for i in range(len(destination)):
        destination[i] = source[i]
    for matrix in (state.gram, state.covariance):
        for other in range(last):
            matrix[old, other] = matrix[other, old] = matrix[last, last if other == old else other]


# The Metropolis-Hastings moves.


@compile_inline
def draw_acceptance(log_likelihood_ratio: float, odds: float, rng: Generator) -> bool:
    return rng.random() < odds * math.exp(log_likelihood_ratio)


@compile_inline
def try_birth(state: State, new: int, noise_variance: float, rates: Array, rng: Generator) -> int:
    """Propose to add a term from the prior. Return the new number of terms."""
    draw_term(state, new, rng)
    if new + 1 < len(state.terms) and evaluate_term(state, new):
        proposal, (mean, variance) = state.terms[new], regress_proposal(state, new, noise_variance)
        odds = rates[proposal.pattern] / (new + 2 - len(state.arm_starts))
        if draw_acceptance(compute_log_bayes_factor(mean, variance, proposal.variance), odds, rng):
            append_proposal(state, new, mean, variance)
            return new + 1
    count_term_columns(state, new, -1)
    return new


@compile_inline
def try_death(state: State, term_count: int, old: int, rates: Array, rng: Generator) -> int:
    """Propose to remove the term `old`. Return the new number of terms."""
    loss = compute_log_bayes_factor(state.mean[old], state.covariance[old, old], state.terms[old].variance)
    if not draw_acceptance(-loss, (term_count + 1 - len(state.arm_starts)) / rates[state.terms[old].pattern], rng):
        return term_count
    count_term_columns(state, old, -1)
    remove_term(state, old, term_count - 1)
    return term_count - 1


@compile_inline
def try_change(state: State, new: int, old: int, noise_variance: float, rates: Array, rng: Generator) -> None:
    """Propose to replace the term `old` with a perturbed copy."""
    copy_term(state, old, new)
    odds = perturb_term(state, new, rng)
    if odds > 0 and evaluate_term(state, new):
        proposal, (mean, variance) = state.terms[new], regress_proposal(state, new, noise_variance)
        old_mean = state.mean[old] - mean * state.projection[old]
        old_variance = state.covariance[old, old] + variance * state.projection[old] ** 2
        gain = compute_log_bayes_factor(mean, variance, proposal.variance)
        loss = compute_log_bayes_factor(old_mean, old_variance, state.terms[old].variance)
        if draw_acceptance(gain - loss, odds * rates[proposal.pattern] / rates[state.terms[old].pattern], rng):
            append_proposal(state, new, mean, variance)
            remove_term(state, old, new)
            return
    count_term_columns(state, new, -1)
    count_term_columns(state, old, 1)


@compile_strict
def run_moves(state: State, term_count: int, moves: int, noise_variance: float, rates: Array, rng: Generator) -> int:
    """Run birth, death and change moves, with probabilities 0.3, 0.3 and 0.4.

    Args:
        state: The chain's state. It is updated in place.
        term_count: The current number of terms, including the intercepts.
        moves: The number of moves to run.
        noise_variance: The noise variance, in the target's units.
        rates: For each pattern, the prior mean number of terms over the probability that `draw_pattern` proposes it.
        rng: The random number generator.

    Returns:
        The new number of terms.
    """
    n_arms = len(state.arm_starts) - 1
    for _ in range(moves):
        uniform, old = rng.random(), n_arms + draw_index(term_count - n_arms, rng)
        if uniform < 0.3:
            term_count = try_birth(state, term_count, noise_variance, rates, rng)
        elif term_count > n_arms and uniform < 0.6:
            term_count = try_death(state, term_count, old, rates, rng)
        elif term_count > n_arms:
            try_change(state, term_count, old, noise_variance, rates, rng)
    return term_count
