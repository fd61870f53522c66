"""Each method's tuned error over its untuned one, on draws of the development families that chose no default.

Arguments select methods.
"""

import sys
from pathlib import Path

from common import list_arm_methods, select_size  # isort: skip

import numpy as np
from releases import run_suite, tabulate_errors
from scipy.stats import ttest_1samp

from ctbench.registry import METHOD, find_plugin

ALPHA = 0.05
TUNED_METHODS = [name for name in list_arm_methods() if find_plugin(name, METHOD).load().search_space]
SELECTED_METHODS = [name for name in TUNED_METHODS if name in sys.argv] or TUNED_METHODS
DRAW_COUNTS = {
    "ihdp": 10,
    "grf": 10,
    "hahn": 10,
    "nie_wager": 10,
    "synthetic": 10,
    "synthetic:confounding=3": 10,
    f"{Path(__file__).with_name('targeted_selection.py').resolve()}:n=2000:d=24": 10,
    "powers": 5,
    "costs": 5,
    "random_networks": 5,
    "nsabp:n=2000": 5,
    "digits": 4,
}
FIRST_DRAW = 401

runs = [
    {
        "methods": select_size(SELECTED_METHODS, ["ridge"]),
        "datasets": [dataset],
        "draws": f"{FIRST_DRAW}-{FIRST_DRAW + count - 1}",
    }
    for dataset, count in select_size(DRAW_COUNTS, {"hahn": 3}).items()
]
errors = tabulate_errors(run_suite(runs)[1]).query("error > 0 and untuned_error > 0")
log_ratios = np.log(errors.error / errors.untuned_error)
cells = log_ratios.groupby(level=["dataset", "method"])
means = cells.mean()
p_values = cells.apply(lambda values: ttest_1samp(values, 0, alternative="greater").pvalue if values.any() else 1.0)
for level in ("dataset", "method"):
    table = np.exp(means.groupby(level=level).agg(["mean", "max"]))
    print(table.rename(columns={"mean": "tuned over untuned", "max": "worst"}).to_string(float_format="{:.2f}".format))
print(f"Over all: {np.exp(means.mean()):.3f}")
print(f"Tuning is worse at the 5% level, uncorrected, in {(p_values < ALPHA).sum()} of {len(means)} cells")
for cell, p_value in p_values[p_values < ALPHA].items():
    print(f"  {cell}: {np.exp(means[cell]):.3f}, p = {p_value:.3f}")
