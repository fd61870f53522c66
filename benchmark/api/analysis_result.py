"""`ctbench.Analysis`: the result of `analyze` as text, JSON, data frames, figures and HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from ctbench.analysis.exports import build_frame, serialize_analysis, serialize_outcomes
from ctbench.analysis.invocation import Invocation
from ctbench.analysis.report.document import collect_figures, render_html, render_text
from ctbench.analysis.report.settings import build_report
from ctbench.analysis.study_result import StudyResult
from ctbench.contracts import UsageError
from ctbench.contracts.errors import build_unknown_name_error
from ctbench.contracts.files import write_files
from ctbench.registry import Spec
from ctbench.reporting.documents import embed_page
from ctbench.reporting.figures import use_figure_style
from ctbench.tuning.runtime import preserve_global_generators

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROW_TABLE = "rows"


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """The result of `analyze`. Printing it gives the text of `ctbench analyze`, and a notebook shows its report.

    With several outcomes, `analysis["name"]` is the analysis of one of them alone.

    Attributes:
        results: Each outcome's estimates in their internal form. `to_dict` gives them under stable keys.
        invocation: The arguments of the call, for the commands in the report.
        specs: The methods that tried to personalise treatment, by their text.
        row_labels: The index of the data frame that was analysed, if it had one.
    """

    results: Sequence[StudyResult]
    invocation: Invocation
    specs: Mapping[str, Spec]
    row_labels: pd.Index | None

    def __repr__(self) -> str:
        return render_text(*self.results, invocation=self.invocation)

    def _repr_html_(self) -> str:
        return embed_page(render_html(*self.results, invocation=self.invocation), "ctbench analysis")

    def __getitem__(self, outcome: str) -> Self:
        """Return the analysis of one outcome, named as in `outcomes` or as it was passed to `analyze`."""
        for result in self.results:
            if outcome in (result.metadata.outcome, self.invocation.outcomes[result.metadata.outcome]):
                return replace(self, results=[result])
        raise build_unknown_name_error("outcome", str(outcome), self.outcomes)

    @property
    def outcomes(self) -> list[str]:
        """The names of the outcomes."""
        return [result.metadata.outcome for result in self.results]

    @property
    def result(self) -> StudyResult:
        """The estimates of the only outcome, in their internal form."""
        if len(self.results) > 1:
            raise UsageError(f"The analysis has several outcomes. Select one, as in analysis[{self.outcomes[0]!r}].")
        return self.results[0]

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `ctbench analyze --json` prints.

        Returns:
            A dictionary of JSON values, with keys such as `effects`, `personalising`, `checks` and `warnings`. Each
            estimate comes with the limits `low` and `high` of its 95% confidence interval, and is None if withheld.
            With several outcomes, the key `outcomes` lists such a dictionary for each, beside `multiplicity`.
        """
        return serialize_analysis(self.results, self.invocation)

    def to_frame(self, table: str = "effects") -> pd.DataFrame:
        """Return one of the analysis's tables, with numbers at full precision and in the outcome's units.

        Args:
            table: "effects", "means", "baseline", "two_part_effects", "two_part_means", "predictive_check", "methods",
                "fifths", "groups", "drivers", "rule", "budget", "recommendations", "overlap", "balance", "sensitivity"
                or "rows". The last has each row's AIPW scores, propensity scores and held-out effects, under the data
                frame's index or the file's line numbers. Its first use fits the best method five more times. Censored
                times, a dose and an instrument have tables of their own, which the error for an unknown name lists.

        Returns:
            A pandas data frame, which is empty if the analysis has no such rows. A withheld estimate is NaN. With
            several outcomes, the first column is `outcome`.

        Raises:
            UsageError: If `table` is unknown.
        """
        table_paths = build_report(self.results[0]).table_paths
        if table == ROW_TABLE:
            frames = [frame.copy() for frame in self._row_frames]
        elif table in table_paths:
            contents = serialize_outcomes(self.results, self.invocation)
            frames = [build_frame(content, table_paths[table]) for content in contents]
        else:
            raise build_unknown_name_error("table", str(table), [*table_paths, ROW_TABLE])
        if len(frames) == 1:
            return frames[0]
        for outcome, frame in zip(self.outcomes, frames, strict=True):
            frame.insert(0, "outcome", outcome)
        return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=table != ROW_TABLE)

    def plot(self, figure: str = "effects") -> Figure:
        """Draw one of the report's figures, in black on white.

        Args:
            figure: "effects", "predictive_check", "methods", "groups", "fifths", "budget", "recommendations",
                "overlap" or "balance". Censored times, a dose and an instrument have figures of their own.

        Returns:
            A new matplotlib figure, which pyplot does not manage. Its `savefig` writes it to a file.

        Raises:
            UsageError: If `figure` is unknown or the report lacks it, or the analysis has several outcomes.
        """
        from ctbench.reporting.notebook_figure import add_fallback_fonts

        figures = collect_figures(self.result)
        if figure in build_report(self.result).figure_captions and figure not in figures:
            raise UsageError(f"This analysis has no figure {figure!r}. Choices: {', '.join(sorted(figures))}.")
        if figure not in figures:
            raise build_unknown_name_error("figure", str(figure), figures)
        with use_figure_style("pdf"):
            drawing = figures[figure]()
        add_fallback_fonts(drawing)
        return drawing

    def write_report(self, path: str | Path) -> None:
        """Write the analysis as a self-contained HTML page with figures.

        Args:
            path: The file to write. A new file is readable only by its owner.

        Raises:
            UsageError: If `path` cannot be written, or holds something other than a ctbench report.
        """
        report_path, page = Path(path).expanduser(), render_html(*self.results, invocation=self.invocation)
        write_files(report_path.parent, {report_path.name: page}, private=True)

    @cached_property
    @preserve_global_generators()
    def _row_frames(self) -> list[pd.DataFrame]:
        specs = [self.specs.get(result.personalization.method or "") for result in self.results]
        return [
            result.build_user_row_frame(spec, self.invocation.seed, self.row_labels)
            for result, spec in zip(self.results, specs, strict=True)
        ]
