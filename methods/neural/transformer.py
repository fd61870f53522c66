"""Deep-Treat's bias-removing stage as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from ctbench.contracts import Floats, Sample
from ctbench.methods.neural.bias_removal import build_autoencoder
from ctbench.methods.neural.trainer import train_members
from ctbench.methods.preprocessing import fit_covariate_scaler

MAX_ARMS = 100


class BiasRemover(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Maps covariates to a representation from which a logistic regression predicts the arm less well.

    This is the bias-removing auto-encoder of Deep-Treat (Atan, Jordon and van der Schaar 2018, equation 3). A random
    fifth of the rows is held out for early stopping.

    Args:
        lambda1: The weight of bias against information loss, at least 0.
        sizes: The encoder's layer sizes, ending with the representation's. Hidden layers must have even sizes.
        random_state: The seed of the validation split, the initial weights and the order of the rows.

    Attributes:
        scaler_: The covariate scaler.
        network_: The trained auto-encoder.
    """

    def __init__(self, lambda1: float = 1.0, sizes: tuple[int, ...] = (25,), random_state: int = 0) -> None:
        self.lambda1 = lambda1
        self.sizes = sizes
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, *, treatment: ArrayLike | None = None) -> Self:
        """Train the auto-encoder.

        Args:
            X: Covariates (n × d).
            y: Each row's arm (n), with any labels. It is ignored if `treatment` is given.
            treatment: Each row's arm (n), for a pipeline whose `y` is the outcome.

        Returns:
            The fitted transformer.

        Raises:
            ValueError: If there are not 2 to 100 arms, or if `lambda1` or `sizes` is invalid.
        """
        x, labels = validate_data(self, X, y if treatment is None else treatment, dtype=float, ensure_min_samples=2)
        arms, t = np.unique(labels, return_inverse=True)
        if not 2 <= len(arms) <= MAX_ARMS:
            raise ValueError(f"Expected 2 to {MAX_ARMS} arms; found {len(arms)}. Pass the arm, not the outcome.")
        if self.lambda1 < 0:
            raise ValueError(f"lambda1 must be at least 0; found {self.lambda1}.")
        if not self.sizes or min(self.sizes) < 1 or any(size % 2 for size in self.sizes[:-1]):
            raise ValueError(f"sizes must be one or more positive numbers, even except the last; found {self.sizes}.")
        self.scaler_ = fit_covariate_scaler(Sample(x, t, np.zeros(len(t)), len(arms)))
        sample = Sample(self.scaler_.apply(x), t, np.zeros(len(t)), len(arms))
        shuffled_indices = np.random.default_rng(self.random_state).permutation(len(t))
        validation, training = map(sample.take, np.split(shuffled_indices, [len(t) // 5]))
        member = build_autoencoder(training, validation, tuple(self.sizes), self.lambda1, self.random_state)
        (self.network_,) = train_members([member])
        self._n_features_out = self.sizes[-1]
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Encode covariates.

        Args:
            X: Covariates (n × d).

        Returns:
            The representation Φ(X) (n × `sizes[-1]`).
        """
        check_is_fitted(self)
        return self.network_("encoder", self.scaler_.apply(validate_data(self, X, dtype=float, reset=False)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
