"""Handwritten digits as a ten-arm policy problem."""

from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_digits

from ctbench.contracts import Dataset, Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.bandit import simulate_bandit_feedback


@dataclass
class Digits(Dataset):
    """1,797 real 8 × 8 images. The arms are the ten digits, and the outcome is 1 if the logged arm is the label.

    The images and labels are real, from the UCI repository through scikit-learn. The logged arms are simulated.
    """

    name = "digits"
    citation = "Alpaydin and Kaynak (1998). Optical recognition of handwritten digits. UCI Machine Learning Repository."
    default_draws = 30

    kappa: float = parameters.declare_kappa()

    def draw(self, number: int) -> Draw:
        x, labels = load_digits(return_X_y=True)
        return simulate_bandit_feedback(x, labels, np.eye(10)[labels], self.kappa, number)

    def ranked_by(self) -> str:
        return "accuracy"
