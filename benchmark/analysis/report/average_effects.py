"""The section "What works": mean outcomes, average effects and the best arm."""

from functools import partial

from ctbench.analysis.average_effects import ArmEffects, TrimmedEffect
from ctbench.analysis.report.figures import draw_estimates
from ctbench.analysis.report.formatting import Formatter, ReportSection
from ctbench.analysis.report.populations import define_population, describe_scope, name_population
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.analysis.warning_messages import describe_missing_overlap, format_conditions, suggest_estimand
from ctbench.contracts.errors import format_list
from ctbench.estimation.intervals import ALPHA
from ctbench.reporting.tables import EMPTY_CELL, Table, format_number

MAX_DESCRIBED_EFFECTS = 3  # with more, the text describes only the best arm's; the table has them all
MAX_LISTED_CONTENDERS = 6


def build_effects_section(formatter: Formatter) -> ReportSection:
    """Return the section on the average effects of `formatter.result`."""
    all_effects, arms = formatter.result.effects, formatter.arms
    paragraphs = [
        describe_best_arm(formatter),
        describe_effects(formatter, MAX_DESCRIBED_EFFECTS),
        describe_scope(formatter),
    ]
    estimates = {}
    for effects in all_effects:
        estimates[arms[effects.arm]] = effects.ate
        if effects.arm in formatter.result.left_out_rows:
            estimates[f"{arms[effects.arm]}, on the treated"] = effects.att
        if effects.trimmed and _find_leading_trimmed_effect(effects, formatter):
            estimates[f"{arms[effects.arm]}, overlap only"] = effects.trimmed.effect
    figures = {}
    if any(isinstance(estimate, IntervalEstimate) for estimate in estimates.values()):
        suffix = "" if formatter.result.estimand == "ate" else f", in {name_population(formatter)}"
        caption = (
            f"Effects against {formatter.control}{suffix}. Each line is a 95% interval, and is blue if it excludes 0."
        )
        figures[caption] = partial(draw_estimates, estimates, f"effect on {formatter.unit}", formatter.scale)
    return ReportSection("What works", list(filter(None, paragraphs)), [_build_table(formatter)], figures)


def describe_best_arm(formatter: Formatter) -> str:
    """Return a sentence on the best arm of `formatter.result`, and on any arms that could be as good."""
    best_arm, arms = formatter.result.best_arm, formatter.arms
    is_for_all_rows = formatter.result.estimand == "ate"
    if best_arm is None:
        population = "everyone" if is_for_all_rows else name_population(formatter)
        return f"This table cannot say which arm is best for {population}: its arms cannot be compared fairly there."
    population = "everyone alike" if is_for_all_rows else name_population(formatter)
    subject = f"For {population}, the best arm{formatter.cost_suffix}"
    contenders = [arms[arm] for arm in best_arm.contenders]
    if not contenders:
        others = "every other" if len(best_arm.gains) > 1 else arms[next(iter(best_arm.gains))]
        return f"{subject} is {arms[best_arm.arm]}, and it is surely better than {others}."
    others = (
        f"any of {len(contenders)} others" if len(contenders) > MAX_LISTED_CONTENDERS else format_list(contenders, "or")
    )
    return f"{subject} looks to be {arms[best_arm.arm]}, but that is not sure: {others} could be as good."


def describe_effects(formatter: Formatter, max_count: int) -> str:
    """Return sentences on each ATE of `formatter.result` or, with more than `max_count`, on the best arm's alone."""
    sentences = [_describe_ate(effects, formatter) for effects in select_described_effects(formatter, max_count)]
    return " ".join(filter(None, [*sentences, define_population(formatter)]))


def select_described_effects(formatter: Formatter, max_count: int) -> list[ArmEffects]:
    """Return the effects of all arms of `formatter.result` or, with more than `max_count`, the best arm's alone."""
    all_effects, best_arm = formatter.result.effects, formatter.result.best_arm
    if len(all_effects) <= max_count:
        return all_effects
    return [effects for effects in all_effects if best_arm and effects.arm == best_arm.arm]


def _describe_ate(effects: ArmEffects, formatter: Formatter) -> str:
    arm, result = formatter.arms[effects.arm], formatter.result
    if isinstance(effects.ate, IntervalEstimate):
        if result.estimand == "ate":
            return f"With {arm}, {_describe_change(effects.ate, formatter)}."
        return f"In {name_population(formatter)}, {_describe_change(effects.ate, formatter, arm)}."
    if effects.arm not in result.left_out_rows:
        return f"The effect of {arm} is withheld ({effects.ate.reason})."
    sentences = [f"The effect of {arm} on everyone is withheld: {describe_missing_overlap(result, effects.arm)}"]
    if trimmed := _find_leading_trimmed_effect(effects, formatter):
        rows = result.left_out_rows[effects.arm]
        conditions = format_list(format_conditions(rows.complements, result.metadata))
        sentences.append(
            f"Among the other {trimmed.share:.0%}, {'' if rows.is_exact else 'mostly '}where "
            f"{conditions}, {_describe_change(trimmed.effect, formatter, arm)}."
        )
    elif isinstance(effects.att, IntervalEstimate):
        sentences.append(f"Among the rows that got {arm}, {_describe_change(effects.att, formatter, arm)}.")
    sentences.append(suggest_estimand(result, effects.arm))
    return " ".join(filter(None, sentences))


def _find_leading_trimmed_effect(effects: ArmEffects, formatter: Formatter) -> TrimmedEffect | None:
    """Return the effect on the rows with overlap if they are identified, or are described and the ATT is withheld."""
    if effects.trimmed is None:
        return None
    rows = formatter.result.left_out_rows[effects.arm]
    is_leading = rows.is_exact or (rows.conditions and isinstance(effects.att, WithheldEstimate))
    return effects.trimmed if is_leading else None


def _describe_change(effect: IntervalEstimate, formatter: Formatter, arm: str = "") -> str:
    """Return a clause on `effect`. It names the `arm`, if that is given."""
    size = formatter.format_difference(abs(effect.estimate), effect)
    direction = "higher" if effect.estimate >= 0 else "lower"
    text = f"{formatter.outcome} is {size} {direction}{arm and f' with {arm}'} than with {formatter.control}"
    low, high = (formatter.format_number(abs(limit), effect) for limit in (effect.low, effect.high))
    if effect.low <= 0 <= effect.high:
        return f"{text}, but it could be from {low} lower to {high} higher"
    return f"{text} ({low} to {high})" if effect.low > 0 else f"{text} ({high} to {low})"


def _build_table(formatter: Formatter) -> Table:
    result, is_rate = formatter.result, formatter.is_rate
    has_att_column = result.estimand != "att" or len(formatter.arms) > 2  # otherwise it repeats the effect
    header = ["Arm", "Rows", "Rate, %" if is_rate else "Mean", "Effect", "SE", "p", "Unadjusted"]
    header += ["On the treated"] if has_att_column else []
    header += ["Risk ratio"] if is_rate else []
    rows = [
        [label, f"{arm.row_count:,}", formatter.format_cell(mean)]
        for label, arm, mean in zip(formatter.arms, result.diagnostics.arms, result.means, strict=True)
    ]
    rows[0] += [EMPTY_CELL] * (len(header) - len(rows[0]))
    for effects in result.effects:
        unadjusted = formatter.format_number(effects.unadjusted, effects.ate)
        rows[effects.arm] += [formatter.format_cell(effects.ate), *_format_test(effects.ate, formatter), unadjusted]
        if has_att_column:
            rows[effects.arm].append(formatter.format_cell(effects.att))
        if effects.risk_ratio is not None:
            rows[effects.arm].append(_format_ratio(effects.risk_ratio))
    population = "everyone" if result.estimand == "ate" else name_population(formatter)
    note = (
        f"The {'rate' if is_rate else 'mean'} is what it would be if {population} had that arm. Effects are against "
        f"{formatter.control}{', in percentage points' if is_rate else ''}, and allow for the arms' rows being "
        "unlike each other, which the unadjusted difference does not. Brackets hold 95% intervals. SE and p are "
        "the effect's standard error and two-sided p-value."
    )
    return Table("", header, rows, [note], bold_rows=(result.best_arm.arm,) if result.best_arm else ())


def _format_test(effect: MaybeEstimate, formatter: Formatter) -> list[str]:
    """Return the cells of the standard error and the p-value of `effect`."""
    if isinstance(effect, WithheldEstimate) or effect.standard_error is None or effect.p_value is None:
        return [EMPTY_CELL, EMPTY_CELL]
    standard_error = formatter.scale * effect.standard_error
    return [format_number(standard_error, magnitude=10 * standard_error), format_p_value(effect.p_value)]


def format_p_value(p_value: float) -> str:
    """Return `p_value` with three decimals. One below `ALPHA` is never rounded up to it."""
    return "<0.001" if p_value < 0.001 else f"{min(p_value, ALPHA - 0.001) if p_value < ALPHA else p_value:.3f}"


def _format_ratio(ratio: MaybeEstimate) -> str:
    if isinstance(ratio, WithheldEstimate):
        return "withheld"
    return f"{format_number(ratio.estimate)} ({format_number(ratio.low)} to {format_number(ratio.high)})"
