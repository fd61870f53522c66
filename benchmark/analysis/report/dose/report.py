"""The parts of a dose's report, as a document asks for them."""

from functools import cached_property
from typing import Any

from ctbench.analysis.dose import DoseResult
from ctbench.analysis.dose.serialization import serialize_dose_result
from ctbench.analysis.report.dose.diagnostics import build_diagnostics_section, collect_warnings
from ctbench.analysis.report.dose.formatting import DoseFormatter
from ctbench.analysis.report.dose.recommendations import build_personalization_section, describe_personalization
from ctbench.analysis.report.dose.response import (
    build_groups_section,
    build_response_section,
    describe_curve,
    describe_slope,
)
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.interface import Report
from ctbench.contracts.errors import format_count
from ctbench.tables.study import PART_COUNT

SECTION_BUILDERS = (
    build_response_section,
    build_groups_section,
    build_personalization_section,
    build_diagnostics_section,
)
FIGURE_CAPTIONS = {
    "effects": "The dose-response curve",
    "groups": "Slopes within the groups",
    "recommendations": "Gains over",
    "methods": "Each method's gain",
    "overlap": "The support of each dose",
    "balance": "How closely each covariate",
}
TABLE_PATHS = {
    "effects": ("dose_response",),
    "dose_response": ("dose_response",),
    "average_slope": ("average_slope",),
    "on_overlap": ("on_overlap", "dose_response"),
    "groups": ("groups",),
    "methods": ("personalising", "methods"),
    "overlap": ("checks", "doses"),
    "balance": ("checks", "balance"),
    "sensitivity": ("checks", "hidden_confounding"),
}


class DoseReport(Report[DoseResult]):
    """The report on the effect of a continuous dose."""

    estimator = "kernel AIPW"
    figure_captions = FIGURE_CAPTIONS
    table_paths = TABLE_PATHS
    recommendation = "a dose"

    @cached_property
    def _dose_formatter(self) -> DoseFormatter:
        return DoseFormatter(self.result)

    @property
    def test_labels(self) -> list[str]:
        return [self.formatter.treatment]

    def describe_tests(self) -> str:
        return f"Effects are average slopes, per unit of {self.formatter.treatment}"

    def summarize(self, adjusted_verdict: str) -> list[str]:
        formatter, study = self._dose_formatter, self.result.study
        introduction = (
            f"This ctbench report treats {formatter.treatment} as a dose in {len(study.y):,} rows of "
            f"{self.result.metadata.table_name}, where {'higher' if study.maximize else 'lower'} "
            f"{formatter.outcome_name} is better. It allows for the other columns that were measured beforehand, "
            "called covariates. A range in brackets is a 95% interval. It holds the truth 19 times in 20, if nothing "
            "unmeasured decided who got which dose."
        )
        finding = " ".join(filter(None, [describe_slope(formatter), adjusted_verdict, describe_curve(formatter)]))
        return [finding, describe_personalization(formatter), introduction]

    def build_sections(self) -> list[ReportSection]:
        return [section for build in SECTION_BUILDERS if (section := build(self._dose_formatter))]

    def collect_warnings(self) -> list[str]:
        return collect_warnings(self._dose_formatter)

    def describe_estimator(self) -> list[str]:
        formatter, result = self.formatter, self.result
        return [
            f"We estimated the average dose-response curve of {formatter.outcome} in {formatter.treatment}, and its "
            f"average derivative at the doses received, in {len(result.study.y):,} rows.",
            f"The estimators were doubly robust, with {PART_COUNT}-fold cross-fitting, adjusted for "
            f"{format_count(len(result.metadata.covariates), 'covariate')}: kernel-weighted augmented inverse "
            "probability weighting (AIPW) for the curve, and an estimated Riesz representer for the derivative.",
            "Outcomes were modelled by a varying-coefficient ridge regression, and the generalised propensity score by "
            "a log-linear model over quantile bins of the dose, each with gradient-boosted trees where those helped.",
            "The estimates assume unconfoundedness and positivity.",
        ]

    def describe_inference(self, units: str, methods: str) -> list[str]:
        return [
            f"The 95% confidence intervals and two-sided p-values are Student's t, from the scores of the {units}.",
            "The simultaneous band and the comparisons between doses use the simulated distribution of the largest "
            "t statistic.",
            f"Doses for each row were chosen by {methods}, and evaluated on held-out folds.",
        ]

    def serialize(self) -> dict[str, Any]:
        return serialize_dose_result(self.result, self.collect_warnings())

    def list_test_entries(self, content: dict[str, Any]) -> list[dict[str, Any]]:
        return [content["average_slope"]]
