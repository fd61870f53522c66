"""A Markov chain over a sum of forests: its data, its calibrated priors and its initial state."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri

from ctbench.contracts import Floats, Integers, Scaler
from ctbench.estimation.regression import solve_ridge
from ctbench.methods.compilation.jit import Array
from ctbench.methods.forests import kernels
from ctbench.methods.forests.draws import SPLIT, encode_trees
from ctbench.methods.forests.kernels import MAX_DEPTH, NODE_CAPACITY, NOISE_NU, PADDING, ROOT, UNIT, State
from ctbench.methods.forests.model import Forest, Link, encode_arms

SCALE_PRIORS = {"fixed": kernels.FIXED, "half-normal": kernels.HALF_NORMAL, "half-cauchy": kernels.HALF_CAUCHY}
PROBIT_RANGE = 6.0  # latent outcomes from −3 to 3
MIN_NOISE_DEVIATION = 1e-3  # of the estimate σ̂ that calibrates the prior, in standard deviations of the outcome


class TrainingData:
    """The training data that all chains share: sorted by arm and binned, with the arm indicators as the last columns.

    Args:
        bins: The binned covariates (d × n).
        t: The arms (n).
        y: The outcomes (n).
        n_arms: The number of arms.
        link: The link function for `y`.
    """

    def __init__(self, bins: Integers, t: Integers, y: Floats, n_arms: int, link: Link) -> None:
        order = np.argsort(t, kind="stable")
        columns = np.vstack([bins, encode_arms(t, n_arms)])[:, order]
        self.bins = np.ascontiguousarray(np.pad(columns, ((0, 0), (0, PADDING))))
        self.cut_counts = columns.max(axis=1).astype(np.int64)
        self.covariate_count, self.link = len(bins), link
        self.arm_starts = np.searchsorted(t[order], np.arange(n_arms + 1))
        self.target = link.to_target(y[order])
        if link.is_probit:
            self.signs, self.noise_estimate = 2 * y[order].astype(np.int8) - 1, float(UNIT**2)
            self.target_range = PROBIT_RANGE
        else:
            self.signs = np.empty(0, np.int8)
            self.noise_estimate = _estimate_noise_variance(columns[self.cut_counts > 0], self.target)
            self.target_range = max(float(np.ptp(self.target)) / UNIT, 1.0)

    def get_row_range(self, arm: int | None) -> tuple[int, int]:
        """Return the start and stop index of the rows of `arm`, or of all rows if it is None."""
        return (0, self.arm_starts[-1]) if arm is None else (self.arm_starts[arm], self.arm_starts[arm + 1])

    def get_split_columns(self, forest: Forest) -> Integers:
        """Return the indices of the non-constant columns that `forest` may split on."""
        is_allowed = np.zeros(len(self.cut_counts), bool)
        is_allowed[: self.covariate_count][: forest.covariates] = True
        is_allowed[self.covariate_count :] = forest.sees_arm
        return np.flatnonzero(is_allowed & (self.cut_counts > 0))


def _estimate_noise_variance(columns: Integers, target: Integers) -> float:
    """Return σ̂²: the residual variance of a linear regression, or the outcome's variance if there are too few rows."""
    degrees_of_freedom = len(target) - len(columns) - 1
    if degrees_of_freedom <= len(columns):
        return float(UNIT**2)
    x = columns.T.astype(float)
    x = Scaler.standard(x).apply(x)
    residuals = target - x @ solve_ridge(x, target.astype(float), 1e-3)
    return max(float(residuals @ residuals) / degrees_of_freedom, (MIN_NOISE_DEVIATION * UNIT) ** 2)


class Chain:
    """A Markov chain that starts with every tree as a single leaf of value 0.

    Args:
        data: The training data.
        forests: The forests' priors. If no forest covers all arms, each arm has a separate noise variance.
        rng: The chain's random number generator.
    """

    def __init__(self, data: TrainingData, forests: Sequence[Forest], rng: np.random.Generator) -> None:
        self.forests, self.rng = forests, rng
        is_noise_shared = any(forest.arm is None for forest in forests)
        records = _build_forest_records(data, forests, is_noise_shared)
        tree_count = int(records["tree_count"].sum())

        columns = np.zeros((len(forests), len(data.cut_counts)), np.int64)
        labels = np.zeros(records["tree_count"] @ records["padded_rows"], np.uint8)
        for index, (forest, record) in enumerate(zip(forests, records, strict=True)):
            columns[index, : record["column_count"]] = data.get_split_columns(forest)
            forest_labels = labels[record["first_label"] :][: forest.trees * record["padded_rows"]]
            forest_labels.reshape(forest.trees, -1)[:, : record["stop"] - record["start"]] = ROOT
        nodes = np.zeros((NODE_CAPACITY, tree_count), kernels.NODE)
        nodes["is_leaf"][ROOT] = True
        nodes["row_count"][ROOT] = np.repeat(records["stop"] - records["start"], records["tree_count"])

        self.state = State(
            bins=data.bins,
            cut_counts=data.cut_counts,
            signs=data.signs,
            probit_offset=data.link.center,
            target=data.target.copy(),
            residuals=np.pad(data.target, (0, PADDING)),
            forests=records,
            noises=_build_noise_records(data, is_noise_shared),
            columns=columns,
            column_splits=np.zeros_like(columns),
            nodes=nodes,
            leaves=np.full((tree_count, NODE_CAPACITY // 2), ROOT, np.uint8),
            leaf_counts=np.ones(tree_count, np.int64),
            labels=labels,
        )

    def run_sweeps(self, count: int = 1) -> None:
        """Update every tree and every shared parameter `count` times."""
        kernels.run_sweeps(self.state, count, self.rng)

    def run_burn_in(self, sweeps: int) -> None:
        """Run `sweeps` sweeps, and enable the sparse prior after the first quarter of them.

        With the sparse prior from the start, a forest would stay on the first columns that it tried.
        """
        self.run_sweeps(sweeps // 4)
        records = self.state.forests
        is_sparse = np.array([forest.sparse for forest in self.forests])
        records["concentration"][is_sparse] = np.sqrt(records["column_count"][is_sparse])
        self.run_sweeps(sweeps - sweeps // 4)

    def encode_draw(self) -> tuple[list[Array], Integers]:
        """Return the current trees, as each forest's array of `SPLIT` records and each forest's constant."""
        split_counts = self.state.forests["split_count"]
        splits, constants = np.zeros(split_counts.sum(), SPLIT), np.zeros(len(split_counts), np.int32)
        encode_trees(self.state.forests, self.state.nodes, splits, constants)
        return np.split(splits, np.cumsum(split_counts)[:-1]), constants


def _build_forest_records(data: TrainingData, forests: Sequence[Forest], is_noise_shared: bool) -> Array:
    records = np.zeros(len(forests), kernels.FOREST)
    first_tree = first_label = 0
    for record, forest in zip(records, forests, strict=True):
        start, stop = data.get_row_range(forest.arm)
        record["start"], record["stop"] = start, stop
        record["padded_rows"] = math.ceil((stop - start) / PADDING) * PADDING
        record["tree_count"], record["first_tree"], record["first_label"] = forest.trees, first_tree, first_label
        record["noise_index"] = 0 if is_noise_shared or forest.arm is None else forest.arm
        record["column_count"] = len(data.get_split_columns(forest))
        record["min_leaf_rows"] = forest.least_rows
        record["split_odds"] = _compute_split_odds(forest)
        record["scale_prior"] = SCALE_PRIORS[forest.scale_prior]
        record["prior_scale"] = UNIT * (forest.scale or data.target_range / 4) / np.sqrt(forest.trees)
        record["leaf_scale"], record["concentration"] = record["prior_scale"], kernels.UNIFORM_CONCENTRATION
        first_tree += forest.trees
        first_label += forest.trees * record["padded_rows"]
    return records


def _compute_split_odds(forest: Forest) -> Floats:
    """Return, for each depth, the prior probability of a split with two leaves over that of a leaf."""
    split_probabilities = np.append(forest.alpha * (1.0 + np.arange(MAX_DEPTH)) ** -forest.beta, [0, 0])
    parent, child = split_probabilities[:-1], split_probabilities[1:]
    return np.asarray(parent * (1 - child) ** 2 / (1 - parent))


def _build_noise_records(data: TrainingData, is_noise_shared: bool) -> Array:
    """Return the noise variances, with a prior that is calibrated so that P(σ < σ̂) = 0.9."""
    bounds = data.arm_starts[[0, -1]] if is_noise_shared else data.arm_starts
    noises = np.zeros(len(bounds) - 1, kernels.NOISE)
    noises["start"], noises["stop"] = bounds[:-1], bounds[1:]
    noises["variance"] = data.noise_estimate
    noises["prior_variance"] = data.noise_estimate * chdtri(NOISE_NU, 0.9) / NOISE_NU
    return noises
