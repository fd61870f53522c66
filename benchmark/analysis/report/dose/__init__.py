"""The report on a continuous dose."""

from ctbench.analysis.report.dose.report import DoseReport

__all__ = ["DoseReport"]
