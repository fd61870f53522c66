"""The problem settings: what is predicted in each, and how it is tuned, scored and checked.

The runner, tuner, store and ranking use only this module and `interface`. To add a setting, write a package with a
subclass of `Problem`, and list an instance in `PROBLEMS`. Settings may share a metric or a loss, but a key must mean
the same in all of them. Importing this module must not import SciPy, scikit-learn or torch.
"""

from ctbench.contracts.errors import build_unknown_name_error
from ctbench.problems.discrete_arms import DiscreteArms
from ctbench.problems.dose import ContinuousDose
from ctbench.problems.instrument import Instrument
from ctbench.problems.interface import Problem
from ctbench.problems.survival import CensoredSurvival

PROBLEMS: tuple[Problem, ...] = (DiscreteArms(), CensoredSurvival(), ContinuousDose(), Instrument())
METRICS = {key: metric for problem in PROBLEMS for key, metric in problem.metrics.items()}
LOSSES = {name: loss for problem in PROBLEMS for name, loss in problem.losses.items()}


def find_problem(sample_type: type) -> Problem:
    """Return the setting whose samples have the class `sample_type`, or raise `TypeError` if there is none."""
    problems: dict[type, Problem] = {problem.sample_type: problem for problem in PROBLEMS}
    if problem := next((problems[base] for base in sample_type.__mro__ if base in problems), None):
        return problem
    names = ", ".join(problem.name for problem in PROBLEMS)
    raise TypeError(f"The draw's rows, of type {sample_type.__name__}, fit no problem setting: {names}.")


def check_metric(name: str | None) -> None:
    """Raise `UsageError` unless `name` is None or a key of `METRICS`."""
    if name is not None and name not in METRICS:
        raise build_unknown_name_error("metric", name, METRICS)
