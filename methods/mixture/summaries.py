"""Summaries of MCMC output: convergence diagnostics, and a point estimate of the clustering."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from ctbench.contracts import Floats, Integers


def summarize_convergence(traces: Sequence[Floats]) -> dict[str, float]:
    """Return the largest `r_hat` and the smallest `effective_sample_size` among `traces` (each chains × draws)."""
    return {"r_hat": max(map(compute_r_hat, traces)), "effective_sample_size": min(map(compute_bulk_ess, traces))}


def compute_r_hat(trace: Floats) -> float:
    """Return the rank-normalised split R-hat of `trace` (chains × draws), or NaN if no chain varies.

    It is near 1 when the chains agree (Vehtari et al. 2021).
    """
    within, pooled = _compute_variances(_split_and_rank_normalize(trace))
    return float(np.sqrt(pooled / within)) if within > 0 else np.nan


def compute_bulk_ess(trace: Floats) -> float:
    """Return the bulk effective sample size of `trace` (chains × draws), or NaN if it is constant.

    The autocorrelations are summed by Geyer's initial monotone sequence.
    """
    chains = _split_and_rank_normalize(trace)
    (within, pooled), n = _compute_variances(chains), chains.shape[1]
    if pooled == 0:
        return np.nan
    spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), 2 * n)) ** 2
    autocovariances = np.fft.irfft(spectrum)[:, :n].mean(axis=0) / (n - 1)
    pair_sums = (1 - (within - autocovariances) / pooled)[: n - n % 2].reshape(-1, 2).sum(axis=1)
    autocorrelation_time = 2 * np.maximum(np.minimum.accumulate(pair_sums), 0).sum() - 1
    return float(chains.size / max(autocorrelation_time, 1 / np.log10(chains.size)))


def select_least_squares_clustering(label_draws: Integers) -> Integers:
    """Return the draw in `label_draws` (draws × n) that is nearest to the mean co-clustering matrix.

    Its clusters are renumbered from largest to smallest. No n × n matrix is built: the inner product of two
    co-clustering matrices is the sum of squares of the two draws' contingency table.
    """
    label_draws, inner_products = label_draws.astype(np.int64), np.empty((len(label_draws), len(label_draws)))
    for i, labels in enumerate(label_draws):
        row_offsets = labels * (label_draws.max() + 1)
        for j, other_labels in enumerate(label_draws[: i + 1]):
            contingency_table = np.bincount(row_offsets + other_labels)
            inner_products[i, j] = inner_products[j, i] = contingency_table @ contingency_table
    nearest = label_draws[np.argmin(inner_products.diagonal() - 2 * inner_products.mean(axis=1))]
    return np.asarray(np.argsort(np.argsort(-np.bincount(nearest), kind="stable"))[nearest])


def _split_and_rank_normalize(trace: Floats) -> Floats:
    half = trace.shape[1] // 2
    chains = np.vstack([trace[:, :half], trace[:, -half:]])
    _, index, counts = np.unique(chains, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - (counts - 1) / 2)[index].reshape(chains.shape)
    return np.asarray(ndtri((ranks - 3 / 8) / (chains.size + 1 / 4)))


def _compute_variances(chains: Floats) -> tuple[float, float]:
    """Return the within-chain variance and the pooled estimate of the posterior variance."""
    within, n = float(chains.var(axis=1, ddof=1).mean()), chains.shape[1]
    return within, within * (n - 1) / n + float(chains.mean(axis=1).var(ddof=1))
