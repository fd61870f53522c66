"""The section on choosing a dose for each row."""

from functools import partial

from ctbench.analysis.report.dose.formatting import DoseFormatter
from ctbench.analysis.report.figures import draw_estimates
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.scores import IntervalEstimate, WithheldEstimate
from ctbench.reporting.tables import Table
from ctbench.tables.dose_grid import format_dose

TITLE = "Whether to personalise"
GAINS_CAPTION = "Gains over other ways of choosing doses, with 95% intervals."
METHODS_CAPTION = "Each method's gain over the best single dose, with its 95% interval."


def describe_personalization(formatter: DoseFormatter) -> str:
    """Return sentences on whether a dose for each row helps in `formatter.result`."""
    personalization = formatter.result.personalization
    gain, over_practice = personalization.gain, personalization.over_practice
    if isinstance(gain, WithheldEstimate):
        return f"Whether choosing a dose for each row helps is withheld ({gain.reason})."
    assert isinstance(over_practice, IntervalEstimate)
    size = f"{formatter.format_estimate(gain)} {formatter.gain_suffix}"
    if personalization.verdict == "helps":
        return (
            f"Personalising helps. Choosing a dose for each row beats the best single dose for everyone by {size}, and "
            f"the doses that were given by {formatter.format_estimate(over_practice)}."
        )
    opening = "Choosing a dose for each row is not shown to help, which does not mean that it cannot."
    if gain.margin == 0:
        return f"{opening} The methods chose the best single dose for every row."
    if not gain.is_significantly_positive:
        return f"{opening} Its gain over the best single dose for everyone is {size}."
    baseline = "giving the same doses at random" if over_practice.is_significantly_positive else "current practice"
    return f"{opening} It beats the best single dose by {size}, but no gain over {baseline} is shown."


def build_personalization_section(formatter: DoseFormatter) -> ReportSection:
    """Return the section on the gains from personalizing in `formatter.result`."""
    personalization, paragraphs = formatter.result.personalization, [describe_personalization(formatter)]
    if personalization.single_dose is None:
        return ReportSection(TITLE, paragraphs)
    text = f"The method is {personalization.method}, scored on rows that it had not seen."
    if len(personalization.method_gains) > 1:
        text = (
            f"Of the statistical methods tried, {personalization.method} did best on rows that it had not seen. The "
            "gains are those of using, for each fifth of the table, whichever had done best on the fifths before it."
        )
    text += " A row could get only doses that are on the curve, and that rows like it received."
    if personalization.verdict == "helps":
        low, median, high = map(format_dose, personalization.dose_quantiles)
        text += f" The median recommendation is {median}, and the middle 80% run from {low} to {high}."
    gains = {
        f"{formatter.treatment} = {format_dose(personalization.single_dose)} for everyone": personalization.gain,
        "the same doses at random": personalization.over_random,
        "the doses that were given": personalization.over_practice,
    }
    tables = [
        Table(
            "", ["Compared with", "Gain per row"], [[name, formatter.format_cell(gain)] for name, gain in gains.items()]
        )
    ]
    draw = partial(draw_estimates, axis_label=formatter.gain_axis_label, scale=formatter.scale)
    figures = {GAINS_CAPTION: partial(draw, {f"over {name}": gain for name, gain in gains.items()})}
    if len(personalization.method_gains) > 1:
        rows = [[name, formatter.format_cell(gain)] for name, gain in personalization.method_gains.items()]
        tables.append(Table("", ["Method", "Gain over the single dose"], rows))
        figures[METHODS_CAPTION] = partial(draw, personalization.method_gains)
    return ReportSection(TITLE, [*paragraphs, text], tables, figures)
