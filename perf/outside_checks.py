"""ctbench's datasets and baselines against four sets of figures that other people measured.

python perf/outside_checks.py [boosting] [policytree] [acic] [caron] [--draws N]
"""

import argparse
import tempfile
from itertools import islice
from pathlib import Path

from common import select_size  # isort: skip

import numpy as np
from scipy.stats import sem

import ctbench

FIRST_DRAW = 101  # earlier ones are published
BIN_COUNT = 100
LEARNERS = ["s_learner", "t_learner", "x_learner", "r_learner"]

# Mean squared errors of the boosted learners at noise 1, by setup, n and d: Nie and Wager's result files, 200 repeats.
NIE_WAGER_ERRORS = {
    ("A", 500, 6): (0.121, 0.197, 0.079, 0.061),
    ("B", 500, 6): (0.329, 0.478, 0.265, 0.329),
    ("C", 500, 6): (0.463, 0.967, 0.229, 0.151),
    ("D", 500, 6): (0.555, 0.526, 0.567, 0.664),
    ("A", 1000, 12): (0.094, 0.163, 0.055, 0.049),
    ("B", 1000, 12): (0.247, 0.340, 0.181, 0.236),
    ("C", 1000, 12): (0.363, 0.703, 0.154, 0.120),
    ("D", 1000, 12): (0.452, 0.382, 0.452, 0.519),
}

# Mean regret against the best tree of depth 2, by n: policytree's replication script with grf 1.0.1, 400 repeats.
POLICYTREE_REGRETS = {1000: 0.149, 1500: 0.095, 2000: 0.070, 2500: 0.050}

# Root PEHE of the T-learner on ACIC 2016, over the ten instances, as TabSil's authors report it.
T_LEARNER_ERRORS = {"in sample": 1.22, "out of sample": 0.86}

# Test root PEHE of BCF and of its shrinkage form, by the number of covariates: Caron's result file, 200 repeats.
CARON_ERRORS = {5: (0.94, 0.87), 10: (1.33, 1.15), 50: (1.62, 1.27), 100: (1.71, 1.30), 150: (1.78, 1.35)}


def compute_scores(methods, dataset, metric, draw_count, **options):
    """Return `metric` as an array of methods × draws."""
    with tempfile.TemporaryDirectory() as directory:
        numbers = range(FIRST_DRAW, FIRST_DRAW + draw_count)
        store = Path(directory, "records.db")
        records = ctbench.run(methods, dataset, draws=numbers, store=store, jobs=1, progress=False, **options)
    scores = {(record.method, record.draw): record.metrics[metric] for record in records}
    return np.array([[scores[method, number] for number in numbers] for method in methods])


def format_comparison(values, published):
    return f"{np.mean(values):.3f} ± {sem(values):.3f} / {published:.3f} = {np.mean(values) / published:.2f}"


def compare_with_nie_wager(draw_count):
    """Print Nie and Wager's table. The gap is our error with their winner less that with the best other learner."""
    print(
        f"Nie and Wager's boosting table: our mean squared error ± its standard error / theirs, on {draw_count} draws"
    )
    print("Setup | n | d", *LEARNERS, "Their winner | Ours | Gap", sep=" | ")
    for (setup, n, d), published in list(NIE_WAGER_ERRORS.items())[: select_size(None, 1)]:
        errors = (
            compute_scores(
                LEARNERS, f"nie_wager:design={setup}:n={n}:d={d}", "pehe", draw_count, trials=select_size(None, 0)
            )
            ** 2
        )
        order = errors.mean(axis=1).argsort()
        published_winner = np.argmin(published)
        runner_up = order[order != published_winner][0]
        gap = errors[published_winner] - errors[runner_up]
        cells = [
            format_comparison(learner_errors, figure) for learner_errors, figure in zip(errors, published, strict=True)
        ]
        winners = [LEARNERS[published_winner], LEARNERS[order[0]]]
        print(setup, n, d, *cells, *winners, f"{gap.mean():+.3f} ± {sem(gap):.3f}", sep=" | ", flush=True)


def compare_with_policytree(draw_count):
    tree_regret = compute_best_tree_regret()
    methods = ["policy_tree:depth=2", "policy_tree:depth=2:splits=value"]
    print(f"Regrets against the best tree of depth 2, whose regret is {tree_regret:.3f}, on {draw_count} draws")
    print("n", *methods, sep=" | ")
    for n, published in list(POLICYTREE_REGRETS.items())[: select_size(None, 1)]:
        dataset = f"policy_designs:design=zhou:n={n}:test_rows={select_size(15_000, 100)}"
        regrets = compute_scores(methods, dataset, "regret", draw_count, trials=0)
        print(
            n,
            *(format_comparison(np.array(method_regrets) - tree_regret, published) for method_regrets in regrets),
            sep=" | ",
            flush=True,
        )


def compute_best_tree_regret():
    """Return the regret of the best tree, found from 100,000 rows' true rewards and scored on a million others."""
    spec = f"policy_designs:design=zhou:test_rows={select_size(100_000, 1000)}"
    draws = (ctbench.load(spec, number) for number in range(1001, 1012))
    first = next(draws)
    policy = search_best_tree(first.test.x, first.truth.test)
    return np.mean([compute_regret(policy, draw) for draw in islice(draws, select_size(None, 1))])


def compute_regret(policy, draw):
    rewards = draw.truth.test
    return np.mean(rewards.max(axis=1) - rewards[np.arange(len(rewards)), policy(draw.test.x)])


def search_best_tree(x, rewards):
    """Return the policy of depth 2 with the greatest total reward, with cuts of uniform covariates at hundredths."""
    bins = (x * BIN_COUNT).astype(int)
    d = x.shape[1]
    candidates = []
    for column in range(d):
        totals = np.zeros(
            (rewards.shape[1], BIN_COUNT, d, BIN_COUNT)
        )  # by arm, first cut, second column and second cut
        for arm, second in np.ndindex(len(totals), d):
            np.add.at(totals[arm, :, second], (bins[:, column], bins[:, second]), rewards[:, arm])
        below = totals.cumsum(axis=1).cumsum(axis=3)
        above = below[:, -1:] - below
        values = compute_stump_values(below).max(axis=(1, 2)) + compute_stump_values(above).max(axis=(1, 2))
        cut = values.argmax()
        candidates.append(
            (values[cut], column, cut, search_best_stump(below[:, cut]), search_best_stump(above[:, cut]))
        )
    _, column, cut, lower, upper = max(candidates, key=lambda candidate: candidate[0])

    def recommend_arms(x):
        bins = (x * BIN_COUNT).astype(int)
        return np.where(bins[:, column] <= cut, lower(bins), upper(bins))

    return recommend_arms


def compute_stump_values(totals):
    """Return the reward of each cut. `totals` has the arms first, and is cumulative over its last axis."""
    return totals.max(axis=0) + (totals[..., -1:] - totals).max(axis=0)


def search_best_stump(totals):
    """Return the best policy of depth 1, from `totals` of arms × columns × cuts."""
    column, cut = np.unravel_index(compute_stump_values(totals).argmax(), totals.shape[1:])
    below = totals[:, column, cut]
    above = totals[:, column, -1] - below
    return lambda bins: np.where(bins[:, column] <= cut, below.argmax(), above.argmax())


def compare_on_acic(draw_count):
    from econml.metalearners import TLearner
    from sklearn.ensemble import GradientBoostingRegressor

    errors = {part: [] for part in T_LEARNER_ERRORS}
    for number in range(1, min(draw_count, 10) + 1):
        draw = ctbench.load("acic2016:split=literature", number)
        observed = draw.train.join(draw.validation)
        learner = TLearner(models=GradientBoostingRegressor(n_estimators=select_size(100, 2), random_state=0))
        learner.fit(observed.y, observed.t, X=observed.x)
        parts = {
            "in sample": (observed.x, np.vstack([draw.truth.train, draw.truth.validation])),
            "out of sample": (draw.test.x, draw.truth.test),
        }
        for part, (x, outcomes) in parts.items():
            errors[part].append(np.sqrt(np.mean((learner.effect(x) - (outcomes[:, 1] - outcomes[:, 0])) ** 2)))
    print("EconML's T-learner with scikit-learn's boosting on the literature's ACIC 2016 split: our root PEHE / theirs")
    for part, published in T_LEARNER_ERRORS.items():
        print(part, format_comparison(errors[part], published), sep=" | ")


def compare_with_caron(draw_count):
    methods = ["bcf:sparse=false", "bcf"]
    print(f"Caron's errors by width: our root PEHE ± its standard error / theirs, on {draw_count} draws")
    print("d", *methods, sep=" | ")
    for covariate_count, published_errors in list(CARON_ERRORS.items())[: select_size(None, 1)]:
        errors = compute_scores(methods, f"caron:design=width:d={covariate_count}:test_rows=75", "pehe", draw_count)
        print(covariate_count, *map(format_comparison, errors, published_errors, strict=True), sep=" | ", flush=True)


# With the number of draws behind docs/reproduction.md.
CHECKS = {
    "boosting": (compare_with_nie_wager, 12),
    "policytree": (compare_with_policytree, 50),
    "acic": (compare_on_acic, 10),
    "caron": (compare_with_caron, 50),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; all by default")
    parser.add_argument("--draws", type=int, help="for each figure; more give smaller standard errors")
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(sorted(unknown))}")
    for name in arguments.checks or CHECKS:
        check, draws = CHECKS[name]
        check(arguments.draws or select_size(draws, 2))
        print()
