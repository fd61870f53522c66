"""The analysis of a table with an instrument: the effect among compliers, who they are, and whom to offer it to."""

from ctbench.analysis.instrument.result import InstrumentResult, run_instrument_analysis

__all__ = ["DEFAULT_METHODS", "InstrumentResult", "run_instrument_analysis"]

DEFAULT_METHODS = ("complier_learner", "two_stage_least_squares")
