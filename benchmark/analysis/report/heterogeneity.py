"""The section "For whom": effect modifiers, the decision rule, and the effects in subgroups and quintiles."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ctbench.analysis.decision_rule import DecisionRule, RuleGroup
from ctbench.analysis.heterogeneity import EffectModifier, GroupEffect
from ctbench.analysis.report.figures import draw_estimates
from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.report.policy_evaluation import describe_policy_value, list_gains
from ctbench.analysis.scores import IntervalEstimate
from ctbench.analysis.subgroups import Condition
from ctbench.analysis.warning_messages import format_conditions
from ctbench.contracts.errors import format_list
from ctbench.reporting.tables import Table
from ctbench.tables.groups import MIN_NAMED_ROWS, MIN_NAMED_UNITS, POOLED_GROUP_LABEL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def build_heterogeneity_section(formatter: Formatter) -> ReportSection:
    """Return the section on how the effects of `formatter.result` vary between rows."""
    result = formatter.result
    if result.rule is None and not any(isinstance(group.effect, IntervalEstimate) for group in result.groups):
        return ReportSection("For whom", ["Withheld, since no effect can be estimated."])
    paragraphs = [_describe_effect_modifier(modifier, formatter) for modifier in result.effect_modifiers]
    paragraphs = paragraphs or ["No covariate is shown to change an effect, though one may."]
    tables, figures = [], {}
    if result.rule and result.rule.is_shown_to_help:
        tables.append(_build_rule_table(result.rule, formatter))
    elif result.rule:
        paragraphs.append(describe_rule(formatter))
    if result.groups:
        labels = [f"{formatter.get_label(group.variable)}: {group.level}" for group in result.groups]
        note = "One interval in twenty misses by chance, so read little into a single group among many."
        if any(group.level == POOLED_GROUP_LABEL for group in result.groups):
            note += (
                f" Groups of under {MIN_NAMED_ROWS} rows or {MIN_NAMED_UNITS} independent units are pooled as "
                f"{POOLED_GROUP_LABEL}, so that nobody is identified."
            )
        table, figure = _render_groups("In the groups that you asked about", labels, result.groups, note, formatter)
        tables.append(table)
        figures["Effects within the groups, with 95% intervals."] = figure
    if result.gates:
        labels = [f"{group.level} fifth" for group in result.gates]
        note = "Rows were ranked by models that had not seen them. If the ranking is good, the best effect comes first."
        if result.estimand != "ate":
            note += " These effects, and those of any short rule, are on all rows of each group."
        table, figure = _render_groups("By predicted benefit", labels, result.gates, note, formatter)
        tables.append(table)
        figures["Measured effects, by fifths of predicted benefit."] = figure
    return ReportSection("For whom", paragraphs, tables, figures)


def summarize_effect_modifiers(formatter: Formatter) -> str:
    """Return a sentence for each arm of `formatter.result` that has effect modifiers, or "" if none has."""
    covariates_by_arm: dict[str, list[str]] = {}
    for modifier in formatter.result.effect_modifiers:
        covariates_by_arm.setdefault(formatter.arms[modifier.arm], []).append(formatter.get_label(modifier.covariate))
    return " ".join(
        f"The effect of {arm} varies with {format_list(names)}." for arm, names in covariates_by_arm.items()
    )


def describe_rule(formatter: Formatter) -> str:
    """Return sentences on the decision rule of `formatter.result` and its gain, or "" if no effect is estimable."""
    rule = formatter.result.rule
    if rule is None:
        return ""
    if not rule.is_shown_to_help:
        return "No short rule was shown to help."
    conditions: dict[int, list[str]] = {}
    for leaf in sorted(rule.leaves, key=lambda leaf: leaf.arm == 0):
        conditions.setdefault(leaf.arm, []).append(_describe_rule_group(leaf, formatter))
    *conditional_arms, default_arm = conditions
    clauses = [f"{formatter.arms[arm]} where {', or where '.join(conditions[arm])}" for arm in conditional_arms]
    main_gains = list(list_gains(rule.value, formatter).items())[: 2 if formatter.result.study.budget < 1 else 1]
    gains = [f"{baseline} by {formatter.format_estimate(gain)}" for baseline, gain in main_gains]
    return (
        f"A short rule: give {'; '.join(clauses)}; otherwise {formatter.arms[default_arm]}. On held-out rows it beats "
        f"{format_list(gains)} {formatter.gain_suffix}."
    )


def _describe_rule_group(group: RuleGroup, formatter: Formatter) -> str:
    return group.describe(format_conditions(list(group.conditions), formatter.result.metadata))


def _describe_condition(condition: object, formatter: Formatter) -> str:
    assert isinstance(condition, Condition)
    return format_conditions([condition], formatter.result.metadata)[0]


def _describe_effect_modifier(modifier: EffectModifier, formatter: Formatter) -> str:
    text = f"The effect of {formatter.arms[modifier.arm]} varies with {formatter.get_label(modifier.covariate)}."
    clauses = [
        f"{formatter.format_estimate(group.effect)} where {_describe_condition(group.level, formatter)}"
        for group in modifier.groups
        if isinstance(group.effect, IntervalEstimate)
    ]
    return f"{text} It is {', and '.join(clauses)}." if clauses else text


def _build_rule_table(rule: DecisionRule, formatter: Formatter) -> Table:
    rows = []
    for leaf in rule.leaves:
        condition, size = _describe_rule_group(leaf, formatter), f"{leaf.row_count:,} ({leaf.share:.0%})"
        effect = formatter.format_cell(leaf.effect)
        rows.append([condition, formatter.arms[leaf.arm], size, formatter.arms[leaf.effect_arm], effect])
    notes = [
        describe_policy_value("this rule", rule.value, formatter),
        "The rule was chosen on all rows. Its gains are cross-validated: each tenth of the rows follows a rule "
        "chosen on the others. The intervals of its effects are widened for the number of groups that were searched.",
        formatter.effect_note,
    ]
    return Table("A short rule", ["Where", "Give", "Rows", "Effect of", "Effect"], rows, notes, (0, 1, 3))


def _render_groups(
    title: str, labels: list[str], groups: Sequence[GroupEffect], note: str, formatter: Formatter
) -> tuple[Table, partial[Figure]]:
    """Return a table of the effects in `groups`, and a function that draws their forest plot."""
    rows, effects, has_several_arms = [], {}, len({group.arm for group in groups}) > 1
    for label, group in zip(labels, groups, strict=True):
        arm = "the most promising" if group.arm is None else formatter.arms[group.arm]
        rows.append([label, arm, f"{group.row_count:,}", formatter.format_cell(group.effect)])
        effects[f"{label}, {arm}" if has_several_arms else label] = group.effect
    table = Table(title, ["Group", "Arm", "Rows", "Effect"], rows, [formatter.effect_note, note], (0, 1))
    return table, partial(draw_estimates, effects, f"effect on {formatter.unit}", formatter.scale)
