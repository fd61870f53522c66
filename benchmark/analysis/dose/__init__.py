"""The analysis of a continuous dose: its response curve, its average slope, and a recommended dose for each row."""

from ctbench.analysis.dose.result import DEFAULT_METHODS, DoseResult, run_dose_analysis

__all__ = ["DEFAULT_METHODS", "DoseResult", "run_dose_analysis"]
