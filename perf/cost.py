"""The CPU time, errors and tuning gain of a sample of the published suite, beside the last release's.

It needs the last release: see releases.py.
"""

from common import list_arm_methods, select_size  # isort: skip

import numpy as np
from releases import run_suite, tabulate_errors

RELEASED_METHODS = sorted({*list_arm_methods(), "logging"} - {"spline_lasso", "zero"})
# Each kind of table has about its share of the release's published time. Test families are only measured here.
DRAWS = {
    "ihdp": "301-310",
    "acic2016": "1-1",
    "acic2017": "9-9",
    "powers": "154-156",
    "nsabp": "301-301",
    "labelled": "2-2",
    "costs": "301-301",
    "grf": "302-303",
    "hahn": "302-303",
    "nie_wager": "301-302",
    "synthetic": "301-301",
    "curth": "1-1",
    "kunzel": "2-2",
    "experiments": "1-1",
    "policy_designs": "1-1",
}


def compute_mean_ratio(errors, reference_errors):
    """Return the geometric mean of the ratios of errors, among those that both have above 0."""
    log_ratios = np.log(errors[errors > 0] / reference_errors[reference_errors > 0]).dropna()
    return float(np.exp(log_ratios.mean()))


runs = [
    {"methods": select_size(RELEASED_METHODS, ["ridge"]), "datasets": [dataset], "draws": draws}
    for dataset, draws in select_size(DRAWS, {"hahn": "301-301"}).items()
]
warm_up = [{"methods": runs[0]["methods"], "datasets": ["hahn"], "draws": 1, "trials": 0}]
results = {}
for is_release in (True, False):
    run_suite(warm_up, release=is_release)  # compiles the samplers
    cpu_seconds, records = run_suite(runs, release=is_release)
    results[is_release] = cpu_seconds, tabulate_errors(records)
    print(f"{'Release' if is_release else 'Now'}: {cpu_seconds:.0f} CPU seconds for {len(records)} records", flush=True)
(released_seconds, released), (current_seconds, current) = results[True], results[False]
print(f"CPU time over the release's: {current_seconds / released_seconds:.2f} (target 0.50)")
print(f"Error over the release's: {compute_mean_ratio(current.error, released.error):.3f} (target 1.02)")
for level in ("method", "dataset"):
    print(f"\nBy {level}: recorded time, which counts shared work for each method, and error, over the release's")
    for name, rows in current.groupby(level=level):
        time_ratio = rows.seconds.sum() / released.seconds.reindex(rows.index).sum()
        print(f"{name:16} {time_ratio:5.2f} {compute_mean_ratio(rows.error, released.error):5.2f}")

tuned, released_tuned = current[current.is_tuned], released[released.is_tuned]
tuned_runs = [run | {"methods": sorted(set(tuned.index.get_level_values("method")))} for run in runs]
released_untuned = tabulate_errors(run_suite(tuned_runs, "--trials", "0", release=True)[1])
print(f"\nTuned error over untuned: {compute_mean_ratio(tuned.error, tuned.untuned_error):.3f} now", end="")
print(f", and {compute_mean_ratio(released_tuned.error, released_untuned.error):.3f} in the release")
