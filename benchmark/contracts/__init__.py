"""The interfaces and data types that methods, datasets and the harness share."""

from ctbench.contracts.dataset import Dataset, Draw, Truth
from ctbench.contracts.errors import UsageError
from ctbench.contracts.method import Fit, Intervals, Limits, Method
from ctbench.contracts.model import Model, Prediction
from ctbench.contracts.objective import Objective
from ctbench.contracts.parameters import parameter
from ctbench.contracts.record import Record, Series, Settings
from ctbench.contracts.sample import Goal, Sample, Scaler
from ctbench.contracts.settings import (
    DoseMethod,
    DoseSample,
    InstrumentMethod,
    InstrumentSample,
    SurvivalMethod,
    SurvivalSample,
)
from ctbench.contracts.types import Booleans, Floats, Integers

__all__ = [
    "Booleans",
    "Dataset",
    "DoseMethod",
    "DoseSample",
    "Draw",
    "Fit",
    "Floats",
    "Goal",
    "InstrumentMethod",
    "InstrumentSample",
    "Integers",
    "Intervals",
    "Limits",
    "Method",
    "Model",
    "Objective",
    "Prediction",
    "Record",
    "Sample",
    "Scaler",
    "Series",
    "Settings",
    "SurvivalMethod",
    "SurvivalSample",
    "Truth",
    "UsageError",
    "parameter",
]  # fmt: skip
