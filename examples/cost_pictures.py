"""Redraw the two figures of Oganisian's slides on simulated costs, as cost_pictures.png.

On the left, the mixture's predictive distribution against the observed costs. On the right, its posterior clustering.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import ctbench

is_quick = "--quick" in sys.argv
sample = ctbench.load("costs:n=300" if is_quick else "costs").train
model = ctbench.fit("dp_mixture:chains=1" if is_quick else "dp_mixture", sample.x, sample.t, sample.y, minimize=True)
mixture, x = model.method, model.encode(sample.x)

# One simulated cohort per posterior draw, each patient under the arm that they received.
cohorts = mixture.sample_predictive(x)[:, np.arange(len(sample)), sample.t] / 1000
observed, clusters = sample.y / 1000, mixture.clustering()

figure = Figure(figsize=(11, 4.2), layout="constrained")
predictive_axes, cluster_axes = figure.subplots(1, 2)
edges = np.concatenate([[-3, 1e-9], np.arange(3, np.quantile(observed, 0.995), 3)])
shares = np.array([np.histogram(cohort, edges)[0] for cohort in cohorts]) / len(sample)
low, high = np.quantile(shares, [0.025, 0.975], axis=0)
predictive_axes.stairs(high, edges, baseline=low, fill=True, alpha=0.4, label="95% of predictive draws")
predictive_axes.stairs(np.histogram(observed, edges)[0] / len(sample), edges, color="black", label="observed")
predictive_axes.set(
    title="Predictive against observed costs", xlabel="cost, $1,000s (zeros on the left)", ylabel="share"
)
predictive_axes.legend()

for cluster in range(min(clusters.max() + 1, 8)):
    members = clusters == cluster
    cluster_axes.scatter(sample.x[members, 0], observed[members], s=8, alpha=0.6, label=f"{members.sum()} patients")
cluster_axes.set(title="Posterior clustering", xlabel="first covariate", ylabel="cost, $1,000s")
cluster_axes.legend()
figure.savefig("cost_pictures.png", dpi=130)

low, high = np.quantile(mixture.sample_average_effects(x), [0.025, 0.975])
print(f"ATE: ${low:,.0f} to ${high:,.0f}. Diagnostics: {mixture.diagnostics()}. Wrote cost_pictures.png.")
