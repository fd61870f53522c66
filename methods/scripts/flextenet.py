"""CATENets' FlexTENet, in its original JAX form. Continuous covariates and outcomes are standardised for it."""

import os
from typing import Any

import numpy as np

# XLA reads these when it is imported, and ignores OMP_NUM_THREADS.
os.environ.update(JAX_PLATFORMS="cpu", NPROC="1", PJRT_NPROC="1")

import jax.numpy as jnp
from catenets.models.jax import FlexTENet, flextenet


def compute_orthogonality_penalty(shared_weights: Any, private_weights: Any, normalize: bool) -> Any:
    """Return CATENets' penalty, whose own gradient is NaN once weight decay has made the product underflow to 0."""
    product = jnp.dot(jnp.transpose(shared_weights), private_weights)
    is_zero = jnp.linalg.norm(product, "fro") == 0
    return jnp.where(is_zero, 0.0, jnp.linalg.norm(jnp.where(is_zero, 1.0, product), "fro") ** 2)


flextenet._get_cos_reg = compute_orthogonality_penalty


def fit(train: Any, validation: Any, parameters: dict[str, Any], seed: int) -> Any:
    ranges = np.ptp(train.x, axis=0)
    x_center = train.x.mean(axis=0)
    x_scale = np.where(ranges > 0, np.where(np.equal(train.kinds, "binary"), ranges, train.x.std(axis=0)), np.inf)
    is_binary = train.outcome_kind == "binary"
    y_center, y_scale = (0.0, 1.0) if is_binary else (train.y.mean(), train.y.std() or 1.0)
    network = FlexTENet(binary_y=is_binary, seed=seed, **parameters)
    network.fit((train.x - x_center) / x_scale, (train.y - y_center) / y_scale, train.t)

    def predict(x: Any) -> Any:
        _, *outcomes = network.predict((x - x_center) / x_scale, return_po=True)
        return y_center + y_scale * np.hstack(outcomes, dtype=float)

    return predict


def predict_outcomes(model: Any, x: Any) -> Any:
    return model(x)
