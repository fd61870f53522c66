"""The forest sampler, compared with independent calculations."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import gammaln
from scipy.stats import invgamma, norm

from ctbench.contracts import Sample
from ctbench.methods.forests import Forest, Posterior, Schedule, arm_means
from ctbench.methods.forests.chain import Chain, TrainingData
from ctbench.methods.forests.draws import ForestDraws
from ctbench.methods.forests.kernels import BLOCK_ROWS, UNIT
from ctbench.methods.forests.model import Bins, Link
from ctbench.methods.forests.posterior import CHUNK_ROWS


def build_chain(x, t, y, forests, seed=0):
    """Return a chain with the sparse prior enabled. The rows must be sorted by arm, so that it keeps their order."""
    train = Sample(x, t, y, t.max() + 1)
    data = TrainingData(Bins.from_covariates(x)(x), train.t, train.y, train.n_arms, Link.from_sample(train))
    chain = Chain(data, forests, np.random.default_rng(seed))
    chain.run_burn_in(0)
    return chain


def get_rules(nodes, node=1):
    """Return a tree as (column, cut, left, right), with () for a leaf."""
    if nodes["is_leaf"][node]:
        return ()
    children = get_rules(nodes, 2 * node), get_rules(nodes, 2 * node + 1)
    return int(nodes["column"][node]), int(nodes["cut"][node]), *children


def enumerate_trees(x, mask, forest, depth=0):
    """Yield each tree on an integer grid: its rules, its prior given its split columns, those columns, its leaves."""
    split_probability = forest.alpha / (1 + depth) ** forest.beta
    yield (), 1 - split_probability, [], [mask]
    for column, values in enumerate(x.T):
        cuts = np.unique(values[mask])[:-1]
        for cut in cuts:
            child_masks = mask & (values <= cut), mask & (values > cut)
            if min(child.sum() for child in child_masks) >= forest.least_rows:
                for left, right in product(*(enumerate_trees(x, child, forest, depth + 1) for child in child_masks)):
                    prior = split_probability / len(cuts) * left[1] * right[1]
                    yield (column, cut, left[0], right[0]), prior, [column, *left[2], *right[2]], left[3] + right[3]


def compute_sparse_prior(columns, column_count):
    """Return the Dirichlet-multinomial probability of a sequence of split `columns`."""
    a, counts = np.sqrt(column_count), np.bincount(columns, minlength=column_count)
    log_terms = gammaln(a / column_count + counts) - gammaln(a / column_count)
    return np.exp(gammaln(a) - gammaln(a + len(columns)) + log_terms.sum())


@pytest.mark.slow
@pytest.mark.parametrize("sparse", [False, True])
def test_sampler_matches_the_enumerated_posterior_over_trees(sparse):
    cells = np.array(list(product(range(4), range(2))))
    x = np.repeat(cells, [2, 1, 2, 2, 1, 2, 2, 1], axis=0).astype(float)
    y = 0.8 * (x[:, 0] > 1) + 0.6 * x[:, 1] + np.random.default_rng(0).normal(size=len(x))
    forest = Forest(1, scale=0.8, alpha=0.8, beta=0.7, least_rows=2, sparse=sparse)
    chain = build_chain(x, np.zeros(len(x), int), y, [forest])

    prior_variance = chain.state.noises["prior_variance"][0] / UNIT**2
    variances = invgamma(1.5, scale=1.5 * prior_variance).ppf((np.arange(200) + 0.5) / 200)
    posterior = {}
    for rules, prior, columns, leaves in enumerate_trees(x, np.ones(len(x), bool), forest):
        membership = np.array(leaves, dtype=float)
        eigenvalues, eigenvectors = np.linalg.eigh(forest.scale**2 * membership.T @ membership)
        rotated_y = eigenvectors.T @ (y - y.mean()) / y.std()
        likelihood = norm.pdf(rotated_y, scale=np.sqrt(eigenvalues + variances[:, None])).prod(axis=1).mean()
        posterior[rules] = prior * likelihood * (compute_sparse_prior(columns, 2) if sparse else 0.5 ** len(columns))

    counts, draw_count, total = Counter(), 15_000, sum(posterior.values())
    for _ in range(draw_count):
        chain.run_sweeps(100)
        counts[get_rules(chain.state.nodes[:, 0])] += 1
    assert len(posterior) > 50
    assert counts.keys() <= posterior.keys()
    total_variation = sum(abs(counts[rules] / draw_count - weight / total) for rules, weight in posterior.items()) / 2
    assert total_variation < 0.035


HALF_NORMAL_MEDIAN = norm.ppf(0.75)
CONCENTRATION = 0.3  # far below the default, so that the prior and the proposal differ much
GEWEKE_X = np.array(list(product(range(2), range(6), range(2))), dtype=float)  # the arm, and two covariates
SHARED_FORESTS = [
    Forest(2, scale=0.4, scale_prior="half-cauchy", alpha=0.7, beta=1.5, least_rows=2, sparse=True, sees_arm=True),
    Forest(2, 1, scale=0.5, scale_prior="half-normal", alpha=0.5, beta=1.0, least_rows=1),
]
SEPARATE_FORESTS = [Forest(2, arm, scale=0.6, alpha=0.6, beta=1.0, least_rows=2, sparse=bool(arm)) for arm in range(2)]


def draw_prior_tree(forest, x, column_probabilities, rng, depth=0):
    """Return a prior draw as each leaf's rows and the split columns. Raise LookupError if a leaf is too small."""
    if len(x) < forest.least_rows:
        raise LookupError
    if depth == 6 or rng.random() > forest.alpha / (1 + depth) ** forest.beta:
        return [x], []
    column = int(np.searchsorted(column_probabilities.cumsum(), rng.random()))
    low, high = x[:, column].min(), x[:, column].max()
    is_left = x[:, column] <= low + int(rng.random() * (high - low))
    left_leaves, left_columns = draw_prior_tree(forest, x[is_left], column_probabilities, rng, depth + 1)
    right_leaves, right_columns = draw_prior_tree(forest, x[~is_left], column_probabilities, rng, depth + 1)
    return left_leaves + right_leaves, [column, *left_columns, *right_columns]


def draw_prior_summary(forest, rng):
    """Return the statistics of `summarize_forest` for a prior draw, by rejection from the unrestricted prior."""
    x = GEWEKE_X[:, [1, 2, 0]] if forest.arm is None else GEWEKE_X[GEWEKE_X[:, 0] == forest.arm][:, 1:]
    while True:
        concentration = CONCENTRATION if forest.sparse else 1e12
        column_probabilities = rng.dirichlet(np.full(x.shape[1], concentration / x.shape[1]))
        try:
            trees = [draw_prior_tree(forest, x, column_probabilities, rng) for _ in range(forest.trees)]
            break
        except LookupError:
            continue
    factors = {"fixed": 1, "half-normal": rng.normal() / HALF_NORMAL_MEDIAN, "half-cauchy": rng.standard_cauchy()}
    scale = abs(forest.scale * factors[forest.scale_prior]) / np.sqrt(forest.trees)
    (leaves, _), splits = trees[0], np.bincount([column for _, columns in trees for column in columns], minlength=3)
    return [len(leaves), len(leaves[0]) / 8, *splits, np.count_nonzero(splits), np.log(scale), scale * rng.normal()]


@cache
def draw_prior_summaries(forest, count):
    rng = np.random.default_rng(2)
    return np.array([draw_prior_summary(forest, rng) for _ in range(count)])


def summarize_forest(state, index):
    """Return statistics of one forest's state.

    They are its first tree's number of leaves, the rows in that tree's leftmost leaf, the splits on each column, the
    number of columns in use, the log leaf scale, and the value of that leftmost leaf.
    """
    forest = state.forests[index]
    nodes, node = state.nodes[:, forest["first_tree"]], 1
    while not nodes["is_leaf"][node]:
        node *= 2
    return [
        state.leaf_counts[forest["first_tree"]],
        nodes["row_count"][node] / 8,
        *state.column_splits[index],
        np.count_nonzero(state.column_splits[index]),
        np.log(forest["leaf_scale"] / UNIT),
        nodes["value"][node] / UNIT,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("forests", "is_probit"),
    [(SHARED_FORESTS, False), (SHARED_FORESTS, True), (SEPARATE_FORESTS, False)],
    ids=["shared", "probit", "separate"],
)
def test_sampler_passes_a_geweke_test(forests, is_probit):
    """Alternating sweeps with newly simulated outcomes must leave the parameters distributed as their prior."""
    rng, t, n, step_count = np.random.default_rng(1), GEWEKE_X[:, 0].astype(int), len(GEWEKE_X), 20_000
    chain = build_chain(GEWEKE_X[:, 1:], t, np.arange(n) % 3 == 0 if is_probit else rng.normal(size=n), forests)
    state, trace = chain.state, []
    state.noises["prior_variance"] = 4 * UNIT**2  # weakly informative data, for fast mixing
    state.forests["concentration"][[forest.sparse for forest in forests]] = CONCENTRATION
    noise_indices = t if len(state.noises) == 2 else 0
    for step in range(step_count):
        fitted = state.target - state.residuals[:n]
        state.residuals[:n] = np.rint(rng.normal(size=n) * np.sqrt(state.noises["variance"][noise_indices]))
        state.target[:] = fitted + state.residuals[:n]
        if is_probit:
            state.signs[:] = np.where(state.probit_offset + state.target / UNIT > 0, 1, -1)
        chain.run_sweeps(6)
        if step % 4 == 0:
            log_variances = np.log(state.noises["variance"] / UNIT**2)
            trace.append([*summarize_forest(state, 0), *summarize_forest(state, 1), *log_variances])

    count = 4000
    variances = np.ones((count, 1)) if is_probit else 12 / rng.chisquare(3, (count, len(state.noises)))
    prior = np.hstack([*(draw_prior_summaries(forest, count) for forest in forests), np.log(variances)])
    for statistic in (np.arctan, lambda values: np.log1p(values**2)):
        batch_means = statistic(np.array(trace)).reshape(25, -1, prior.shape[1]).mean(axis=1)
        expected = statistic(prior)
        standard_errors = np.sqrt(batch_means.var(axis=0, ddof=1) / 25 + expected.var(axis=0) / count + 1e-12)
        z = (batch_means.mean(axis=0) - expected.mean(axis=0)) / standard_errors
        assert np.abs(z).max() < 4, z.round(1)


def test_intercept_forests_give_the_normal_posterior_of_each_arm_mean():
    rng, t = np.random.default_rng(0), np.repeat([0, 1], [3000, 400])
    y = rng.normal(2.0 * t, 1 + 2 * t)
    posterior = Posterior.sample(Sample(t[:, None], t, y, 2), arm_means(2), Schedule(2, 10, 4000, 1), 0)
    draws = posterior.draws(np.zeros((1, 1)))[:, 0]
    for arm in range(2):
        arm_y = y[t == arm]
        assert draws[:, arm].mean() == pytest.approx(arm_y.mean(), abs=0.015)
        assert draws[:, arm].std() == pytest.approx(arm_y.std() / np.sqrt(len(arm_y)), rel=0.05)


def traverse_tree(nodes, bins):
    """Return a tree's value for each row, by following its rules from the root."""
    row_nodes = np.ones(bins.shape[1], int)
    while not nodes["is_leaf"][row_nodes].all():
        is_right = bins[nodes["column"][row_nodes], np.arange(len(row_nodes))] > nodes["cut"][row_nodes]
        row_nodes = np.where(nodes["is_leaf"][row_nodes], row_nodes, 2 * row_nodes + is_right)
    return nodes["value"][row_nodes]


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    arm_sizes=st.lists(st.sampled_from([1, 2, 10, 63, 64, 65, BLOCK_ROWS + 1]), min_size=2, max_size=4),
    beta=st.sampled_from([0.0, 2.0]),
    is_binary=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_residuals_and_encoded_draws_match_tree_traversal_exactly(arm_sizes, beta, is_binary, seed):
    rng, t = np.random.default_rng(seed), np.repeat(np.arange(len(arm_sizes)), arm_sizes)
    x = rng.normal(size=(len(t), 3))
    y = np.sin(3 * x[:, 0]) * x[:, 1] + t + 0.1 * rng.normal(size=len(t))
    forests = [Forest(3, beta=beta, least_rows=1, sees_arm=True, sparse=True, scale_prior="half-cauchy")]
    forests += [Forest(2, arm, beta=beta, covariates=2) for arm in range(len(arm_sizes))]
    chain = build_chain(x, t, y > np.median(y) if is_binary else y, forests, seed)
    chain.run_sweeps(300)

    state, fitted, bins = chain.state, 0, chain.state.bins[:, : len(t)].copy()
    for forest, record, splits, constant in zip(forests, state.forests, *chain.encode_draw(), strict=True):
        expected = sum(traverse_tree(state.nodes[:, record["first_tree"] + tree], bins) for tree in range(forest.trees))
        assert np.array_equal(ForestDraws.from_splits([splits], np.array([constant])).predict(bins)[0], expected)
        fitted += expected if forest.arm is None else expected * (t == forest.arm)
    assert np.array_equal(state.residuals[: len(t)], state.target - fitted)


def test_chunked_summaries_match_those_of_all_draws():
    rng = np.random.default_rng(0)
    x, t = rng.normal(size=(200, 2)), rng.integers(3, size=200)
    train = Sample(x, t, x[:, 0] * t + rng.normal(size=200), 3)
    posterior = Posterior.sample(train, [Forest(10, sees_arm=True), Forest(5, 2)], Schedule(3, 50, 20, 1), 0)
    test_x = rng.normal(size=(CHUNK_ROWS + 70, 2))
    draws = np.concatenate([posterior.draws(chunk) for chunk in np.array_split(test_x, 7)], axis=1)
    effects = draws[:, :, 1:] - draws[:, :, :1]
    assert draws.shape == (20, len(test_x), 3)

    mean, cate_variance, ate_variance = posterior.moments(test_x)
    assert np.allclose(mean, draws.mean(axis=0))
    assert np.allclose(posterior.mean(test_x), mean)
    assert np.allclose(cate_variance, effects.var(axis=0, ddof=1))
    assert np.allclose(ate_variance, effects.mean(axis=1).var(axis=0, ddof=1))
    intervals, options = posterior.intervals(test_x), {"axis": 0, "method": "median_unbiased"}
    assert np.allclose(intervals.low, np.quantile(effects, 0.025, **options))
    assert np.allclose(intervals.average_high, np.quantile(effects.mean(axis=1), 0.975, **options))
