"""The records of a run as data frames, and the selection of records by method, dataset and draw."""

from __future__ import annotations  # Sphinx reads the signatures, and pandas is imported lazily

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ctbench.contracts import Record
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.leaderboard.grouping import get_design, replace_design
from ctbench.leaderboard.held_out import HeldOutScores
from ctbench.leaderboard.overall import list_subsets, select_overall_rankings
from ctbench.leaderboard.pairs import compare_methods
from ctbench.leaderboard.presentation.board_tables import build_board_tables
from ctbench.leaderboard.ranking import build_boards
from ctbench.problems import check_metric
from ctbench.registry import DATASET, METHOD, PluginKind, list_plugins, resolve_specs
from ctbench.reporting.formats import format_as_text
from ctbench.runner.requests import parse_draws

if TYPE_CHECKING:
    import pandas as pd

    from ctbench.runner.plan import Skip


@dataclass(frozen=True, repr=False)
class Results:
    """The result of `run`. Iterating over it yields its records, and printing it gives its leaderboards.

    Attributes:
        records: One record per method, dataset and draw, including cached and compared ones.
        skipped: The pairs of a method and a dataset that do not apply, each with the reason.
    """

    records: Sequence[Record]
    skipped: Sequence[Skip] = ()

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __repr__(self) -> str:
        tables = format_as_text(table for board in build_boards(self.records) for table in build_board_tables(board))
        return "\n".join([tables.rstrip(), *map(str, self.skipped)]).strip() or "No records."

    def to_frame(self) -> pd.DataFrame:
        """Return the records as a data frame.

        Returns:
            One row per record, with its `dataset`, `method`, `draw` and `status`, a column for each diagnostic and
            metric, its `params`, `seconds`, `fits` and `error`, and its settings. A withheld estimate is NaN.
        """
        import pandas as pd

        return pd.DataFrame(
            {"dataset": record.dataset, "method": record.method, "draw": record.draw, "status": record.status}
            | record.diagnostics
            | {
                name: None if HeldOutScores([record]).get_withheld_reason(name) else value
                for name, value in record.metrics.items()
            }
            | {"params": record.params, "seconds": record.seconds, "fits": record.fits, "error": record.error}
            | record.settings.to_dict()
            for record in self.records
        )

    def leaderboard(self, metric: str | None = None) -> pd.DataFrame:
        """Rank the methods on each dataset.

        Args:
            metric: The metric to rank by, such as "pehe". The default is each dataset's own.

        Returns:
            One row per dataset and method, best first, with its `rank`, its `mean` score, and the limits `low` and
            `high` of the mean's 95% confidence interval.

        Raises:
            UsageError: If `metric` is unknown.
        """
        import pandas as pd

        check_metric(metric)
        return pd.DataFrame(row for board in build_boards(self.records, metric) for row in board.to_dicts())

    def overall(self, metric: str | None = None, *, where: str | None = None) -> pd.DataFrame:
        """Rank the methods across datasets.

        Args:
            metric: The metric to rank by. The default is each dataset's own.
            where: The only subset to rank on: "test" or "prospective" for those dataset families, or a slice such as
                "few_rows". The default gives the complete rankings, followed by those on their subsets.

        Returns:
            One row per ranking and method, with its `win_rate`. The column `dataset` names the ranking.

        Raises:
            UsageError: If `metric` or `where` is unknown, or no record is in that subset.
        """
        import pandas as pd

        check_metric(metric)
        rankings = select_overall_rankings(build_boards(self.records, metric), where)
        return pd.DataFrame(
            row for ranking in rankings for subset in list_subsets(ranking) for row in subset.to_dicts()
        )

    def versus(self, first: str, second: str, metric: str | None = None) -> pd.DataFrame:
        """Compare two methods head to head.

        Args:
            first: A method's spec, its label on the boards, or its bare name if only one spec has that name.
            second: The other method, named in the same way.
            metric: The metric to compare on. The default is each dataset's own.

        Returns:
            One row for each board that has both methods, and one for each overall ranking.

        Raises:
            UsageError: If `metric` is unknown, or a method is not among the records.
        """
        import pandas as pd

        check_metric(metric)
        return pd.DataFrame(compare_methods(build_boards(self.records, metric), first, second).to_dicts())


def select_records(
    records: Sequence[Record], methods: Sequence[str], datasets: Sequence[str], draws: str | None
) -> list[Record]:
    """Return the records that match all three filters. An empty filter matches every record.

    Args:
        records: The records to select from.
        methods: Names, which match a method with any parameters, or specs, which match exactly.
        datasets: The same for datasets. `powers:design=5` also matches that design's draws in a family that cycles
            through its designs; those records are renamed to it.
        draws: "N" for draws 1 to N, or "A-B".

    Raises:
        UsageError: If a name or spec matches no record.
    """
    if not methods and not datasets and draws is None:
        return list(records)
    selected_methods = _match_specs(methods, {record.method for record in records}, METHOD)
    designs = {(record.dataset, record.draw): design for record in records if (design := get_design(record))}
    tasks = {(dataset, draw): replace_design(dataset, design) for (dataset, draw), design in designs.items()}
    selected_datasets = _match_specs(datasets, {record.dataset for record in records} | set(tasks.values()), DATASET)
    selected_draws = parse_draws(draws)

    matches = []
    for record in records:
        if record.method not in selected_methods or (selected_draws and record.draw not in selected_draws):
            continue
        if record.dataset in selected_datasets:
            matches.append(record)
        elif (task := tasks.get((record.dataset, record.draw))) and task in selected_datasets:
            matches.append(replace(record, dataset=task))
    return matches


def _match_specs(queries: Sequence[str], stored_specs: set[str], kind: PluginKind) -> set[str]:
    if not queries or "all" in queries:
        return stored_specs
    selected_specs = set()
    for query in queries:
        name = query.partition(":")[0]
        matches = {spec for spec in stored_specs if query in (spec, spec.partition(":")[0])}
        if not matches and (name.endswith(".py") or (name != query and name in list_plugins(kind))):
            matches = stored_specs & {spec.text for spec in resolve_specs(query, kind)}
        if not matches:
            raise build_unknown_name_error(f"{kind.label} among the records:", query, stored_specs)
        selected_specs |= matches
    return selected_specs


def add_untuned_records(records: Sequence[Record]) -> list[Record]:
    """Return `records` with the score at the defaults of each tuned one, unless an untuned record has that already."""
    untuned_records = filter(None, (record.to_untuned() for record in records))
    return list({(record.series, record.draw): record for record in [*untuned_records, *records]}.values())
