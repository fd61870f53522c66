"""The sections on policies: "Whether to personalise", "With costs or a budget" and "Your recommendations"."""

from functools import partial

from ctbench.analysis.policy_evaluation import PolicyValue
from ctbench.analysis.report.figures import draw_budget_curve, draw_estimates
from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.contracts.errors import format_list
from ctbench.reporting.tables import Table

TABULATED_SHARES = (0.1, 0.25, 0.5, 0.75, 1.0)


def build_personalization_section(formatter: Formatter) -> ReportSection:
    """Return the section on the gain from personalizing in `formatter.result`, with each method's own gain."""
    personalization, title = formatter.result.personalization, "Whether to personalise"
    if personalization.verdict == "withheld":
        return ReportSection(title, [describe_personalization(formatter)])
    method, gains = personalization.method, personalization.method_gains
    text = f"The method is {method}, scored on rows that it had not seen."
    if len(gains) > 1:
        gains = {"the best so far": personalization.gain, **gains}
        text = (
            f"Of the statistical methods tried, {method} did best on rows that it had not seen. The gain is that "
            "of using, for each fifth of the table, whichever had done best on the fifths before it."
        )
    if formatter.result.estimand != "ate":
        text += " Gains from choosing arms describe all rows, whatever the population of the effects."
    rows = [[name, formatter.format_cell(gain)] for name, gain in gains.items()]
    table = Table("", ["Method", f"Gain per row{formatter.cost_suffix}"], rows)
    caption = "Each method's gain over the best single arm, with its 95% interval."
    figures = {caption: partial(draw_estimates, gains, formatter.gain_axis_label, formatter.scale)}
    return ReportSection(title, [describe_personalization(formatter), text], [table], figures)


def describe_personalization(formatter: Formatter) -> str:
    """Return sentences on whether personalizing helps in `formatter.result`."""
    personalization, rule = formatter.result.personalization, formatter.result.rule
    gain, upper_bound = personalization.gain, personalization.upper_bound
    if isinstance(gain, WithheldEstimate):
        return f"Whether choosing an arm for each row helps is withheld ({gain.reason})."
    baseline = describe_single_arm("the best single arm", formatter)
    if personalization.verdict == "helps":
        size = f"{formatter.format_estimate(gain)} {formatter.gain_suffix}"
        return f"Personalising helps. Choosing an arm for each row beats {baseline} by {size}."
    if rule and rule.is_shown_to_help:
        return "A short rule is shown to help, though a statistical method's choice of an arm for each row is not."
    if upper_bound is None:
        return "There is too little data to say whether choosing an arm for each row helps."
    size = f"{formatter.format_difference(upper_bound, IntervalEstimate(0, 0, upper_bound))} {formatter.gain_suffix}"
    if personalization.has_enough_data:
        return (
            f"Personalising is not shown to help, and there is little room for it: any gain that these methods could "
            f"find over {baseline} is under {size}."
        )
    if gain.is_significantly_positive:
        is_over_random = personalization.over_random.is_significantly_positive
        baseline = "treating nobody" if is_over_random else "giving the same shares of the arms at random"
        return f"There is too little data to say whether personalising helps: no gain over {baseline} is shown."
    return (
        f"There is too little data to say whether personalising helps. No gain over {baseline} is shown, but one of up "
        f"to {size} could have been missed."
    )


def describe_single_arm(arm: str, formatter: Formatter) -> str:
    """Return the policy that gives `arm` to all rows, or to as many as the budget of `formatter.result` allows."""
    budget = formatter.result.study.budget
    return f"{arm} for everyone" if budget == 1 else f"{arm} for {format_budget(budget)} at random"


def format_budget(budget: float) -> str:
    """Return the share `budget` as a percentage, without rounding 0.4% to 0%."""
    return f"{100 * budget:.4g}%"


def build_budget_section(formatter: Formatter) -> ReportSection | None:
    """Return the section on the budget curve of `formatter.result`, or None if it has none."""
    curve = formatter.result.budget_curve
    if curve is None:
        return None
    rows = []
    for point in curve.points:
        if point.share in TABULATED_SHARES:
            at_random = "withheld" if point.at_random is None else formatter.format_number(point.at_random, point.gain)
            rows.append([f"{point.share:.0%}", formatter.format_cell(point.gain), at_random])
    note = f"Gains are over treating nobody, per row of the whole table{formatter.cost_suffix}."
    table = Table("", ["Share treated", "Gain, by priority", "At random"], rows, [note])
    caption = "The gain from treating the rows of most predicted benefit first, with its 95% band."
    figures = (
        {caption: partial(draw_budget_curve, curve, formatter)} if isinstance(curve.gain, IntervalEstimate) else {}
    )
    return ReportSection("With costs or a budget", [describe_budget_policy(formatter)], [table], figures)


def describe_budget_policy(formatter: Formatter) -> str:
    """Return sentences on the policy within the costs and budget of `formatter.result`, or "" if there are none."""
    curve, budget = formatter.result.budget_curve, formatter.result.study.budget
    if curve is None:
        return ""
    if isinstance(curve.gain, WithheldEstimate):
        return f"The gain within the costs and the budget is withheld ({curve.gain.reason})."
    personalization = formatter.result.personalization
    if isinstance(personalization.gain, WithheldEstimate):
        return f"No plan for whom to treat can be judged ({personalization.gain.reason})."
    if personalization.verdict != "helps":
        return _describe_absent_plan(formatter)
    assert isinstance(curve.over_random, IntervalEstimate)
    constraint = f", within a budget of {format_budget(budget)}" if budget < 1 else ""
    return (
        f"The plan is to treat the {curve.share_treated:.0%} of rows that are predicted to benefit most{constraint}. "
        f"Over treating nobody, it gains {formatter.format_estimate(curve.gain)} {formatter.gain_suffix}. That surely "
        f"beats treating as many at random: the difference is {formatter.format_estimate(curve.over_random)}."
    )


def _describe_absent_plan(formatter: Formatter) -> str:
    """Return sentences on what is left where no ranking of the rows is shown to help."""
    rule, budget = formatter.result.rule, formatter.result.study.budget
    text = "No plan that ranks rows by their predicted benefit was shown to help."
    if rule is None or rule.is_shown_to_help or budget == 1:
        return text
    arm, gain = rule.value.single_arm, rule.value.over_control
    if arm == 0 or not isinstance(gain, IntervalEstimate):
        return f"{text} Nor was treating at random shown to beat treating nobody{formatter.cost_suffix}."
    return (
        f"{text} The budget allows {describe_single_arm(formatter.arms[arm], formatter)}, which gains "
        f"{formatter.format_estimate(gain)} {formatter.gain_suffix} over treating nobody."
    )


def build_recommendations_section(formatter: Formatter) -> ReportSection | None:
    """Return the section on the user's own recommendations in `formatter.result`, or None if there are none."""
    values = formatter.result.recommendations
    if not values:
        return None
    paragraphs = [describe_policy_value(name, value, formatter) for name, value in values.items()]
    paragraphs.append("This holds only if the recommendations were made without these rows' outcomes.")
    gains: dict[str, MaybeEstimate] = {}
    for name, value in values.items():
        if isinstance(value, PolicyValue):
            prefix = f"{name}: " if len(values) > 1 else ""
            gains |= {f"{prefix}over {baseline}": gain for baseline, gain in list_gains(value, formatter).items()}
    caption = "Gains over other ways of choosing arms, with 95% intervals."
    figures = {caption: partial(draw_estimates, gains, formatter.gain_axis_label, formatter.scale)} if gains else {}
    return ReportSection("Your recommendations", paragraphs, figures=figures)


def list_gains(value: PolicyValue, formatter: Formatter) -> dict[str, IntervalEstimate]:
    """Return the estimable gains of `value` by their baselines, in the words of `formatter`, the main one first.

    No baseline exceeds the budget.
    """
    sample = formatter.result.aipw.sample
    if sample.budget < 1:
        gains = {"treating nobody": value.over_control, "treating as many at random": value.over_random}
    else:
        gains = {describe_single_arm(formatter.arms[value.single_arm], formatter): value.gain}
        gains.setdefault(describe_single_arm(formatter.control, formatter), value.over_control)
    if sample.compute_mean(sample.t > 0) <= sample.budget:
        gains["the arms that were given"] = value.over_practice
    return {baseline: gain for baseline, gain in gains.items() if isinstance(gain, IntervalEstimate)}


def describe_policy_value(name: str, value: PolicyValue | WithheldEstimate, formatter: Formatter) -> str:
    """Return sentences on the `value` of the policy called `name`, in the units of `formatter`."""
    if isinstance(value, WithheldEstimate):
        return f"Under {name}, the gain is withheld ({value.reason})."
    gains = list_gains(value, formatter)
    if not gains and isinstance(value.gain, WithheldEstimate):
        return describe_policy_value(name, value.gain, formatter)
    text = f"Under {name}, {value.share_treated:.0%} of rows get an arm other than {formatter.control}"
    if isinstance(value.outcome, IntervalEstimate):
        mean = formatter.format_number(value.outcome.estimate, value.outcome)
        text += f", and {formatter.outcome} {f'is {mean}%' if formatter.is_rate else f'averages {mean}'}"
    clauses = [f"{formatter.format_estimate(gain)} over {baseline}" for baseline, gain in gains.items()]
    return f"{text}. The gain per row{formatter.cost_suffix} is {format_list(clauses)}."
