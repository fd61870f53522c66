"""The forests' sampler against dbarts and stochtree. Name parts to run only those: sweep, size, dbarts, stochtree.

forest_peers.py says how to install the peers.
"""

import sys
from collections import defaultdict

from common import QUICK, measure_cpu_time, time_python, select_size  # isort: skip

import forest_peers
import numpy as np

import ctbench
from ctbench.contracts import Intervals, Model
from ctbench.contracts.model import compute_effects
from ctbench.methods.bart import BART
from ctbench.methods.bcf import BCF
from ctbench.methods.forests import Forest
from ctbench.methods.forests.chain import Chain, TrainingData
from ctbench.methods.forests.model import Bins, Link
from ctbench.problems.discrete_arms.metrics import compute_interval_metrics, compute_root_pehe

# How many draws of each development family: every design of a family at least once. The defaults were chosen on others.
DRAW_COUNTS = {"ihdp": 8, "synthetic": 4, "costs": 3, "nie_wager": 8, "grf": 7, "powers": 15, "hahn": 8}
MANY_ARM_DRAW_COUNTS = {"nsabp": 2, "digits": 2}
FIRST_DRAW, TEST_ROWS = 201, 500

FIT_SCRIPT = """
import sys, time, ctbench
from ctbench.methods.{module} import {method}
draw = ctbench.load("{dataset}", 201)
start = time.process_time()
ctbench.contracts.Model.fit({method}(), draw.train.join(draw.validation)).predict(draw.test.x, intervals=True)
print(len(draw.train) + len(draw.validation), time.process_time() - start)
"""


def join_observed_rows(draw):
    return draw.train.join(draw.validation)


def time_sweep(train, sweep_count):
    rows = TrainingData(Bins.from_covariates(train.x)(train.x), train.t, train.y, train.n_arms, Link.from_sample(train))
    chain = Chain(rows, [Forest(200, sees_arm=True)], np.random.default_rng(0))
    chain.run_burn_in(sweep_count)
    return measure_cpu_time(lambda: chain.run_sweeps(sweep_count))[0] / sweep_count


def compare_sweeps():
    for n, sweep_count in select_size([(500, 2000), (3000, 500), (30_000, 150)], [(100, 5)]):
        train = join_observed_rows(ctbench.load(f"synthetic:n={n * 10 // 7}:d=25", FIRST_DRAW))
        seconds = time_sweep(train, sweep_count)
        line = f"{len(train):,} rows: {seconds * 1e3:.3f} ms a sweep of 200 trees"
        if not QUICK:
            peer_seconds = forest_peers.time_dbarts_sweep(train, sweep_count)
            line += f", dbarts {peer_seconds * 1e3:.2f} ms: {peer_seconds / seconds:.1f}× (target 5×)"
        print(line)


def time_default_fits():
    """Time a default fit and its intervals, each in a new process."""
    tables = [("BART", f"synthetic:n={n * 10 // 7}:d=50") for n in (1000, 25_000, 50_000, 100_000)]
    for method, dataset in [*tables, ("BCF", "nsabp")]:
        _, megabytes, output = time_python(
            ["-c", FIT_SCRIPT.format(module=method.lower(), method=method, dataset=dataset)]
        )
        rows, seconds = map(float, output.split())
        print(f"{method.lower()} on {dataset}, {rows:,.0f} training rows: {seconds:.1f} s, {megabytes:.0f} MB")


def make_sampler(method):
    return lambda train, test_x: measure_cpu_time(lambda: Model.fit(method, train).method.sample_outcomes(test_x))


def compare_samplers(samplers, datasets):
    """Print each dataset's mean root PEHE and coverage, then the ratio of errors to the last sampler's.

    That ratio is a geometric mean, over a dataset's draws and then over the datasets.
    """
    scores = defaultdict(list)
    print("dataset", *samplers, sep=" | ")
    for dataset, draw_count in datasets.items():
        for number in range(FIRST_DRAW, FIRST_DRAW + draw_count):
            draw = ctbench.load(dataset, number)
            truth = draw.truth.test[:TEST_ROWS]
            for name, sampler in samplers.items():
                seconds, outcomes = sampler(join_observed_rows(draw), draw.test.x[:TEST_ROWS])
                effects = compute_effects(outcomes)
                coverage = compute_interval_metrics(Intervals.from_draws(effects), truth)["coverage"]
                scores[name, dataset].append((compute_root_pehe(effects.mean(axis=0), truth), coverage, seconds))
        means = [np.mean(scores[name, dataset], axis=0) for name in samplers]
        print(dataset, *(f"{error:.3g} ({coverage:.0%})" for error, coverage, _ in means), sep=" | ", flush=True)

    def average_scores(name, column, transform=np.asarray):
        return np.mean([transform(np.array(scores[name, dataset])[:, column]).mean() for dataset in datasets])

    for name in samplers:
        ratio = np.exp(average_scores(name, 0, np.log) - average_scores([*samplers][-1], 0, np.log))
        print(
            f"{name}: error {ratio:.3f}×, coverage {average_scores(name, 1):.1%}, "
            f"{average_scores(name, 2):.2f} s a draw"
        )


def compare_with_dbarts():
    matched_bart = BART(form="joint", sparse=False, trees=200, chains=1, burn_in=200, samples=300, thin=1)
    dbarts = {
        "dbarts": lambda train, test_x: forest_peers.fit_dbarts(
            train, test_x, matched_bart.burn_in, matched_bart.samples
        )
    }
    compare_samplers({"bart, as dbarts": make_sampler(matched_bart), **dbarts}, DRAW_COUNTS | MANY_ARM_DRAW_COUNTS)


def compare_with_stochtree():
    """Compare with stochtree. Its causal forest takes minutes with many arms, so it gets the datasets with two."""
    forms = {f"bart:form={form}": make_sampler(BART(form=form)) for form in ("joint", "separate", "shared")}
    compare_samplers(
        {**forms, "bcf": make_sampler(BCF()), "stochtree's BART": forest_peers.fit_stochtree_bart},
        DRAW_COUNTS | MANY_ARM_DRAW_COUNTS,
    )
    compare_samplers({"bcf": make_sampler(BCF()), "stochtree's BCF": forest_peers.fit_stochtree_bcf}, DRAW_COUNTS)


PARTS = {
    "sweep": compare_sweeps,
    "size": time_default_fits,
    "dbarts": compare_with_dbarts,
    "stochtree": compare_with_stochtree,
}

if QUICK:
    compare_sweeps()
    compare_samplers({"bcf": make_sampler(BCF(chains=1)), "bart": make_sampler(BART(chains=1))}, {"hahn": 1})
else:
    selected_parts = sys.argv[1:] or list(PARTS)
    if set(selected_parts) - set(PARTS):
        sys.exit(f"The parts are {', '.join(PARTS)}; found {', '.join(selected_parts)}.")
    if {"sweep", "dbarts"} & set(selected_parts) and not forest_peers.RSCRIPT:
        sys.exit(f"Rscript was not found.\n{forest_peers.__doc__}")
    make_sampler(BART(samples=2))(
        join_observed_rows(ctbench.load("hahn", FIRST_DRAW)), np.zeros((1, 5))
    )  # compiles, or loads the cache
    for part in selected_parts:
        PARTS[part]()
