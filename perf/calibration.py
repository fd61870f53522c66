"""The coverage of `run --data`'s confidence intervals, and its verdicts, on simulated tables with the truth hidden.

Arguments select tables: `--tables N`, `--first-seed N`, and the names of kinds.
"""

from common import parse_table_selection  # isort: skip

from collections import Counter

import numpy as np
from table_kinds import KINDS

from ctbench.contracts import Model, Record, Settings
from ctbench.leaderboard.personalization import GAIN_METRICS, assess_personalization, get_withheld_reason
from ctbench.leaderboard.ranking import build_boards
from ctbench.problems.discrete_arms.scorer import DiscreteArmsScorer
from ctbench.registry import METHOD, resolve_specs
from ctbench.tables.encoding import Encoder
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study

POPULATION_SIZE = 1000  # new rows, on which a policy's true gain over arm 0 is averaged


def rank_on_table(kind, specs, seed):
    """Return the board, and the true mean value of each method's fitted policies."""
    rng = np.random.default_rng(seed)
    study = prepare_study(kind.draw_table(rng), TableOptions("t", "y", **kind.options), skip_leakage_checks=True)
    population = kind.draw_covariates(rng, POPULATION_SIZE)
    records, true_values = [], {spec.text: kind.mean for spec in specs}
    for fold in range(1, 5):
        draw = study.build_fold(fold)
        scorer = DiscreteArmsScorer(draw)
        for spec in specs:
            model = Model.fit(spec.build(), draw.train.join(draw.validation), seed=seed)
            scores = vars(scorer.score(model))
            records.append(
                Record("t", spec.text, fold, "ok", Settings(), "", "effects", "value_dr", study.maximize, **scores)
            )
            if kind.effect is not None:
                treated = model.predict(Encoder.from_covariates(population).encode(population)).recommended_arms > 0
                true_values[spec.text] += np.mean(treated * kind.effect(population)) / 4
    return build_boards(records)[0], true_values


def report_kind(name, seeds):
    specs = [spec for text in KINDS[name].methods for spec in resolve_specs(text, METHOD)]
    interval_counts, table_counts, widths = Counter(), Counter(), []
    for seed in seeds:
        board, true_values = rank_on_table(KINDS[name], specs, seed)
        table_counts[assess_personalization(board)] += 1
        table_counts["any withheld"] += any(
            get_withheld_reason(row, metric) for row in board.rows for metric in GAIN_METRICS
        )
        for row in board.rows:
            if row.withheld_reason:
                interval_counts["are withheld"] += 1
            else:
                low, high = row.interval
                widths.append(high - low)
                interval_counts["cover" if low <= true_values[row.first_record.method] <= high else "miss"] += 1
    statuses = ("cover", "miss", "are withheld")
    shares = ", ".join(f"{status} {interval_counts[status] / interval_counts.total():.1%}" for status in statuses)
    print(
        f"{name}: intervals {shares}, median width {np.median(widths or [np.nan]):.3g}. Of {len(seeds)} tables, "
        f"{table_counts['any withheld']} have anything withheld, "
        f"and personalising is said to help in {table_counts['helps']}.",
        flush=True,
    )


if __name__ == "__main__":
    for name, seeds in parse_table_selection(list(KINDS), quick_kinds=["varying-effect", "no-overlap"]):
        report_kind(name, seeds)
