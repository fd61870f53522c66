"""Random functions that are neither neural networks nor Matérn processes.

Each takes standardised inputs (n × d) and a generator, and returns n values. Only the first `REFERENCE_ROWS` rows and
the generator decide the function, so it is the same whichever rows follow them.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist

from ctbench.contracts import Floats, Scaler

type RandomFunction = Callable[[Floats, np.random.Generator], Floats]

REFERENCE_ROWS = 2000
JITTER_SD = 0.1  # moves thresholds and centres off the data's values, so that rounding errors decide no tie


def evaluate_trees(inputs: Floats, rng: np.random.Generator) -> Floats:
    """Return a sum of 3 to 15 random trees of depth 2 to 4, with normal leaves."""
    total, row_indices = np.zeros(len(inputs)), np.arange(len(inputs))
    for depth in rng.integers(2, 5, size=rng.integers(3, 16)):
        node_count = int(2**depth)  # the root is node 1, and the children of node i are 2 i and 2 i + 1
        columns = rng.integers(inputs.shape[1], size=node_count)
        thresholds = _draw_centers(inputs, node_count, rng)[np.arange(node_count), columns]
        nodes = np.ones(len(inputs), dtype=int)
        for _ in range(depth):
            nodes = 2 * nodes + (inputs[row_indices, columns[nodes]] > thresholds[nodes])
        total += rng.standard_normal(node_count)[nodes - node_count]
    return total


def evaluate_prototypes(inputs: Floats, rng: np.random.Generator) -> Floats:
    """Return the normal value of the nearest of 5 to 30 prototypes: steps whose edges follow no axis."""
    prototype_count = int(rng.integers(5, 31))
    distances = _compute_squared_distances(inputs, prototype_count, rng)
    return np.asarray(rng.standard_normal(prototype_count)[distances.argmin(axis=1)])


def evaluate_periodic(inputs: Floats, rng: np.random.Generator) -> Floats:
    """Return a sum of periodic kernels, exp(−2 sin²(π (u − c) / period)), along 1 to 3 random projections u."""
    total = np.zeros(len(inputs))
    for _ in range(rng.integers(1, 4)):
        projection = standardize(inputs @ rng.standard_normal(inputs.shape[1]))
        phases = np.add.outer(projection / rng.uniform(1.5, 4), rng.random(5))
        total += np.exp(-2 * np.sin(np.pi * phases) ** 2) @ rng.standard_normal(5)
    return total


def evaluate_rational_quadratic(inputs: Floats, rng: np.random.Generator) -> Floats:
    """Return a normal combination of 50 rational quadratic kernels, (1 + r² / (2 α ℓ²))^−α."""
    distances = _compute_squared_distances(inputs, 50, rng)
    alpha, length_scale = rng.uniform(0.3, 2), rng.uniform(0.3, 1)
    return np.asarray((1 + distances / (2 * alpha * length_scale**2)) ** -alpha @ rng.standard_normal(50))


ELEMENTARY_FUNCTIONS = (evaluate_trees, evaluate_prototypes, evaluate_periodic, evaluate_rational_quadratic)


def evaluate_product(inputs: Floats, rng: np.random.Generator) -> Floats:
    """Return the product of two elementary functions, each with a mean between −1 and 1."""
    return np.asarray((_evaluate_components(inputs, 2, rng) + rng.uniform(-1, 1, 2)).prod(axis=1))


def evaluate_composition(inputs: Floats, rng: np.random.Generator) -> Floats:
    """Return a rational quadratic function of the outputs of two or three elementary functions."""
    return evaluate_rational_quadratic(_evaluate_components(inputs, int(rng.integers(2, 4)), rng), rng)


def standardize(values: Floats) -> Floats:
    """Return `values` with mean 0 and standard deviation 1 on the reference rows."""
    return Scaler.standard(values[:REFERENCE_ROWS]).apply(values)


def _evaluate_components(inputs: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return n × `count` standardised values of elementary functions of random kinds."""
    kinds = rng.integers(len(ELEMENTARY_FUNCTIONS), size=count)
    return standardize(np.column_stack([ELEMENTARY_FUNCTIONS[kind](inputs, rng) for kind in kinds]))


def _draw_centers(inputs: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` × d points near random reference rows."""
    return inputs[rng.integers(REFERENCE_ROWS, size=count)] + rng.normal(0, JITTER_SD, (count, inputs.shape[1]))


def _compute_squared_distances(inputs: Floats, center_count: int, rng: np.random.Generator) -> Floats:
    """Return n × `center_count` squared distances to random centres, under random column weights that sum to 1."""
    scales = np.sqrt(rng.dirichlet(np.ones(inputs.shape[1])))
    return np.asarray(cdist(inputs * scales, _draw_centers(inputs, center_count, rng) * scales, "sqeuclidean"))
