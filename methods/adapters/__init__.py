"""Adapters that turn other libraries' estimators, and scripts in other environments, into methods."""

from ctbench.methods.adapters.commands import from_command
from ctbench.methods.adapters.estimators import from_econml, from_sklearn

__all__ = ["from_command", "from_econml", "from_sklearn"]
