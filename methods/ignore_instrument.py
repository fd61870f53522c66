"""The baseline that ignores the instrument."""

from dataclasses import dataclass

from ctbench.contracts import InstrumentSample
from ctbench.methods import r_learner


@dataclass
class IgnoreInstrument(r_learner.RLearner):
    """`r_learner` on the treatment that was taken, as if the covariates held every confounder.

    It shows the bias that an instrument removes, and the variance that using one costs. It is never tuned, since the
    tuning losses read the instrument.
    """

    name = "ignore_instrument"
    revision = 1
    sample_type = InstrumentSample
    search_space = {}
    naive = True
