"""A trial with latent classes, from the software of augmented outcome-weighted learning."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from ctbench.contracts import Dataset, Draw
from ctbench.datasets.families import parameters
from ctbench.datasets.families.family import MIN_DRAWS_PER_FAMILY, create_generator
from ctbench.datasets.families.population import Population

CLASS_COUNT, INFORMATIVE_COUNT = 10, 10
CENTROID_SD = 5.0
CLASS_OUTCOMES = 1.5 * np.outer(np.resize([1, -1], CLASS_COUNT), [-1, 1])  # classes × arms


@dataclass
class LatentClasses(Dataset):
    """A small randomised trial with ten latent classes, of which treatment helps five and harms five.

    Everything is simulated. Ten covariates are normal around a class's centroid, which is new in each draw, and the
    rest are noise. The propensity score of 0.5 is known, and methods are ranked by regret.

    Source: written from `make_classification` in the authors' R package, DTRlearn. No code or data is copied.

    Limits: the default sample size is ours. Classes are drawn independently, where the source makes them exactly equal
    in size. They hardly overlap, so the task becomes trivial with many rows.
    """

    name = "latent_classes"
    citation = (
        "Liu, Wang, Kosorok, Zhao and Zeng (2018). Augmented outcome-weighted learning for estimating optimal dynamic "
        "treatment regimens. Statistics in Medicine."
    )
    default_draws = MIN_DRAWS_PER_FAMILY

    n: int = parameters.declare_n(200, "the source's example has 100")
    d: int = parameters.declare_d(30, "the first ten are informative", at_least=INFORMATIVE_COUNT)
    test_rows: int = parameters.declare_test_rows(1000)

    def draw(self, number: int) -> Draw:
        rng = create_generator(self.name, number)
        centroids = rng.normal(0, CENTROID_SD, (CLASS_COUNT, INFORMATIVE_COUNT))
        classes = rng.integers(CLASS_COUNT, size=self.n + self.test_rows)
        x = rng.standard_normal((len(classes), self.d))
        x[:, :INFORMATIVE_COUNT] += centroids[classes]

        # The ground truth is conditional on the covariates, so it averages over the posterior of the class.
        log_likelihoods = x[:, :INFORMATIVE_COUNT] @ centroids.T - (centroids**2).sum(axis=1) / 2
        outcomes = softmax(log_likelihoods, axis=1) @ CLASS_OUTCOMES
        errors = CLASS_OUTCOMES[classes] - outcomes + rng.standard_normal((len(x), 1))
        return Population.from_trial(x, outcomes, "policy").draw_with_errors(rng, errors, test_rows=self.test_rows)
