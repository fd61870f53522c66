"""ctbench: which method should choose treatments, and how sure can you be?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ctbench.api.analysis import analyze
    from ctbench.api.analysis_result import Analysis
    from ctbench.api.benchmarking import load, run
    from ctbench.api.fitted_model import FittedModel
    from ctbench.api.models import fit, load_model
    from ctbench.api.results import Results
    from ctbench.contracts import (
        Dataset,
        DoseMethod,
        DoseSample,
        Draw,
        Fit,
        InstrumentMethod,
        InstrumentSample,
        Intervals,
        Limits,
        Method,
        Sample,
        SurvivalMethod,
        SurvivalSample,
        Truth,
        UsageError,
        parameter,
    )
    from ctbench.estimation.cross_fitting import cross_fit
    from ctbench.estimation.sharing import share_between_fits
    from ctbench.estimation.survival_draws import build_survival_draw
    from ctbench.methods.adapters import from_command, from_econml, from_sklearn
    from ctbench.methods.neural.transformer import BiasRemover

__all__ = [
    "Analysis",
    "BiasRemover",
    "Dataset",
    "DoseMethod",
    "DoseSample",
    "Draw",
    "Fit",
    "FittedModel",
    "InstrumentMethod",
    "InstrumentSample",
    "Intervals",
    "Limits",
    "Method",
    "Results",
    "Sample",
    "SurvivalMethod",
    "SurvivalSample",
    "Truth",
    "UsageError",
    "analyze",
    "build_survival_draw",
    "cross_fit",
    "fit",
    "from_command",
    "from_econml",
    "from_sklearn",
    "load",
    "load_model",
    "parameter",
    "run",
    "share_between_fits",
]  # fmt: skip

# The module that defines each export. Those that are not listed come from `contracts`.
LAZY_EXPORT_MODULES = {
    "analyze": "api.analysis",
    "Analysis": "api.analysis_result",
    **dict.fromkeys(("load", "run"), "api.benchmarking"),
    **dict.fromkeys(("fit", "load_model"), "api.models"),
    **dict.fromkeys(("from_command", "from_econml", "from_sklearn"), "methods.adapters"),
    "cross_fit": "estimation.cross_fitting",
    "share_between_fits": "estimation.sharing",
    "build_survival_draw": "estimation.survival_draws",
    "FittedModel": "api.fitted_model",
    "Results": "api.results",
    "BiasRemover": "methods.neural.transformer",
}


def __getattr__(name: str) -> Any:
    """Import an export on first use, so that `--help` and new workers start without numpy."""
    if name not in __all__:
        raise AttributeError(f"module 'ctbench' has no attribute {name!r}")
    return getattr(import_module(f"ctbench.{LAZY_EXPORT_MODULES.get(name, 'contracts')}"), name)


def __dir__() -> list[str]:
    return __all__
