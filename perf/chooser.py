"""Whether the method chooser's advice is as good as always naming the overall leader, on the published records.

Each independent family is left out in turn. Its draws are described to the chooser, and the named method is scored by
its win rate on them. `--quick` uses one time limit.
"""

import sys

import numpy as np

from ctbench.leaderboard.chooser import Chooser, evaluate_choices
from ctbench.leaderboard.default_rows import RankingWithDefaults
from ctbench.leaderboard.inference import compute_t_interval
from ctbench.leaderboard.overall import build_overall_rankings
from ctbench.leaderboard.published import load_published_records
from ctbench.leaderboard.ranking import build_boards
from ctbench.registry import METHOD, find_plugin, list_plugins


def main() -> None:
    """Print the held-out win rates of the three rules of `evaluate_choices`, for each goal and time limit."""
    limits = {name: find_plugin(name, METHOD).load().limits for name in list_plugins(METHOD)}
    print("Goal         Seconds  Families  Leader  Choice  Nearest  Nearest less choice")
    for ranking in build_overall_rankings(build_boards(load_published_records()), include_intervals=False):
        if len(ranking.independent_families) < 2:
            continue
        chooser = Chooser(RankingWithDefaults(ranking), limits)
        for max_seconds in (np.inf,) if "--quick" in sys.argv else (np.inf, 10, 1):
            rates = evaluate_choices(chooser, max_seconds)
            is_scored = ~np.isnan(rates["choice"])
            leader, choice, nearest = (rates[rule][is_scored] for rule in ("leader", "choice", "nearest"))
            if len(choice) > 1:
                low, high = compute_t_interval(nearest - choice)
                print(
                    f"{ranking.goal:12} {max_seconds:7} {len(choice):9} {leader.mean():7.1%} {choice.mean():7.1%} "
                    f"{nearest.mean():8.1%}  {np.mean(nearest - choice):+.1%} ({low:+.1%} to {high:+.1%})"
                )


if __name__ == "__main__":
    main()
