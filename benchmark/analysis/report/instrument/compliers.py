"""The section "Who the compliers are": the compliance types' shares, and the compliers' covariates."""

from functools import partial

from ctbench.analysis.instrument.compliers import ComplierTrait
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.instrument.figures import draw_complier_traits
from ctbench.analysis.report.instrument.formatting import InstrumentFormatter, format_share
from ctbench.analysis.scores import IntervalEstimate, WithheldEstimate
from ctbench.reporting.tables import Table, format_number, format_percent
from ctbench.tables.dates import format_date

MAX_LISTED_TRAITS, MAX_DRAWN_TRAITS = 30, 12
COMPLIERS_CAPTION = "How the compliers differ from everyone, with 95% intervals."


def build_compliers_section(formatter: InstrumentFormatter) -> ReportSection | None:
    """Return the section on the compliers of `formatter.result`, or None if the first stage is withheld."""
    result, title = formatter.result, "Who the compliers are"
    if isinstance(result.effects.first_stage, WithheldEstimate):
        return None
    estimable = [trait for trait in result.complier_traits if isinstance(trait.compliers, IntervalEstimate)]
    if not result.effects.first_stage.is_significantly_positive:
        return ReportSection(title, ["Withheld, since the offer is not shown to raise uptake."])
    if not estimable:
        return ReportSection(title, [describe_compliance(formatter)])
    ranked = sorted(estimable, key=lambda trait: -abs(trait.standardized_difference))
    rows = [_build_row(trait, formatter) for trait in estimable if trait in ranked[:MAX_LISTED_TRAITS]]
    notes = [
        "Cells hold a mean or a share among the rows with a value. No single row is known to be a complier: their "
        "covariates are estimated from where the offer changes uptake."
    ]
    if len(rows) < len(estimable):
        notes.append(f"These are the {len(rows)} of {len(estimable):,} that differ most. The JSON has them all.")
    drawn = ranked[:MAX_DRAWN_TRAITS]
    figure = partial(draw_complier_traits, [_name_trait(trait, formatter) for trait in drawn], drawn)
    table = Table("", ["Covariate", "Everyone", "Compliers"], rows, notes)
    return ReportSection(title, [describe_compliance(formatter)], [table], {COMPLIERS_CAPTION: figure})


def describe_compliance(formatter: InstrumentFormatter) -> str:
    """Return sentences on the shares of compliers, always-takers and never-takers in `formatter.result`."""
    types, first_stage, treated = formatter.result.compliance, formatter.result.effects.first_stage, formatter.treated
    sentences = [f"{format_share(first_stage)} of the rows take {treated} because of the offer (compliers)."]
    if types.has_always_takers:
        sentences.append(f"{format_share(types.always_takers)} take it even without the offer (always-takers).")
    if types.has_never_takers:
        sentences.append(f"{format_share(types.never_takers)} do not take it even with the offer (never-takers).")
    if not (types.has_always_takers or types.has_never_takers):
        return f"Every row took {treated} exactly if it got the offer, so the compliers are everyone."
    sentences.append("The table says nothing about the effect on those who do not comply.")
    if not types.has_always_takers:
        sentences.append(
            f"Non-compliance is one-sided: nobody took {treated} without the offer. So every treated row is a "
            "complier, and if all rows had the same chance of the offer, this is also the effect on the treated."
        )
    elif not types.has_never_takers:
        sentences.append(f"Non-compliance is one-sided: everybody with the offer took {treated}.")
    return " ".join(sentences)


def _name_trait(trait: ComplierTrait, formatter: InstrumentFormatter) -> str:
    name = formatter.get_label(trait.covariate)
    return name if trait.level is None else f"{name}: {trait.level}"


def _build_row(trait: ComplierTrait, formatter: InstrumentFormatter) -> list[str]:
    mean = trait.compliers
    assert isinstance(mean, IntervalEstimate)
    if trait.level is not None:
        return [_name_trait(trait, formatter), format_percent(trait.everyone), format_share(mean)]
    values = (trait.everyone, mean.estimate, mean.low, mean.high)
    if formatter.result.metadata.schema.get_derivation(trait.covariate) == "date":
        everyone, estimate, low, high = (format_date(round(value)) for value in values)
    else:
        everyone, estimate, low, high = (format_number(value, magnitude=trait.standard_deviation) for value in values)
    return [_name_trait(trait, formatter), everyone, f"{estimate} ({low} to {high})"]
