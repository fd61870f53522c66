"""What all sections of the report share: their structure, the table's labels, and numbers in the outcome's units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.analysis.study_result import StudyResult
from ctbench.reporting.tables import Table, format_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class ReportSection:
    """One section of the report.

    Attributes:
        title: Its heading.
        paragraphs: Its text.
        tables: The tables that follow the text.
        figures: By caption, functions that draw a figure. The caller sets the style.
        commands: By description, commands to paste, which are never wrapped.
    """

    title: str
    paragraphs: Sequence[str]
    tables: Sequence[Table] = ()
    figures: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)
    commands: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Formatter[R: StudyResult = AnalysisResult]:
    """Formats the arms and estimates of `result`. A rate is shown in percent."""

    result: R

    def get_label(self, column: str) -> str:
        """Return the words for `column` in a sentence or a heading: its `--label`, or else its name."""
        return self.result.metadata.get_label(column)

    @property
    def treatment(self) -> str:
        """The words for the treatment column."""
        return self.get_label(self.result.metadata.treatment)

    @property
    def outcome_name(self) -> str:
        """The words for the outcome column."""
        return self.get_label(self.result.metadata.outcome)

    @property
    def event(self) -> str:
        """The words for the event of a time-to-event outcome."""
        name = self.result.metadata.event
        return f"the event “{self.get_label(name)}”" if name else "the event"

    @property
    def arms(self) -> list[str]:
        """Each arm's name in a sentence."""
        return self.result.study.arm_names

    @property
    def control(self) -> str:
        """The control's label."""
        return self.arms[0]

    @property
    def is_rate(self) -> bool:
        """Whether the mean outcome is a probability."""
        return self.result.study.outcome_kind == "binary"

    @property
    def outcome(self) -> str:
        """The outcome, as the subject of "is higher"."""
        name, follow_up = self.outcome_name, self.result.study.censoring
        if follow_up:
            return f"the mean time without {self.event} ({name}, up to {follow_up.horizon:g})"
        return f"the rate of {name}" if self.is_rate else name

    @property
    def unit(self) -> str:
        """The unit of a difference in the outcome, for an axis."""
        if self.result.study.censoring:
            return f"{self.outcome_name} without {self.event}"
        return "percentage points" if self.is_rate else self.outcome_name

    @property
    def effect_note(self) -> str:
        """A sentence for a table of effects, which gives their outcome, unit, comparator and direction."""
        return (
            f"Each effect is the change in {self.outcome}{', in percentage points,' if self.is_rate else ''} against "
            f"{self.control}. {'Higher' if self.result.study.maximize else 'Lower'} is better."
        )

    @property
    def gain_axis_label(self) -> str:
        """The label of an axis on which a higher gain is better."""
        return f"{'rise' if self.result.study.maximize else 'fall'} in {self.unit}"

    @property
    def gain_suffix(self) -> str:
        """The words that follow the size of a gain in a sentence."""
        return f"in {self.outcome_name}{'' if self.is_rate else ' per row'}{self.cost_suffix}"

    @property
    def cost_suffix(self) -> str:
        """The words " after costs", if the arms have costs."""
        return " after costs" if self.result.study.costs else ""

    @property
    def scale(self) -> float:
        """The factor from an outcome to the number that is shown."""
        return 100.0 if self.is_rate else 1.0

    def format_number(self, value: float, reference: MaybeEstimate) -> str:
        """Return `value` with no more digits than the confidence interval of `reference` supports."""
        magnitude = 20 * reference.margin if isinstance(reference, IntervalEstimate) and reference.margin else value
        if self.is_rate:
            return format_number(100 * value, magnitude=min(abs(100 * magnitude), 99))
        return format_number(value, magnitude=magnitude)

    def format_difference(self, value: float, reference: IntervalEstimate) -> str:
        """Return `value` as `format_number` does for `reference`, followed by the unit if the outcome is a rate."""
        return f"{self.format_number(value, reference)}{' percentage points' if self.is_rate else ''}"

    def format_estimate(self, estimate: IntervalEstimate) -> str:
        """Return the difference `estimate` with its confidence interval, for a sentence."""
        return f"{self.format_difference(estimate.estimate, estimate)} {self._format_interval(estimate)}"

    def format_cell(self, estimate: MaybeEstimate) -> str:
        """Return `estimate` with its confidence interval, for a table."""
        if isinstance(estimate, WithheldEstimate):
            return "withheld"
        return f"{self.format_number(estimate.estimate, estimate)} {self._format_interval(estimate)}"

    def _format_interval(self, estimate: IntervalEstimate) -> str:
        return f"({self.format_number(estimate.low, estimate)} to {self.format_number(estimate.high, estimate)})"


def format_percentage(value: float, reference: IntervalEstimate) -> str:
    """Return the proportion `value` in percent, with no more digits than the interval of `reference` supports."""
    return format_number(100 * value, magnitude=min(2000 * reference.margin, 99))


def format_rate_cell(rate: MaybeEstimate) -> str:
    """Return the proportion `rate` and its confidence interval in percent, for a table."""
    if not isinstance(rate, IntervalEstimate):
        return "withheld"
    return "{} ({} to {})".format(*(format_percentage(value, rate) for value in (rate.estimate, rate.low, rate.high)))
