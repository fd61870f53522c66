"""The report on a treatment's effect among the compliers with an instrument."""

from typing import Any

from ctbench.analysis.instrument import InstrumentResult
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.instrument import advice, compliers, diagnostics, effects
from ctbench.analysis.report.instrument.formatting import InstrumentFormatter
from ctbench.analysis.report.instrument.serialization import serialize_result
from ctbench.analysis.report.interface import Report
from ctbench.contracts.errors import format_count
from ctbench.tables.study import PART_COUNT

SECTION_BUILDERS = (
    effects.build_effects_section,
    compliers.build_compliers_section,
    effects.build_groups_section,
    advice.build_advice_section,
    diagnostics.build_diagnostics_section,
)
FIGURE_CAPTIONS = {
    "effects": effects.EFFECTS_CAPTION,
    "compliers": compliers.COMPLIERS_CAPTION,
    "groups": effects.GROUPS_CAPTION,
    "fifths": effects.QUINTILES_CAPTION,
    "methods": advice.METHODS_CAPTION,
    "overlap": diagnostics.OVERLAP_CAPTION,
    "balance": diagnostics.BALANCE_CAPTION,
}
TABLE_PATHS = {
    "effects": ("effects",),
    "compliers": ("compliers",),
    "groups": ("groups",),
    "fifths": ("fifths",),
    "methods": ("personalising", "methods"),
    "overlap": ("checks", "instrument"),
    "balance": ("checks", "balance"),
    "monotonicity": ("checks", "negative_first_stages"),
}


class InstrumentReport(Report[InstrumentResult]):
    """The report on an analysis with an instrument."""

    estimator = "AIPW ratio"
    figure_captions = FIGURE_CAPTIONS
    table_paths = TABLE_PATHS
    formatter: InstrumentFormatter

    def __init__(self, result: InstrumentResult) -> None:
        self.result, self.formatter = result, InstrumentFormatter(result)

    @property
    def test_labels(self) -> list[str]:
        return [self.formatter.treated]

    def describe_tests(self) -> str:
        return f"Effects are among compliers, against {self.formatter.control}"

    def summarize(self, adjusted_verdict: str) -> list[str]:
        formatter, study = self.formatter, self.result.study
        finding = " ".join(filter(None, [effects.describe_complier_effect(formatter), adjusted_verdict]))
        introduction = (
            f"This ctbench report measures the effect of {formatter.treatment} in {len(study.y):,} rows of "
            f"{self.result.metadata.table_name}, where {'higher' if study.maximize else 'lower'} "
            f"{formatter.outcome_name} is better. Those who take a treatment often differ from those who do not, so it "
            f"compares the rows with and without {formatter.offer} instead, and calls that the offer. A range in "
            "brackets is a 95% interval. It holds the truth 19 times in 20, if the offer was as good as random among "
            "similar rows, worked only through the treatment, and put nobody off it."
        )
        paragraphs = [finding, effects.describe_offer(formatter), advice.describe_advice(formatter), introduction]
        return list(filter(None, paragraphs))

    def build_sections(self) -> list[ReportSection]:
        return [section for build in SECTION_BUILDERS if (section := build(self.formatter))]

    def collect_warnings(self) -> list[str]:
        return diagnostics.collect_warnings(self.formatter)

    def describe_estimator(self) -> list[str]:
        formatter, study = self.formatter, self.result.study
        modelled = "Uptake was" if study.propensity is not None else "Uptake and the instrument's propensity score were"
        return [
            f"We estimated the local average treatment effect (LATE) of {formatter.treatment} on {formatter.outcome}, "
            f"against {formatter.control}, with {formatter.instrument} as the instrument, in {len(study.y):,} rows.",
            "The estimator was the ratio of the instrument's effects on the outcome and on the treatment, each by "
            f"augmented inverse probability weighting (AIPW) with {PART_COUNT}-fold cross-fitting, adjusted for "
            f"{format_count(len(self.result.metadata.covariates), 'covariate')}.",
            "Outcomes were modelled by kernel ridge regression, with a Gaussian process and gradient-boosted trees "
            "where those improved held-out predictions.",
            f"{modelled} modelled by penalised logistic regression, with boosted trees where those helped.",
            *(["The instrument's propensity score was known."] if study.propensity is not None else []),
            "The estimate assumes that the instrument is unconfounded given the covariates, the exclusion restriction, "
            "monotonicity and positivity.",
        ]

    def describe_inference(self, units: str, methods: str) -> list[str]:
        return [
            f"The 95% confidence set of the LATE inverts the Anderson-Rubin test on the AIPW scores of the {units}, "
            "and is valid with a weak instrument. Other intervals and the two-sided p-values are Student's t.",
            f"Conditional effects among compliers were fitted by {methods}, and evaluated on held-out folds.",
        ]

    def serialize(self) -> dict[str, Any]:
        return serialize_result(self.result, self.collect_warnings())

    def list_test_entries(self, content: dict[str, Any]) -> list[dict[str, Any]]:
        return list(content["effects"][:1])
