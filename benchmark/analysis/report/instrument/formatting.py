"""The instrument's labels, shares in percent, and confidence sets that may be unbounded, in words."""

from dataclasses import dataclass

from ctbench.analysis.instrument import InstrumentResult
from ctbench.analysis.instrument.scores import ComplierEffect
from ctbench.analysis.report.formatting import Formatter
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate, WithheldEstimate


@dataclass(frozen=True, eq=False)
class InstrumentFormatter(Formatter[InstrumentResult]):
    """Formats the estimates of an analysis with an instrument."""

    @property
    def instrument(self) -> str:
        """The words for the instrument column."""
        return self.get_label(str(self.result.metadata.instrument))

    @property
    def levels(self) -> list[str]:
        """The name in a sentence of the instrument's 0 and 1."""
        return [f"{self.instrument} = {label}" for label in self.result.metadata.instrument_labels]

    @property
    def offer(self) -> str:
        """The name in a sentence of the instrument's encouraging level."""
        return self.levels[1]

    @property
    def treated(self) -> str:
        """The name in a sentence of the treated arm."""
        return self.arms[1]

    def format_cell(self, estimate: MaybeEstimate) -> str:
        """Return `estimate` for a table. An unbounded confidence set is given without its point estimate."""
        if isinstance(estimate, ComplierEffect) and not estimate.is_bounded:
            return f"any value outside {self.format_excluded_range(estimate)}" if estimate.excluded else "any value"
        return super().format_cell(estimate)

    def format_excluded_range(self, effect: ComplierEffect) -> str:
        """Return the range between the two rays of the confidence set of `effect`, as "low to high"."""
        assert effect.excluded is not None
        reference = IntervalEstimate(0.0, *effect.excluded)
        return " to ".join(self.format_number(limit, reference) for limit in effect.excluded)


def format_share(share: MaybeEstimate) -> str:
    """Return `share`, a proportion of the rows, in percent with its confidence interval."""
    if isinstance(share, WithheldEstimate):
        return "withheld"
    return f"{share.estimate:z.1%} ({share.low:z.1%} to {share.high:z.1%})"
