"""The sections "Methods", a paragraph for a paper, and "Next steps", the commands that fit and apply a model."""

import platform
from functools import cache
from importlib.metadata import version

from ctbench.analysis.invocation import Invocation
from ctbench.analysis.report.formatting import ReportSection
from ctbench.analysis.report.interface import Report
from ctbench.contracts.errors import format_count, format_list

LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "lightgbm")


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of ctbench, Python and the libraries that the estimates depend on."""
    return {"ctbench": version("ctbench"), "Python": platform.python_version()} | {
        name: version(name) for name in LIBRARIES
    }


def build_methods_section(report: Report, invocation: Invocation) -> ReportSection:
    """Return the section with the methods paragraph of `report`, and the command of `invocation`."""
    commands = {"The command was:": invocation.format_analyze_command()}
    return ReportSection("Methods", [describe_methods(report, invocation)], commands=commands)


def describe_methods(report: Report, invocation: Invocation) -> str:
    """Return a paragraph that states the estimand, estimator, seed and versions of `report`."""
    result, study, sentences = report.result, report.result.study, report.describe_estimator()
    if missing_count := int((~study.is_observed).sum()):
        sentences.append(f"{format_count(missing_count, 'missing outcome')} had to be modelled, as missing at random.")
    if dropped_count := int(result.metadata.dropped_counts.sum()):
        sentences.append(f"We left out {format_count(dropped_count, 'row')} with a missing outcome.")
    if study.weights is not None:
        sentences.append("Rows were weighted by their sampling weights.")
    units = "rows" if study.clusters is None else f"{len(set(study.clusters.tolist())):,} clusters"
    sentences += report.describe_inference(units, format_list(list(invocation.methods)))
    if len(invocation.outcomes) > 1:
        sentences.append(
            f"This was one of {len(invocation.outcomes)} outcomes. Adjusted p-values are by Holm's method, over all "
            "outcomes and arms; the confidence intervals are unadjusted."
        )
    software = format_list([f"{name} {number}" for name, number in get_versions().items()])
    return " ".join([*sentences, f"We used {software}, with random seed {invocation.seed}."])


def build_next_steps_section(report: Report, invocation: Invocation, *, with_directories: bool) -> ReportSection | None:
    """Return the commands that fit and apply the best method, or None unless personalizing is shown to help.

    Args:
        report: Holds the result.
        invocation: The options that the commands carry.
        with_directories: Whether files keep their directories. A page that may be forwarded shows none.
    """
    result, method = report.result, report.result.personalization.method
    if result.personalization.verdict != "helps" or method is None:
        return None
    if invocation.options.competing_event:  # `fit` has no such option, and without it would censor those events
        return None
    fit_command, predict_command = invocation.format_model_commands(
        result.metadata, method, with_directories=with_directories
    )
    context = "" if with_directories else ", in the directory of the table"
    context = ", in Python" if invocation.is_python else context
    commands = {
        f"To fit {method} on all rows{context}:": fit_command,
        f"To recommend {report.recommendation} for each row of this table or of a new one:": predict_command,
    }
    return ReportSection("Next steps", [], commands=commands)
