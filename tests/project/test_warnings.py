"""A deprecation warning that is attributed to our code is an error, in the tests and in their subprocesses."""

import subprocess
import sys
from pathlib import Path

import forked
import pytest

import ctbench
from support import ROOT, write_numbered_dataset, write_plugin

DEPRECATIONS = [
    "DeprecationWarning('old')",
    "PendingDeprecationWarning('old')",
    "FutureWarning('old')",
    "UserWarning('This function is deprecated.')",  # as torch warns
    "numpy.exceptions.VisibleDeprecationWarning('Deprecated in NumPy 2.')",
    "pandas.errors.Pandas4Warning('old')",
    "pandas.errors.Pandas5Warning('old')",
    "matplotlib.MatplotlibDeprecationWarning('old')",
    "numba.NumbaDeprecationWarning('old')",
    "numba.NumbaPendingDeprecationWarning('old')",
]
# Prints the warnings that were not raised. A module of None is derived from the path, as for numba's warnings.
SCRIPT = f"""\
import warnings
import matplotlib, numba, numpy, pandas

for module in ("ctbench", "ctbench.methods.ridge", "__main__", None):
    for warning in [{", ".join(DEPRECATIONS)}]:
        try:
            location = {{"module": module}} if module else {{}}
            warnings.warn_explicit(warning, None, {str(ROOT / "methods/ridge.py")!r}, 1, **location)
            print(module, repr(warning))
        except Warning:
            pass
with warnings.catch_warnings(record=True):
    warnings.warn_explicit("old", DeprecationWarning, "library.py", 1, module="library")
print("end")
"""


def test_deprecations_are_errors_in_the_test_process(capsys):
    exec(SCRIPT, {})
    assert capsys.readouterr().out == "end\n"


@pytest.mark.slow
def test_deprecations_are_errors_in_subprocesses():
    Path("script.py").write_text(SCRIPT)
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "end\n"
    assert forked.run_python("script.py").stdout == "end\n"


@pytest.mark.slow
def test_deprecation_in_a_worker_fails_the_draw():
    method = write_plugin("caller", "warnings.warn('old', DeprecationWarning, stacklevel=2)", imports="import warnings")
    (record,) = ctbench.run(method, write_numbered_dataset(), draws=1, jobs=1)
    assert "DeprecationWarning: old" in record.error
