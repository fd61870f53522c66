"""Gibbs updates of the zero-inflated Dirichlet-process mixture (Oganisian, Mitra and Roy 2021), compiled by numba.

Each subject has parameters ω ~ G, with G ~ DP(α G₀). In a cluster, with covariates l and z = (1, l, arm indicators):

- the outcome is 0 with probability expit(z·γ), and otherwise its standardised magnitude is N(z·β, φ);
- the arm follows a multinomial logistic regression on (1, l), with coefficients η;
- the covariates are independent, and each is normal or categorical.

`update_labels` and `update_clusters` are the two halves of a sweep.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ctbench.contracts import Floats, Integers
from ctbench.contracts.types import stored_as
from ctbench.methods.compilation.jit import compile_fastmath, compile_strict

N_AUXILIARY = 2  # m in Neal's algorithm 8: the empty clusters that a subject may join
CHUNK_ROWS = 256  # subjects whose likelihoods are computed together
BLOCK_SIZE = 32  # coefficients that are drawn jointly
MIN_LOG_RATIO = -60.0  # a smaller log-likelihood ratio is lost in rounding
PG_TRUNCATION = 0.64  # t, where the Pólya-Gamma proposal changes from inverse Gaussian to exponential


class Data(NamedTuple):
    """The subjects, along the last axis of each array."""

    z: Floats  # p × n: 1, normal covariates, categorical covariates, arm indicators
    levels: Integers  # categorical covariates × n; each covariate's levels are numbered after the previous one's
    arm: Integers
    is_zero: Floats  # 1 where the outcome is zero
    magnitudes: Floats  # the outcome's standardised magnitude


class Prior(NamedTuple):
    """The base measure G₀, and the gamma prior of the concentration α."""

    beta_mean: Floats
    beta_variance: Floats
    phi_scale: float  # φ is inverse-gamma, truncated at phi_bound
    phi_bound: float
    phi_shape: float = 2.0
    logit_variance: float = 2.0  # γ and η are normal with mean 0
    covariate_shape: float = 2.0  # a normal covariate's variance is inverse-gamma, and its mean is N(0, 1)
    covariate_scale: float = 1.0
    alpha_shape: float = 1.0
    alpha_rate: float = 1.0


@stored_as("mixture_layout")
class Layout(NamedTuple):
    """The dimensions of the model, and the offsets into a cluster's parameter vector, which starts with β."""

    has_zeros: bool
    has_magnitudes: bool
    n_arms: int
    normal_count: int
    level_starts: Integers  # each categorical covariate's first level, followed by the total number of levels
    p: int  # the length of z
    q: int  # the length of (1, l)
    gamma: int
    eta: int  # k − 1 vectors of length q
    mean: int  # of the normal covariates
    variance: int
    log_probability: int  # of the categorical covariates' levels
    phi: int
    parameter_count: int


@compile_strict
def square(value: float) -> float:
    """Return `value` squared, in strict arithmetic. Fastmath kernels must use this in place of `** 2`.

    numba compiles its integer power once in each process, with the flags of the first kernel that uses it. The last
    bit of a result would then depend on the order in which the kernels were compiled.
    """
    return value * value


@compile_fastmath
def copy_values(source: Floats, target: Floats) -> None:
    """Do `target[: len(source)] = source`, which numba compiles far more slowly as a slice assignment."""
    for i in range(len(source)):
        target[i] = source[i]


# The likelihood.


@compile_fastmath
def predict_linear(omega: Floats, offset: int, length: int, z: Floats, start: int, stop: int) -> Floats:
    """Return the linear predictor `omega[offset : offset + length] @ z[:length, start:stop]`."""
    predictor, unrolled_length = np.zeros(stop - start), length - length % 4
    for j in range(0, unrolled_length, 4):  # unrolling reads and writes `predictor` a quarter as often
        a, b, c, d = omega[offset + j], omega[offset + j + 1], omega[offset + j + 2], omega[offset + j + 3]
        za, zb, zc, zd = z[j, start:stop], z[j + 1, start:stop], z[j + 2, start:stop], z[j + 3, start:stop]
        for i in range(stop - start):
            predictor[i] += a * za[i] + b * zb[i] + c * zc[i] + d * zd[i]
    for j in range(unrolled_length, length):
        coefficient, feature = omega[offset + j], z[j, start:stop]
        for i in range(stop - start):
            predictor[i] += coefficient * feature[i]
    return predictor


@compile_fastmath
def compute_log_density(omega: Floats, layout: Layout, data: Data, start: int, stop: int, with_outcome: bool) -> Floats:
    """Return log f(covariates, arm[, outcome] | ω) for the subjects from `start` to `stop`, up to a constant."""
    n = stop - start
    log_density, normalizer = np.zeros(n), np.ones(n)  # the denominator of the logistic probabilities
    for j in range(layout.normal_count):
        mean, variance, feature = omega[layout.mean + j], omega[layout.variance + j], data.z[1 + j, start:stop]
        log_variance = math.log(variance)
        for i in range(n):
            log_density[i] -= 0.5 * (square(feature[i] - mean) / variance + log_variance)
    for j in range(len(data.levels)):
        levels, first_level = data.levels[j, start:stop], layout.level_starts[j]
        log_probabilities = omega[layout.log_probability :]
        if layout.level_starts[j + 1] == first_level + 2:  # a binary choice is vectorised, and a look-up is not
            if_first, if_second = log_probabilities[first_level], log_probabilities[first_level + 1]
            for i in range(n):
                log_density[i] += if_first if levels[i] == first_level else if_second
        else:
            for i in range(n):
                log_density[i] += log_probabilities[np.uintp(levels[i])]  # unsigned, to skip the negative-index check
    arms, is_zero, magnitudes = data.arm[start:stop], data.is_zero[start:stop], data.magnitudes[start:stop]
    for arm in range(1, layout.n_arms):
        logits = predict_linear(omega, layout.eta + (arm - 1) * layout.q, layout.q, data.z, start, stop)
        for i in range(n):
            logit = min(logits[i], 300.0)
            normalizer[i] += math.exp(logit)
            log_density[i] += logit * (arms[i] == arm)
    if with_outcome and layout.has_zeros:
        logits = predict_linear(omega, layout.gamma, layout.p, data.z, start, stop)
        for i in range(n):
            logit = min(logits[i], 300.0)
            normalizer[i] *= 1 + math.exp(logit)
            log_density[i] += logit * is_zero[i]
    if with_outcome and layout.has_magnitudes:
        location, phi = predict_linear(omega, 0, layout.p, data.z, start, stop), omega[layout.phi]
        log_variance = math.log(phi)
        for i in range(n):
            log_density[i] -= 0.5 * (1 - is_zero[i]) * (square(magnitudes[i] - location[i]) / phi + log_variance)
    for i in range(n):
        log_density[i] -= math.log(normalizer[i])
    return log_density


@compile_fastmath
def compute_log_densities(clusters: Floats, layout: Layout, data: Data, with_outcome: bool) -> Floats:
    """Return the log density of each subject under each cluster, up to a constant (clusters × n).

    Args:
        clusters: The clusters' parameter vectors (clusters × parameters).
        layout: The layout of those vectors.
        data: The subjects.
        with_outcome: Whether to include the outcome's density, besides those of the covariates and the arm.
    """
    log_densities = np.empty((len(clusters), len(data.arm)))
    for k in range(len(clusters)):
        copy_values(compute_log_density(clusters[k], layout, data, 0, len(data.arm), with_outcome), log_densities[k])
    return log_densities


# The base measure, and the update of the labels.


@compile_fastmath
def draw_level_probabilities(omega: Floats, layout: Layout, level_counts: Floats, rng: Generator) -> None:
    """Draw each categorical covariate's log probabilities from Dirichlet(1 + `level_counts`)."""
    for j in range(len(layout.level_starts) - 1):
        total = 0.0
        for level in range(layout.level_starts[j], layout.level_starts[j + 1]):
            omega[layout.log_probability + level] = rng.standard_gamma(1.0 + level_counts[level])
            total += omega[layout.log_probability + level]
        for level in range(layout.level_starts[j], layout.level_starts[j + 1]):
            omega[layout.log_probability + level] = math.log(omega[layout.log_probability + level] / total)


@compile_fastmath
def draw_from_prior(omega: Floats, layout: Layout, prior: Prior, rng: Generator) -> None:
    """Overwrite the parameter vector `omega`, which has `layout`, with a draw by `rng` from the G₀ of `prior`."""
    for j in range(layout.p):
        omega[j] = prior.beta_mean[j] + math.sqrt(prior.beta_variance[j]) * rng.standard_normal()
    for j in range(layout.gamma, layout.mean):
        omega[j] = math.sqrt(prior.logit_variance) * rng.standard_normal()
    for j in range(layout.normal_count):
        omega[layout.mean + j] = rng.standard_normal()
        omega[layout.variance + j] = prior.covariate_scale / rng.standard_gamma(prior.covariate_shape)
    draw_level_probabilities(omega, layout, np.zeros(layout.level_starts[-1]), rng)
    while True:
        omega[layout.phi] = prior.phi_scale / rng.standard_gamma(prior.phi_shape)
        if omega[layout.phi] <= prior.phi_bound:
            break


@compile_fastmath
def update_labels(
    clusters: Floats, labels: Integers, alpha: float, layout: Layout, prior: Prior, data: Data, rng: Generator
) -> Floats:
    """Reassign each subject by Neal's algorithm 8, with Favaro and Teh's exact reuse of the auxiliary clusters.

    Args:
        clusters: The clusters' parameter vectors (clusters × parameters).
        labels: Each subject's cluster (n). It is updated in place.
        alpha: The concentration α.
        layout: The layout of a parameter vector.
        prior: The base measure G₀.
        data: The subjects.
        rng: The random number generator.

    Returns:
        The parameter vectors of the occupied clusters, which the new `labels` index.
    """
    n, active_count = len(labels), N_AUXILIARY + len(clusters)
    capacity = n + N_AUXILIARY + 1
    omegas, log_densities = np.empty((capacity, layout.parameter_count)), np.empty((capacity, CHUNK_ROWS))
    slots = np.arange(capacity)  # indices of `omegas`: first the auxiliary clusters, then the occupied, then the free
    sizes, cumulative_weights = np.zeros(capacity), np.empty(capacity)
    for slot in range(N_AUXILIARY):
        draw_from_prior(omegas[slot], layout, prior, rng)
    for k in range(len(clusters)):
        copy_values(clusters[k], omegas[N_AUXILIARY + k])
    for i in range(n):
        labels[i] += N_AUXILIARY
        sizes[labels[i]] += 1

    for start in range(0, n, CHUNK_ROWS):
        stop = min(n, start + CHUNK_ROWS)
        for slot in slots[:active_count]:
            copy_values(compute_log_density(omegas[slot], layout, data, start, stop, True), log_densities[slot])
        for i in range(start, stop):
            sizes[labels[i]] -= 1
            if sizes[labels[i]] == 0:  # a singleton's parameters replace a random auxiliary cluster
                k, replaced = N_AUXILIARY, int(rng.random() * N_AUXILIARY)
                while slots[k] != labels[i]:
                    k += 1
                active_count -= 1
                slots[k] = slots[active_count]
                slots[active_count], slots[replaced] = slots[replaced], labels[i]

            max_log_density, total = -np.inf, 0.0
            for k in range(active_count):
                max_log_density = max(max_log_density, log_densities[slots[k], i - start])
            for k in range(active_count):
                prior_weight = alpha / N_AUXILIARY if k < N_AUXILIARY else sizes[slots[k]]
                log_ratio = log_densities[slots[k], i - start] - max_log_density
                if log_ratio > MIN_LOG_RATIO:
                    total += prior_weight * math.exp(log_ratio)
                cumulative_weights[k] = total
            choice, threshold = 0, rng.random() * total
            while choice < active_count - 1 and cumulative_weights[choice] <= threshold:
                choice += 1
            labels[i] = slots[choice]
            sizes[labels[i]] += 1

            if choice < N_AUXILIARY:  # that cluster is now occupied, so draw a new auxiliary one
                slot = slots[active_count]
                slots[choice], slots[active_count] = slot, slots[choice]
                active_count += 1
                draw_from_prior(omegas[slot], layout, prior, rng)
                copy_values(compute_log_density(omegas[slot], layout, data, start, stop, True), log_densities[slot])

    new_clusters = np.empty((active_count - N_AUXILIARY, layout.parameter_count))
    label_by_slot = np.empty(capacity, np.int64)
    for k in range(len(new_clusters)):
        copy_values(omegas[slots[N_AUXILIARY + k]], new_clusters[k])
        label_by_slot[slots[N_AUXILIARY + k]] = k
    for i in range(n):
        labels[i] = label_by_slot[labels[i]]
    return new_clusters


# The update of the clusters' parameters.


@compile_fastmath
def draw_polya_gamma(logit: float, rng: Generator) -> float:
    """Draw exactly from PG(1, `logit`), by the alternating series method of Polson, Scott and Windle (2013)."""
    z, t = min(abs(logit) / 2, 300.0), PG_TRUNCATION
    rate, sqrt_2t, decay = square(math.pi) / 8 + z * z / 2, math.sqrt(2 * t), math.exp(-z)
    right_mass = math.pi / (2 * rate) * math.exp(-rate * t)
    left_mass = decay * math.erfc((1 - t * z) / sqrt_2t) + math.erfc((1 + t * z) / sqrt_2t) / decay
    while True:
        if rng.random() * (right_mass + left_mass) < right_mass:
            x = t + rng.standard_exponential() / rate
        elif z * t < 1:  # an inverse Gaussian truncated to (0, t), by rejection from its limit at z = 0
            while True:
                e = rng.standard_exponential()
                if e * e * t <= 2 * rng.standard_exponential():
                    x = t / square(1 + t * e)
                    if 0.5 * z * z * x <= rng.standard_exponential():
                        break
        else:  # the same, by rejection from the untruncated inverse Gaussian
            while True:
                y = square(rng.standard_normal()) / (2 * z)
                x = 1 / (z * (1 + y + math.sqrt(y * (2 + y))))
                if rng.random() * (1 + x * z) > 1:
                    x = 1 / (z * z * x)
                if x <= t:
                    break
        # The series is divided by its first term. Its second is under 0.6% of that, so most draws need no more.
        uniform, partial_sum, n = rng.random(), 1.0, 0
        if uniform < 0.994:
            return x / 4
        while True:
            n += 1
            term = (2 * n + 1) * math.exp(-n * (n + 1) * (square(math.pi) * x / 2 if x > t else 2 / x))
            partial_sum += -term if n % 2 else term
            if n % 2 and uniform <= partial_sum:
                return x / 4
            if not n % 2 and uniform > partial_sum:
                break


@compile_fastmath
def draw_coefficients(
    beta: Floats, z: Floats, weights: Floats, targets: Floats, mean: Floats, variance: Floats, rng: Generator
) -> None:
    """Update normal regression coefficients by blocked Gibbs sampling, at a cost that is linear in their number.

    The likelihood has the precision matrix z diag(weights) zᵀ and the linear term z targets.

    Args:
        beta: The coefficients (p). They are updated in place.
        z: The transposed design matrix (p × n).
        weights: Each row's precision (n).
        targets: Each row's response times its precision (n).
        mean: The coefficients' prior means (p).
        variance: The coefficients' prior variances (p).
        rng: The random number generator.
    """
    p, n = len(beta), len(weights)
    if p <= BLOCK_SIZE:
        draw_coefficient_block(beta, z, weights, targets, mean, variance, rng)
        return
    residuals = targets - weights * predict_linear(beta, 0, p, z, 0, n)
    for start in range(0, p, BLOCK_SIZE):
        stop = min(p, start + BLOCK_SIZE)
        block, features = beta[start:stop], z[start:stop]
        residuals += weights * predict_linear(block, 0, len(block), features, 0, n)
        draw_coefficient_block(block, features, weights, residuals, mean[start:stop], variance[start:stop], rng)
        residuals -= weights * predict_linear(block, 0, len(block), features, 0, n)


@compile_fastmath
def draw_coefficient_block(
    beta: Floats, z: Floats, weights: Floats, targets: Floats, mean: Floats, variance: Floats, rng: Generator
) -> None:
    """Draw all of `beta` jointly from its normal full conditional. The arguments are those of `draw_coefficients`."""
    p, n = len(beta), len(weights)
    weighted_z, solution = np.empty((p, n)), np.zeros(p)
    for a in range(p):
        total = mean[a] / variance[a]
        for i in range(n):
            weighted_z[a, i] = weights[i] * z[a, i]
            total += targets[i] * z[a, i]
        solution[a] = total
    factor = np.dot(weighted_z, z[:p].T)
    for a in range(p):  # the in-place Cholesky factorisation of the precision, and the forward substitution
        total = solution[a]
        factor[a, a] += 1 / variance[a]
        for b in range(a + 1):
            entry = factor[a, b]
            for c in range(b):
                entry -= factor[a, c] * factor[b, c]
            factor[a, b] = math.sqrt(entry) if a == b else entry / factor[b, b]
        for b in range(a):
            total -= factor[a, b] * solution[b]
        solution[a] = total / factor[a, a]
    for a in range(p - 1, -1, -1):  # the back substitution, with standard normal noise
        total = solution[a] + rng.standard_normal()
        for b in range(a + 1, p):
            total -= factor[b, a] * beta[b]
        beta[a] = total / factor[a, a]


@compile_fastmath
def update_logistic(beta: Floats, z: Floats, y: Floats, offsets: Floats, variance: float, rng: Generator) -> None:
    """Update `beta` in P(y = 1) = expit(z·beta − offset) by Pólya-Gamma augmentation. Its prior is N(0, `variance`)."""
    n = len(y)
    weights, targets = predict_linear(beta, 0, len(beta), z, 0, n), np.empty(n)
    for i in range(n):
        weights[i] = draw_polya_gamma(weights[i] - offsets[i], rng)
        targets[i] = y[i] - 0.5 + weights[i] * offsets[i]
    draw_coefficients(beta, z, weights, targets, np.zeros(len(beta)), np.full(len(beta), variance), rng)


@compile_fastmath
def update_cluster(omega: Floats, members: Integers, layout: Layout, prior: Prior, data: Data, rng: Generator) -> None:
    """Update one cluster's parameters `omega`, given the indices of its `members`."""
    n = len(members)
    z, level_counts = np.empty((layout.p, n)), np.zeros(layout.level_starts[-1])
    for j in range(layout.p):
        for i in range(n):
            z[j, i] = data.z[j, np.uintp(members[i])]
    for j in range(len(data.levels)):
        for i in range(n):
            level_counts[np.uintp(data.levels[j, np.uintp(members[i])])] += 1
    draw_level_probabilities(omega, layout, level_counts, rng)

    for j in range(layout.normal_count):  # each normal covariate's mean given its variance, and then the reverse
        total, sum_of_squares, precision = 0.0, 0.0, 1 + n / omega[layout.variance + j]
        for i in range(n):
            total += z[1 + j, i]
        mean = total / omega[layout.variance + j] / precision + rng.standard_normal() / math.sqrt(precision)
        for i in range(n):
            sum_of_squares += square(z[1 + j, i] - mean)
        shape, scale = prior.covariate_shape + n / 2, prior.covariate_scale + sum_of_squares / 2
        omega[layout.mean + j], omega[layout.variance + j] = mean, scale / rng.standard_gamma(shape)

    # η: given the other arms' coefficients, each arm's are those of a logistic regression against the rest.
    indicators, offsets, odds = np.empty(n), np.empty(n), np.ones((layout.n_arms, n))
    for arm in range(1, layout.n_arms):
        start = layout.eta + (arm - 1) * layout.q
        for stale_arm in range(2, layout.n_arms) if arm == 1 else range(arm - 1, arm):
            logits = predict_linear(omega, layout.eta + (stale_arm - 1) * layout.q, layout.q, z, 0, n)
            for i in range(n):
                odds[stale_arm, i] = math.exp(min(logits[i], 300.0))
        for i in range(n):
            other_odds = 0.0
            for other_arm in range(layout.n_arms):
                other_odds += odds[other_arm, i] * (other_arm != arm)
            indicators[i], offsets[i] = data.arm[members[i]] == arm, math.log(other_odds)
        update_logistic(omega[start : start + layout.q], z, indicators, offsets, prior.logit_variance, rng)

    if layout.has_zeros:  # γ
        for i in range(n):
            indicators[i], offsets[i] = data.is_zero[members[i]], 0.0
        update_logistic(omega[layout.gamma : layout.eta], z, indicators, offsets, prior.logit_variance, rng)

    if layout.has_magnitudes:  # β given φ, and then the reverse
        weights, targets = np.empty(n), np.empty(n)
        for i in range(n):
            weights[i] = (1 - data.is_zero[members[i]]) / omega[layout.phi]
            targets[i] = weights[i] * data.magnitudes[members[i]]
        draw_coefficients(omega[: layout.p], z, weights, targets, prior.beta_mean, prior.beta_variance, rng)
        location, nonzero_count, sum_of_squares = predict_linear(omega, 0, layout.p, z, 0, n), 0.0, 0.0
        for i in range(n):
            nonzero_count += 1 - data.is_zero[members[i]]
            sum_of_squares += (1 - data.is_zero[members[i]]) * square(data.magnitudes[members[i]] - location[i])
        phi = (prior.phi_scale + sum_of_squares / 2) / rng.standard_gamma(prior.phi_shape + nonzero_count / 2)
        if phi <= prior.phi_bound:  # a Metropolis-Hastings step for the truncated distribution
            omega[layout.phi] = phi


@compile_fastmath
def update_clusters(
    clusters: Floats, labels: Integers, layout: Layout, prior: Prior, data: Data, rng: Generator
) -> None:
    """Update the parameters of all `clusters` in place, given `labels`. The arguments are those of `update_labels`."""
    ends, subjects = np.zeros(len(clusters) + 1, np.int64), np.empty(len(labels), np.int64)
    for label in labels:  # a counting sort of the subjects by label
        ends[label + 1] += 1
    for k in range(len(clusters)):
        ends[k + 1] += ends[k]
    for i in range(len(labels)):
        subjects[ends[labels[i]]] = i
        ends[labels[i]] += 1
    for k in range(len(clusters)):
        update_cluster(clusters[k], subjects[ends[k - 1] if k else 0 : ends[k]], layout, prior, data, rng)
