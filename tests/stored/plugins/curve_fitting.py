"""The helper module of curves.py."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Domain(NamedTuple):
    low: float
    high: float

    def normalize(self, values):
        return (values - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Curve:
    coefficients: np.ndarray
    offsets: list = field(default_factory=lambda: [0.5])

    def evaluate(self, values):
        return np.polyval(self.coefficients, values) + sum(self.offsets)
