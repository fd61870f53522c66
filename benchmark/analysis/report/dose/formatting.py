"""The words for doses, ranges of doses and rows without overlap."""

from collections.abc import Collection
from itertools import groupby

from ctbench.analysis.dose import DoseResult
from ctbench.analysis.left_out_rows import LeftOutRows
from ctbench.analysis.report.formatting import Formatter
from ctbench.analysis.warning_messages import format_conditions
from ctbench.contracts.errors import format_list
from ctbench.tables.dose_grid import format_dose


class DoseFormatter(Formatter[DoseResult]):
    """Formats the doses and estimates of a `DoseResult`."""

    @property
    def mean_label(self) -> str:
        """The label of a column or an axis of mean outcomes."""
        return f"rate of {self.outcome_name} (%)" if self.is_rate else f"mean {self.outcome_name}"

    @property
    def slope_label(self) -> str:
        """The label of an axis of slopes."""
        return f"change in {self.unit} per unit of {self.treatment}"

    def format_doses(self, doses: Collection[float], conjunction: str = "and") -> str:
        """Return some of the grid's `doses` with neighbours joined, as in "0, 5 to 8 and 10"."""
        runs = (
            list(run) for is_listed, run in groupby(self.result.nuisance.sample.grid, doses.__contains__) if is_listed
        )
        return format_list([" to ".join(map(format_dose, sorted({run[0], run[-1]}))) for run in runs], conjunction)

    def describe_rows(self, rows: LeftOutRows) -> str:
        """Return a clause such as ", mostly those where age is above 60", or "" if `rows` have no short description."""
        conditions = ", or where ".join(format_conditions(rows.conditions, self.result.metadata))
        return f", {'' if rows.is_exact else 'mostly '}those where {conditions}" if conditions else ""
