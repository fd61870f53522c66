"""`ctbench check`: the suite that every method and dataset must pass."""

from ctbench.conformance.suite import CheckResult, check_plugin

__all__ = ["CheckResult", "check_plugin"]
