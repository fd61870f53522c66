"""The report on discrete arms, whose outcome may be a censored time."""

from typing import Any

from ctbench.analysis.report.average_effects import build_effects_section, describe_best_arm, describe_effects
from ctbench.analysis.report.baseline import build_baseline_section
from ctbench.analysis.report.diagnostics import build_diagnostics_section
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.heterogeneity import build_heterogeneity_section, describe_rule, summarize_effect_modifiers
from ctbench.analysis.report.interface import Report
from ctbench.analysis.report.policy_evaluation import (
    build_budget_section,
    build_personalization_section,
    build_recommendations_section,
    describe_budget_policy,
    describe_personalization,
)
from ctbench.analysis.report.survival import build_survival_section, describe_risks
from ctbench.analysis.report.two_part import build_two_part_section
from ctbench.analysis.result import AnalysisResult
from ctbench.analysis.serialization import serialize_result
from ctbench.analysis.warning_messages import collect_warnings
from ctbench.contracts.errors import format_count
from ctbench.tables.study import PART_COUNT

SECTION_BUILDERS = (
    build_effects_section,
    build_survival_section,
    build_two_part_section,
    build_personalization_section,
    build_heterogeneity_section,
    build_budget_section,
    build_recommendations_section,
    build_diagnostics_section,
    build_baseline_section,
)
FIGURE_CAPTIONS = {
    "effects": "Effects against",
    "survival": "Adjusted survival",
    "cumulative_incidence": "Adjusted cumulative incidence",
    "predictive_check": "The predictive check",
    "methods": "Each method's gain",
    "groups": "Effects within the groups",
    "fifths": "Measured effects",
    "budget": "The gain from treating",
    "recommendations": "Gains over",
    "overlap": "The chance of an arm",
    "balance": "How unlike the arms",
}
TABLE_PATHS = {
    "effects": ("effects",),
    "means": ("means",),
    "survival": ("survival",),
    "cumulative_incidence": ("cumulative_incidence",),
    "baseline": ("baseline",),
    "two_part_effects": ("two_part", "effects"),
    "two_part_means": ("two_part", "means"),
    "predictive_check": ("two_part", "check", "statistics"),
    "methods": ("personalising", "methods"),
    "fifths": ("fifths",),
    "groups": ("groups",),
    "drivers": ("drivers",),
    "rule": ("rule", "groups"),
    "budget": ("budget", "curve"),
    "recommendations": ("recommendations",),
    "overlap": ("checks", "arms"),
    "balance": ("checks", "balance"),
    "sensitivity": ("checks", "hidden_confounding"),
}
ESTIMAND_NAMES = {
    "ate": "the average treatment effect (ATE)",
    "att": "the average treatment effect on the treated (ATT)",
    "overlap": "the average treatment effect in the overlap population (ATO)",
}


class ArmsReport(Report[AnalysisResult]):
    """The report on the effects of two or more arms."""

    estimator = "AIPW"
    figure_captions = FIGURE_CAPTIONS
    table_paths = TABLE_PATHS

    @property
    def test_labels(self) -> list[str]:
        return self.formatter.arms[1:]

    def describe_tests(self) -> str:
        return f"Effects are against {self.formatter.control}"

    def summarize(self, adjusted_verdict: str) -> list[str]:
        formatter, study, metadata = self.formatter, self.result.study, self.result.metadata
        sentence_groups = [
            [describe_best_arm(formatter), describe_effects(formatter, max_count=1), adjusted_verdict],
            [describe_risks(formatter, max_count=1)],
            [describe_personalization(formatter), summarize_effect_modifiers(formatter), describe_rule(formatter)],
            [describe_budget_policy(formatter)],
        ]
        paragraphs = [" ".join(filter(None, sentences)) for sentences in sentence_groups if any(sentences)]
        direction = f"{'higher' if study.maximize else 'lower'} {formatter.outcome_name}"
        if study.censoring:
            direction = f"a {'longer' if study.maximize else 'shorter'} time without {formatter.event}"
        introduction = (
            f"This ctbench report compares the {len(study.arms)} arms, or options, of {formatter.treatment} in "
            f"{len(study.y):,} rows of {metadata.table_name}, where {direction} is better. It allows for the other "
            "columns that were measured beforehand, called covariates. A range in brackets is a 95% interval. It holds "
            "the truth 19 times in 20, if nothing unmeasured decided who got what."
        )
        return [*paragraphs, introduction]

    def build_sections(self) -> list[ReportSection]:
        return [section for build in SECTION_BUILDERS if (section := build(self.formatter))]

    def collect_warnings(self) -> list[str]:
        return collect_warnings(self.result)

    def describe_estimator(self) -> list[str]:
        formatter, result, study = self.formatter, self.result, self.result.study
        has_known_propensity = study.propensity is not None
        sentences = [
            f"We estimated {ESTIMAND_NAMES[result.estimand]} of {formatter.treatment} on {formatter.outcome}, against "
            f"{formatter.control}, in {len(study.y):,} rows.",
            f"The estimator was augmented inverse probability weighting (AIPW) with {PART_COUNT}-fold cross-fitting, "
            f"adjusted for {format_count(len(result.metadata.covariates), 'covariate')}.",
            "Outcomes were modelled by kernel ridge regression, with a Gaussian process and gradient-boosted trees "
            "where those improved held-out predictions.",
            "Propensity scores were known."
            if has_known_propensity
            else "Propensity scores were estimated by penalised multinomial logistic regression, with boosted trees "
            "where those helped. The estimates assume unconfoundedness and positivity.",
        ]
        if study.censoring:
            sentences.append(
                f"The outcome was the restricted mean survival time (RMST) up to {study.censoring.horizon:g}, through "
                "pseudo-outcomes that assume independent censoring given the arm and the covariates. Curves and risk "
                "differences were AIPW means of such pseudo-outcomes for the cumulative incidence."
            )
        if study.censoring and study.censoring.competing_labels:
            sentences.append(
                "Competing events were not censored: the effects are total effects, and the RMST is the horizon less "
                "the restricted mean time lost to the event."
            )
        return sentences

    def describe_inference(self, units: str, methods: str) -> list[str]:
        return [
            f"The 95% confidence intervals and two-sided p-values are Student's t, from the AIPW scores of the "
            f"{units}.",
            f"Conditional effects were fitted by {methods}, and evaluated on held-out folds.",
        ]

    def serialize(self) -> dict[str, Any]:
        return serialize_result(self.result)

    def list_test_entries(self, content: dict[str, Any]) -> list[dict[str, Any]]:
        return list(content["effects"])
