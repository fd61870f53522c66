"""Whether personalised treatment helps on real data, from simultaneous confidence intervals of the methods' gains."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

from ctbench.estimation.intervals import ALPHA
from ctbench.leaderboard.held_out import BoundedEstimate
from ctbench.leaderboard.rows import BoardRow

GAIN_METRICS = ("gain", "gain_over_practice", "qini", "r_loss")


class HasRows(Protocol):
    """The part of a board that these tests use."""

    @property
    def rows(self) -> Sequence[BoardRow]: ...


def estimate_with_bonferroni(board: HasRows, row: BoardRow, metric: str) -> BoundedEstimate | None:
    """Return the estimate of `metric` for a ranked `row`, with a Bonferroni correction for the rows of `board`."""
    return None if row.rank is None else row.held_out.estimate_mean(metric, ALPHA / len(board.rows))


def find_personalizing_rows(board: HasRows) -> list[BoardRow]:
    """Return the rows of `board` that significantly beat both the best single arm and their own arms given at random.

    The second test is needed because earlier folds can select the wrong single arm.
    """

    def has_significant_gain(row: BoardRow, metric: str) -> bool:
        gain = estimate_with_bonferroni(board, row, metric)
        return gain is not None and gain.low > 0

    metrics = "gain", "gain_over_random"
    return [row for row in board.rows if all(has_significant_gain(row, metric) for metric in metrics)]


def assess_personalization(board: HasRows) -> Literal["helps", "not shown", "withheld"]:
    """Return whether personalisation helps on `board`. It is "withheld" if positivity violations hide every gain."""
    if find_personalizing_rows(board):
        return "helps"
    if any(estimate_with_bonferroni(board, row, "gain") for row in board.rows):
        return "not shown"
    return "withheld" if any(get_withheld_reason(row, "gain") for row in board.rows) else "not shown"


def get_withheld_reason(row: BoardRow, metric: str) -> str | None:
    """Return why `metric` is withheld for `row`, or None. A row withheld from the ranking shows no estimate at all."""
    return row.withheld_reason or row.held_out.get_withheld_reason(metric)


def build_gain_fields(board: HasRows) -> list[dict[str, Any]]:
    """Return the JSON and CSV fields on personalisation for each row of `board`."""
    personalizing_rows, conclusion, rows = find_personalizing_rows(board), assess_personalization(board), []
    for row in board.rows:
        fields: dict[str, Any] = {}
        for metric in GAIN_METRICS:
            mean, low, high = estimate_with_bonferroni(board, row, metric) or (None, None, None)
            fields |= {metric: mean, f"{metric}_low": low, f"{metric}_high": high}
        fields["gain_withheld"] = get_withheld_reason(row, "gain")
        fields["beats_single_arm"] = None if fields["gain_withheld"] else row in personalizing_rows
        rows.append(fields | {"personalising": conclusion})
    return rows
