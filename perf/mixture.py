"""A sweep of the Dirichlet-process sampler against plain NumPy, and how its time and memory grow."""

import tracemalloc

from common import measure_cpu_time, select_size  # isort: skip

import numpy as np

from ctbench.contracts import Model
from ctbench.datasets.costs import Costs
from ctbench.methods.dp_mixture import DPMixture
from ctbench.methods.mixture import kernels
from ctbench.methods.mixture.chain import Chain, CovariateEncoder, build_default_prior
from ctbench.methods.mixture.two_part import TwoPartOutcome


def simulate_sample(row_count):
    return Costs(n=row_count).simulate(np.random.default_rng(301))[0]


def build_burnt_in_chain(row_count):
    sample = simulate_sample(row_count)
    encoder = CovariateEncoder.from_sample(sample)
    outcome = TwoPartOutcome.fit(sample, encoder.build_design(sample.x, sample.t), "auto")
    data, layout = encoder.encode_rows(sample.x, sample.t, *outcome.encode(sample.y)), encoder.get_layout(outcome)
    chain = Chain(data, layout, build_default_prior(data, layout, outcome), np.random.default_rng(0))
    for _ in range(select_size(400, 1)):
        chain.run_sweep()
    return chain


def update_labels_in_numpy(chain):
    """Update the labels in NumPy, one subject at a time and vectorised over clusters.

    It omits the parameter updates and new draws from the prior, which the compiled sweep's time includes.
    """
    layout, data, labels = chain.layout, chain.data, chain.labels.copy()
    clusters = np.vstack([chain.clusters, chain.draw_prior_clusters(kernels.N_AUXILIARY)])
    counts = np.append(np.bincount(labels), [chain.alpha / kernels.N_AUXILIARY] * kernels.N_AUXILIARY)
    means, variances, phi = (
        clusters[:, layout.mean : layout.variance],
        clusters[:, layout.variance : layout.log_probability],
        clusters[:, layout.phi],
    )
    for i in range(len(labels)):
        z = data.z[:, i]
        counts[labels[i]] -= 1
        log_likelihoods = -0.5 * ((z[1 : 1 + layout.normal_count] - means) ** 2 / variances + np.log(variances)).sum(
            axis=1
        )
        log_likelihoods += clusters[:, layout.log_probability + data.levels[:, i]].sum(axis=1)
        for logit, indicator in (
            (clusters[:, layout.eta : layout.mean] @ z[: layout.q], data.arm[i]),
            (clusters[:, layout.gamma : layout.eta] @ z, data.is_zero[i]),
        ):
            log_likelihoods += indicator * logit - np.logaddexp(0, logit)
        if not data.is_zero[i]:
            log_likelihoods -= 0.5 * ((data.magnitudes[i] - clusters[:, : layout.p] @ z) ** 2 / phi + np.log(phi))
        weights = np.maximum(counts, 0) * np.exp(log_likelihoods - log_likelihoods.max())
        labels[i] = chain.rng.choice(len(clusters), p=weights / weights.sum())
        counts[labels[i]] += 1


def time_sweep(chain, sweep_count):
    return measure_cpu_time(lambda: [chain.run_sweep() for _ in range(sweep_count)])[0] / sweep_count


first_fit_seconds, _ = measure_cpu_time(
    lambda: Model.fit(DPMixture(chains=1, burn_in=0, samples=4), simulate_sample(200))
)
print(f"first tiny fit in a new process: {first_fit_seconds:.2f} s (about 12 s if nothing is cached yet)")
small_chain, large_chain = build_burnt_in_chain(select_size(3000, 200)), build_burnt_in_chain(select_size(30_000, 400))
numpy_seconds = measure_cpu_time(lambda: [update_labels_in_numpy(small_chain) for _ in range(select_size(10, 1))])[
    0
] / select_size(10, 1)
small_seconds, large_seconds = (
    time_sweep(small_chain, select_size(500, 5)),
    time_sweep(large_chain, select_size(100, 5)),
)
print(
    f"n = {len(small_chain.labels):,}: {small_seconds * 1e3:.2f} ms a sweep, "
    f"plain NumPy {numpy_seconds * 1e3:.0f} ms: {numpy_seconds / small_seconds:.0f}× (target 50×)"
)
print(
    f"n = {len(large_chain.labels):,}: {large_seconds * 1e3:.2f} ms a sweep, "
    f"{large_seconds / small_seconds:.1f}× the time"
)

sample = simulate_sample(select_size(30_000, 200))
tracemalloc.start()
method = Model.fit(DPMixture(burn_in=select_size(20, 0), thin=1, samples=select_size(100, 4)), sample).method
method.clustering(), method.sample_average_effects(sample.x)
print(f"peak arrays in fitting, clustering and predicting: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MB", end="")
print(f"; an n × n matrix would take {len(sample) ** 2 * 8 / 2**20:,.0f} MB")
