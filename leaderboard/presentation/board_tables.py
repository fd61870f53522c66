"""All tables of one board: its ranking, and the supplementary tables that suit its kind of dataset."""

from collections.abc import Iterable, Sequence
from math import isnan

import numpy as np

from ctbench.contracts import Floats
from ctbench.leaderboard import personalization
from ctbench.leaderboard.goals import find_setting
from ctbench.leaderboard.held_out import BoundedEstimate
from ctbench.leaderboard.inference import compute_bootstrap_t_interval
from ctbench.leaderboard.presentation.notes import (
    METRIC_DEFINITIONS,
    UNCONFOUNDEDNESS_NOTE,
    describe_withheld,
    get_treatment_noun,
)
from ctbench.leaderboard.presentation.ranking_table import build_ranking_table, find_bold_rows, format_rank
from ctbench.leaderboard.ranking import Board
from ctbench.leaderboard.rows import BoardRow
from ctbench.problems import METRICS
from ctbench.reporting.tables import EMPTY_CELL, Table, format_interval, format_number, format_percent

POLICY_VALUE_COLUMNS = {
    "regret": "Regret", "kappa_coefficient": "Kappa", "value": "Value", "value_direct": "Direct", "value_ips": "IPS",
    "value_snips": "SNIPS", "value_dr": "DR", "ess": "ESS",
}  # fmt: skip
INTERVAL_COLUMNS = {
    "interval_score": "Score", "coverage": "Coverage", "width": "Width", "ate_interval_score": "ATE score",
    "ate_covered": "ATE coverage", "ate_width": "ATE width", "ate_bias": "ATE bias",
}  # fmt: skip
GAIN_COLUMNS = {
    "gain": "Gain over best single {treatment}", "gain_over_practice": "Gain over current practice", "qini": "Qini",
    "r_loss": "R-loss",
}  # fmt: skip
GAINS_NOTE = (
    "Positive gains are better, and the 95% intervals hold for all methods at once. The best single {treatment} is "
    "chosen on earlier folds."
)
GAIN_COLUMN_NOTES = {
    "qini": "A Qini above 0 means that the effects are ordered well.",
    "r_loss": "A lower R-loss is better.",
}
HINDSIGHT_NOTES = [
    "The mean gap between the trial that a loss would have kept and the truly best one, over the methods that the "
    "loss can score. The last column is those methods' gap with no tuning at all.",
    "It is worked out after tuning, and never used to choose. Every loss picks among the same trials by the "
    "tuner's own rule. Trials are scored before any final fit, and the best of them is partly lucky.",
]
BEST_TRIAL, DEFAULT_TRIAL = "best", "defaults"  # keys of `Record.hindsight`


def build_board_tables(board: Board, *, include_designs: bool = True) -> list[Table]:
    """Return the ranking table of `board` and its supplements. `include_designs` adds each design's leaders."""
    tables: list[Table | None] = [build_ranking_table(board)]
    if board.has_gains:
        tables.append(_build_gains_table(board))
    elif board.setting:
        tables.append(_build_setting_metrics_table(board))
    elif not board.is_real_data:
        is_policy = board.first_record.goal == "policy"
        tables.append(_build_policy_value_table(board) if is_policy else _build_intervals_table(board))
    if include_designs:
        tables.append(_build_designs_table(board))
    return [*filter(None, tables), *build_hindsight_tables(board)]


def _build_policy_value_table(board: Board) -> Table | None:
    scored_rows = [row for row in board.rows if row.compute_mean("regret") is not None]
    rows = [[row.label, *_format_means(row, POLICY_VALUE_COLUMNS)] for row in scored_rows]
    note = "Value is true. Direct, IPS, SNIPS and DR estimate it from the logged test rows, worth ESS rows."
    title = f"{board.title}: true and estimated value"
    return Table(title, ["Method", *POLICY_VALUE_COLUMNS.values()], rows, [note]) if rows else None


def _build_setting_metrics_table(board: Board) -> Table | None:
    """List the other metrics of a setting beyond discrete arms. Estimates on real data have their intervals."""

    def format_cell(row: BoardRow, metric: str) -> str:
        if not board.is_real_data:
            return _format_means(row, [metric])[0]
        estimate = row.held_out.estimate_mean(metric)
        return EMPTY_CELL if estimate is None else _format_estimate(estimate)

    keys = [key for key in METRICS if find_setting(key) == board.setting and key != board.metric]
    columns = {key: [format_cell(row, key) for row in board.rows] for key in keys}
    columns = {key: cells for key, cells in columns.items() if set(cells) != {EMPTY_CELL}}
    if not columns:
        return None
    header = ["Method", *(METRICS[key].title for key in columns)]
    rows = list(zip([row.label for row in board.rows], *columns.values(), strict=True))
    directions = [f"{METRICS[key].title}: {METRICS[key].describe_direction(maximize=True)}" for key in columns]
    scope = "Estimates from held-out rows, with 95% intervals" if board.is_real_data else "Means over draws"
    notes = [f"{scope} ({'; '.join(directions)}).", *filter(None, map(METRIC_DEFINITIONS.get, columns))]
    return Table(f"{board.title}: other metrics", header, rows, notes)


def _build_intervals_table(board: Board) -> Table | None:
    """Rank the methods' own intervals. Records that have a coverage but no interval score are listed unranked."""
    interval_board = board.interval_board
    ranks = {row: format_rank(row, interval_board) for row in interval_board.rows} if interval_board else {}
    labels = {row.label for row in ranks}
    rows_with_coverage = [row for row in board.rows if row.compute_mean("coverage") is not None]
    ranks |= {row: EMPTY_CELL for row in rows_with_coverage if row.label not in labels}
    if not ranks:
        return None
    header = ["Rank", "Method", *INTERVAL_COLUMNS.values()]
    rows = [[rank, row.label, *_format_means(row, INTERVAL_COLUMNS)] for row, rank in ranks.items()]
    note = "The interval score is the width plus 40 times any miss, so lower is better. ATE is the average effect."
    if interval_board and interval_board.is_relative:
        note += " Designs differ in scale, so ranks go by how far a method is behind each design's best score."
        header.insert(2, "Behind best")
        for row, cells in zip(ranks, rows, strict=True):
            cells.insert(2, format_percent(row.relative_excess) if row.label in labels else EMPTY_CELL)
    title = f"{board.title}: the methods' own 95% intervals"
    bold_rows = find_bold_rows(interval_board) if interval_board else ()
    return Table(title, header, rows, [note], text_columns=(0, 1), bold_rows=bold_rows, bold_columns=(1, 2))


def _format_means(row: BoardRow, metrics: Iterable[str]) -> list[str]:
    return [format_number(row.compute_mean(metric), percent=METRICS[metric].is_proportion) for metric in metrics]


def _build_designs_table(board: Board) -> Table | None:
    """List the two best means of each design, if the board has several."""
    if len(board.designs) < 2 or len(board.rows) < 2:
        return None
    metric, rows = METRICS[board.metric], []
    for design, columns in board.columns_by_design.items():
        means = np.where(board.is_reference, np.nan, board.score_matrix.values[:, columns].mean(axis=1))
        suffix = " (no effect)" if design in board.no_effect_designs else ""
        cells = [(design or EMPTY_CELL) + suffix, str(len(columns))]
        for index in metric.to_loss(means, board.first_record.maximize).argsort(kind="stable")[:2]:
            if isnan(means[index]):
                cells += [EMPTY_CELL, EMPTY_CELL]
            else:
                cells += [board.rows[index].label, format_number(means[index], percent=metric.is_proportion)]
        rows.append(cells)
    header = ["Design", "Draws", "First", "Its mean", "Second", "Its mean"]
    note = "With few draws of a design, this order is partly chance."
    return Table(f"{board.title}: {metric.title} by design", header, rows, [note], text_columns=(0, 2, 4))


def _build_gains_table(board: Board) -> Table | None:
    """List each method's gains from personalisation on real data, and how well it orders the effects."""
    rows, withheld_reasons, treatment = [], {}, get_treatment_noun(board)
    metrics = [key for key in GAIN_COLUMNS if treatment == "arm" or any(r.held_out.has_scores(key) for r in board.rows)]
    for row in (row for row in board.rows if row.rank is not None or row.withheld_reason):
        rows.append([row.label, *(_format_gain(board, row, metric) for metric in metrics)])
        reasons = (personalization.get_withheld_reason(row, metric) for metric in metrics)
        withheld_reasons[row.label] = next(filter(None, reasons), None)
    header = ["Method", *(GAIN_COLUMNS[metric].format(treatment=treatment) for metric in metrics)]
    legend = " ".join(filter(None, [GAINS_NOTE.format(treatment=treatment), *map(GAIN_COLUMN_NOTES.get, metrics)]))
    notes = [legend, *describe_withheld(withheld_reasons), UNCONFOUNDEDNESS_NOTE]
    title = f"{board.title}: does personalising help?"
    return Table(title, header, rows, notes, conclusion=_describe_personalization(board)) if rows else None


def _format_gain(board: Board, row: BoardRow, metric: str) -> str:
    if (estimate := personalization.estimate_with_bonferroni(board, row, metric)) is None:
        return EMPTY_CELL
    return _format_estimate(estimate, show_interval=metric != "r_loss")


def _format_estimate(estimate: BoundedEstimate, *, show_interval: bool = True) -> str:
    magnitude = 10 * (estimate.high - estimate.low) or None
    mean = format_number(estimate.mean, magnitude=magnitude)
    if not show_interval or magnitude is None:
        return mean
    return f"{mean} ({format_interval((estimate.low, estimate.high), magnitude=magnitude)})"


def _describe_personalization(board: Board) -> str:
    treatment = get_treatment_noun(board)
    if rows := personalization.find_personalizing_rows(board):
        return f"Personalising beats the best single {treatment}, with {', '.join(row.label for row in rows)}."
    if personalization.assess_personalization(board) == "withheld":
        return (
            f"Whether personalising helps is withheld: the {treatment}s went to rows too unlike each other to compare."
        )
    return "A gain from personalising is not shown. There may still be one: the intervals say how large it could be."


def build_hindsight_tables(board: Board) -> list[Table]:
    """Return the regret of each tuning loss against the truly best trial: one table by loss, and one by method.

    There are no tables unless some ranked row of `board` was run with `--hindsight`.
    """
    ranked_rows = board.ranked_rows if board.metric == board.first_record.ranked_by else []
    by_row = {row: regrets for row in ranked_rows if (regrets := _compute_tuning_regrets(row))}
    if not by_row:
        return []
    metric, row_regrets = METRICS[board.metric], list(by_row.values())
    keys = list(dict.fromkeys([DEFAULT_TRIAL, *(key for regrets in row_regrets for key in regrets)]))
    magnitude = float(np.mean([regrets[DEFAULT_TRIAL] for regrets in row_regrets])) or None

    def format_mean(values: Floats | Sequence[Floats] | None) -> str:
        mean = None if values is None else float(np.mean(values))
        return format_number(mean, percent=metric.is_proportion, magnitude=magnitude)

    loss_rows = []
    for loss in keys[1:]:
        scored = [regrets for regrets in row_regrets if loss in regrets]
        draw_means = np.mean([regrets[loss] for regrets in scored], axis=0)
        interval = EMPTY_CELL
        if len(draw_means) > 1:
            low, high = metric.clip_difference_interval(compute_bootstrap_t_interval(draw_means))
            interval = format_interval((max(low, 0), high), percent=metric.is_proportion, magnitude=magnitude)
        default_regret = format_mean([regrets[DEFAULT_TRIAL] for regrets in scored])
        loss_rows.append([loss, str(len(scored)), format_mean(draw_means), interval, default_regret])
    method_rows = [[row.label, *(format_mean(regrets.get(key)) for key in keys)] for row, regrets in by_row.items()]
    title = f"{board.title}: {metric.title} given up"
    header = ["Loss", "Methods", "Gives up", "95% interval", "Defaults give up"]
    return [
        Table(f"{title} by each tuning loss", header, loss_rows, HINDSIGHT_NOTES),
        Table(f"{title}, by method", ["Method", *keys], method_rows),
    ]


def _compute_tuning_regrets(row: BoardRow) -> dict[str, Floats]:
    """Return, for the defaults and each tuning loss, how much worse its trial is than the best one on each draw."""
    draws = [record.hindsight_scores for record in row.successes]
    scores = {key: np.array([draw[key] for draw in draws]) for key in draws[0] if all(key in draw for draw in draws)}
    if BEST_TRIAL not in scores or DEFAULT_TRIAL not in scores:
        return {}
    losses = {key: METRICS[row.metric].to_loss(values, row.first_record.maximize) for key, values in scores.items()}
    return {key: values - losses[BEST_TRIAL] for key, values in losses.items() if key != BEST_TRIAL}
