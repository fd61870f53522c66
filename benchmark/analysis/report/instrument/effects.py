"""The sections "What works", on the effects among all rows, and "For whom", on those within groups."""

from collections.abc import Sequence
from functools import partial

from ctbench.analysis.instrument.groups import GroupEffects
from ctbench.analysis.instrument.scores import ComplierEffect
from ctbench.analysis.report.average_effects import format_p_value
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.instrument.figures import draw_confidence_sets
from ctbench.analysis.report.instrument.formatting import InstrumentFormatter, format_share
from ctbench.analysis.scores import IntervalEstimate, MaybeEstimate, WithheldEstimate
from ctbench.reporting.tables import EMPTY_CELL, Table
from ctbench.tables.groups import MIN_NAMED_ROWS, MIN_NAMED_UNITS, POOLED_GROUP_LABEL

EFFECTS_CAPTION = "The effects, with 95% intervals. The ring is the unadjusted comparison."
GROUPS_CAPTION = "The compliers' effect within the groups, with 95% intervals."
QUINTILES_CAPTION = "The compliers' measured effect, by fifths of predicted benefit."
UNBOUNDED_CAPTION = " Arrows mark an interval that has no end."
UNBOUNDED_NOTE = "“Any value” means that too few compliers are shown there to put limits on their effect."
GROUP_HEADER = ["Group", "Rows", "Effect of the offer", "Compliers", "Their effect"]


def build_effects_section(formatter: InstrumentFormatter) -> ReportSection:
    """Return the section on the three effects of `formatter.result`, and the unadjusted comparison."""
    result, effects = formatter.result, formatter.result.effects
    unadjusted = formatter.format_number(result.unadjusted, effects.offer)
    rows = [
        ["Effect among compliers (LATE)", formatter.format_cell(effects.complier), _format_test(effects.complier)],
        ["Effect of the offer (ITT)", formatter.format_cell(effects.offer), _format_test(effects.offer)],
        ["Compliers (first stage)", format_share(effects.first_stage), _format_test(effects.first_stage)],
        ["Unadjusted, as treated", unadjusted, EMPTY_CELL],
    ]
    note = (
        f"Effects are changes in {formatter.outcome}{', in percentage points' if formatter.is_rate else ''}, and "
        f"{'higher' if result.study.maximize else 'lower'} is better. The local average treatment effect (LATE) is the "
        "intention-to-treat effect (ITT) over the first stage. Its interval is Anderson and Rubin's, which stays valid "
        "with a weak instrument."
    )
    contrast = (
        f"For contrast, the unadjusted row compares those who took {formatter.treated} with those who did not. It "
        "mixes the effect with whatever made them take it, so do not act on it."
    )
    figures = {}
    if isinstance(effects.offer, IntervalEstimate):
        estimates = {
            "among compliers": effects.complier,
            "of the offer": effects.offer,
            "unadjusted": result.unadjusted,
        }
        caption = EFFECTS_CAPTION + UNBOUNDED_CAPTION * _is_unbounded(effects.complier)
        figures[caption] = partial(draw_confidence_sets, estimates, f"change in {formatter.unit}", formatter.scale)
    paragraphs = [describe_complier_effect(formatter), describe_offer(formatter), contrast]
    table = Table("", ["Quantity", "Estimate", "p"], rows, [note], bold_rows=(0,))
    return ReportSection("What works", list(filter(None, paragraphs)), [table], figures)


def describe_complier_effect(formatter: InstrumentFormatter) -> str:
    """Return sentences on the compliers' effect in `formatter.result`, which also say who compliers are."""
    effect, treated = formatter.result.effects.complier, formatter.treated
    definition = f"Compliers are those who take {treated} if they get the offer ({formatter.offer}), and only then."
    if isinstance(effect, WithheldEstimate):
        return f"The effect of {treated} is withheld ({effect.reason}). {definition}"
    if effect.is_bounded:
        finding = _describe_change(effect, formatter)
        return f"Among compliers, {treated} {finding}, against {formatter.control}. {definition}"
    finding = "No value is ruled out."
    if effect.excluded:
        unit = " percentage points" if formatter.is_rate else ""
        finding = (
            f"Only changes in {formatter.outcome} from {formatter.format_excluded_range(effect)}{unit} are ruled out: "
            "it could be anything lower or anything higher."
        )
    return (
        f"The table cannot put limits on the effect of {treated}, because the offer is not shown to change who takes "
        f"it. {finding} {definition}"
    )


def describe_offer(formatter: InstrumentFormatter) -> str:
    """Return sentences on the offer's effects on the uptake and the outcome, or "" if they are withheld."""
    offer, first_stage = formatter.result.effects.offer, formatter.result.effects.first_stage
    if not (isinstance(offer, IntervalEstimate) and isinstance(first_stage, IntervalEstimate)):
        return ""
    return (
        f"The offer changes the share that takes {formatter.treated} by {100 * first_stage.estimate:+z.1f} percentage "
        f"points ({100 * first_stage.low:z.1f} to {100 * first_stage.high:z.1f}). Over all rows, whether they take it "
        f"up or not, the offer {_describe_change(offer, formatter)}."
    )


def build_groups_section(formatter: InstrumentFormatter) -> ReportSection | None:
    """Return the section on the subgroups and quintiles of `formatter.result`, or None if it has neither."""
    result, tables, figures = formatter.result, [], {}
    group_note = "One interval in twenty misses by chance, so read little into a single group among many."
    if any(group.level == POOLED_GROUP_LABEL for group in result.groups):
        group_note += (
            f" Groups of under {MIN_NAMED_ROWS} rows or {MIN_NAMED_UNITS} independent units are pooled as "
            f"{POOLED_GROUP_LABEL}, so that nobody is identified."
        )
    quintile_note = "Rows were ranked by models that had not seen them. If the ranking is good, the best comes first."
    group_labels = [f"{formatter.get_label(group.variable)}: {group.level}" for group in result.groups]
    quintile_labels = [f"{group.level} fifth" for group in result.quintiles]
    for title, groups, labels, note, caption in (
        ("In the groups that you asked about", result.groups, group_labels, group_note, GROUPS_CAPTION),
        ("By predicted benefit", result.quintiles, quintile_labels, quintile_note, QUINTILES_CAPTION),
    ):
        estimates = {label: group.effects.complier for label, group in zip(labels, groups, strict=True)}
        has_unbounded = any(map(_is_unbounded, estimates.values()))
        if groups:
            notes = [note, UNBOUNDED_NOTE] if has_unbounded else [note]
            tables.append(Table(title, GROUP_HEADER, _build_group_rows(labels, groups, formatter), notes))
        if any(isinstance(estimate, ComplierEffect) for estimate in estimates.values()):
            draw = partial(draw_confidence_sets, estimates, f"change in {formatter.unit}", formatter.scale)
            figures[caption + UNBOUNDED_CAPTION * has_unbounded] = draw
    introduction = (
        f"The offer can do more for a group because more of it complies, or because {formatter.treated} does more for "
        f"its compliers. Effects are changes in {formatter.outcome}{', in percentage points' * formatter.is_rate}."
    )
    return ReportSection("For whom", [introduction], tables, figures) if tables else None


def _build_group_rows(
    labels: Sequence[str], groups: Sequence[GroupEffects], formatter: InstrumentFormatter
) -> list[list[str]]:
    return [
        [
            label,
            f"{group.effects.row_count:,}",
            formatter.format_cell(group.effects.offer),
            format_share(group.effects.first_stage),
            formatter.format_cell(group.effects.complier),
        ]
        for label, group in zip(labels, groups, strict=True)
    ]


def _describe_change(effect: IntervalEstimate, formatter: InstrumentFormatter) -> str:
    """Return a predicate such as "raises sales by 2.0 (1.0 to 3.0)"."""
    if effect.low > 0:
        return f"raises {formatter.outcome} by {formatter.format_estimate(effect)}"
    if effect.high < 0:
        size = IntervalEstimate(-effect.estimate, -effect.high, -effect.low)
        return f"lowers {formatter.outcome} by {formatter.format_estimate(size)}"
    return f"is not shown to change {formatter.outcome}: the estimate is {formatter.format_estimate(effect)}"


def _is_unbounded(estimate: MaybeEstimate) -> bool:
    return isinstance(estimate, ComplierEffect) and not estimate.is_bounded


def _format_test(estimate: MaybeEstimate) -> str:
    p_value = estimate.p_value if isinstance(estimate, IntervalEstimate) else None
    return EMPTY_CELL if p_value is None else format_p_value(p_value)
