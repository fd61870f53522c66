"""The metrics of the censored survival setting. A "difference" is in RMST, or in survival at the horizon."""

from dataclasses import replace

from ctbench.problems.discrete_arms.metric_table import METRICS as DISCRETE_METRICS

# By the key of the discrete-arms metric that computes it: a metric's own key and title.
TRUE_METRICS = {
    "pehe": ("survival_rmse", "RMSE of the conditional difference"),
    "ate_error": ("survival_ate_error", "error of the average difference"),
    "regret": ("survival_regret", "survival regret"),
    "coverage": ("survival_coverage", "coverage of conditional differences"),
    "width": ("survival_width", "width for conditional differences"),
}
SURVIVAL_KEYS = {key: survival_key for key, (survival_key, _) in TRUE_METRICS.items()}

# Real data has the held-out estimates of discrete arms, under their keys.
METRICS = DISCRETE_METRICS | {
    survival_key: replace(DISCRETE_METRICS[key], title=title, setting_ranking="survival")
    for key, (survival_key, title) in TRUE_METRICS.items()
}
