"""Applies pytest's `filterwarnings` to every Python process that a test starts. conftest.py puts it on PYTHONPATH.

PYTHONWARNINGS cannot do this, since it matches only whole module names.
"""

import builtins
import gc
import os
import warnings

gc.set_threshold(100_000)  # the default spends much of an import on searching for cycles

for warning_filter in os.environ.get("TEST_WARNING_FILTERS", "").splitlines():
    action, message, category, module = warning_filter.split(":")
    warnings.filterwarnings(action, message, getattr(builtins, category), module)
