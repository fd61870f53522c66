"""The section "Whom to offer it to": the held-out gain of offering the treatment only where it is predicted to help."""

from functools import partial

from ctbench.analysis.report.figures import draw_estimates
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.instrument.formatting import InstrumentFormatter
from ctbench.analysis.report.policy_evaluation import format_budget
from ctbench.analysis.scores import IntervalEstimate, WithheldEstimate
from ctbench.reporting.tables import Table

METHODS_CAPTION = "Each method's gain over the best untargeted offer, with its 95% interval."


def build_advice_section(formatter: InstrumentFormatter) -> ReportSection:
    """Return the section on the gains from targeting the offer in `formatter.result`."""
    personalization, title = formatter.result.personalization, "Whom to offer it to"
    if personalization.verdict == "withheld":
        return ReportSection(title, [describe_advice(formatter)])
    gains, text = personalization.method_gains, f"The method is {personalization.method}."
    if len(gains) > 1:
        gains = {"the best so far": personalization.gain, **gains}
        text = (
            f"Of the statistical methods tried, {personalization.method} did best. The gain is that of using, for each "
            "fifth of the table, whichever had done best on the fifths before it."
        )
    text += (
        " Methods are scored on rows that they had not seen, as rules for making the offer. What a rule for imposing "
        f"{formatter.treated} would gain is unknown, since it would also reach those who do not comply."
    )
    rows = [[name, formatter.format_cell(gain)] for name, gain in gains.items()]
    notes = ["A cost is paid for each row that takes the treatment."] if formatter.result.study.costs else []
    table = Table("", ["Method", f"Gain per row{formatter.cost_suffix}"], rows, notes)
    figure = partial(draw_estimates, gains, formatter.gain_axis_label, formatter.scale)
    return ReportSection(title, [describe_advice(formatter), text], [table], {METHODS_CAPTION: figure})


def describe_advice(formatter: InstrumentFormatter) -> str:
    """Return sentences on whether targeting the offer helps in `formatter.result`, and if not, on offering to all."""
    result, personalization = formatter.result, formatter.result.personalization
    gain, budget = personalization.gain, result.study.budget
    if isinstance(gain, WithheldEstimate):
        finding = f"Whether targeting the offer helps is withheld ({gain.reason})."
        return f"{finding} {_describe_blanket_offer(formatter)}".strip()
    recipients = "everyone" if budget == 1 else f"{format_budget(budget)} at random"
    baseline = f"offering it to {recipients} or to nobody, whichever is better,"
    if personalization.verdict == "helps":
        return (
            f"Targeting helps. Making the offer to the {result.offered_share:.0%} of rows that are predicted to gain "
            f"most from {formatter.treated} beats {baseline} by {formatter.format_estimate(gain)} "
            f"{formatter.gain_suffix}."
        )
    finding = "There is too little data to say whether targeting the offer helps."
    if (bound := personalization.upper_bound) is not None:
        size = f"{formatter.format_difference(bound, IntervalEstimate(0, 0, bound))} {formatter.gain_suffix}"
        finding = f"Targeting the offer is not shown to help, but a gain of up to {size} could have been missed."
        if personalization.has_enough_data:
            finding = (
                "Targeting the offer is not shown to help, and there is little room for it: any gain that these "
                f"methods could find is under {size}."
            )
    return f"{finding} {_describe_blanket_offer(formatter)}".strip()


def _describe_blanket_offer(formatter: InstrumentFormatter) -> str:
    gain, budget = formatter.result.offer_gain, formatter.result.study.budget
    if isinstance(gain, WithheldEstimate):
        return ""
    recipients = "everyone" if budget == 1 else f"{format_budget(budget)} of rows at random"
    if gain.low <= 0 <= gain.high:
        return f"Nor is offering it to {recipients} shown to be better or worse than to nobody{formatter.cost_suffix}."
    low, high = sorted(budget * abs(limit) for limit in (gain.low, gain.high))
    size = formatter.format_estimate(IntervalEstimate(budget * abs(gain.estimate), low, high))
    comparison = "better" if gain.low > 0 else "worse"
    return f"Offering it to {recipients} is {comparison} than to nobody, by {size} {formatter.gain_suffix}."
