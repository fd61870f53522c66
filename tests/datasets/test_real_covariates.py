"""`random_kernels` and `fitted_tables`, and the functions that they use."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from sklearn.tree import DecisionTreeRegressor

from ctbench.datasets import fitted_tables, labelled, random_kernels
from ctbench.datasets.families import regressors
from ctbench.datasets.families.random_functions import REFERENCE_ROWS, standardize
from ctbench.datasets.fitted_tables import REGRESSORS, SOURCES, FittedTables, load_real_sample
from ctbench.datasets.random_kernels import FUNCTIONS, TABLES, RandomKernels


def assert_rows_are_distinct_and_real(draw, table):
    x = np.vstack([draw.train.x, draw.validation.x, draw.test.x])
    distinct_rows = {row.tobytes() for row in x}
    assert len(distinct_rows) == len(x)
    assert distinct_rows <= {row.tobytes() for row in table.x}


def add_rounding_errors(values):
    return values * (1 + 4e-16 * np.random.default_rng(1).standard_normal(values.shape))


@pytest.mark.parametrize(("family", "levels"), [(RandomKernels(), TABLES), (FittedTables(), REGRESSORS)])
def test_default_draws_cross_designs_with_second_factor(family, levels):
    replications = range(1, family.default_draws // len(family.designs) + 1)
    cells = [
        (design, family.select_level(levels, design, number)) for number in replications for design in family.designs
    ]
    assert sorted(cells) == sorted(product(family.designs, levels))
    assert {level for _, level in cells[: len(family.designs)]} == set(levels)


def test_families_share_no_table():
    sources = [table.source for table in TABLES.values()] + [source.covariates.source for source in SOURCES.values()]
    sources += [source.table for source in labelled.SOURCES.values()]
    assert len(set(sources)) == len(sources)


@pytest.mark.parametrize("table", TABLES)
def test_random_kernels_use_each_real_row_once_at_the_largest_default_size(table):
    draw = RandomKernels(table=table, n=random_kernels.N_RANGE[1]).draw(1)
    assert_rows_are_distinct_and_real(draw, TABLES[table])


@pytest.mark.slow
def test_random_kernels_draw_size_noise_and_overlap():
    statistics = []
    for draw in map(RandomKernels().draw, range(1, 31)):
        outcomes, propensity = draw.truth.test, draw.truth.logging_policy[:, 1]
        noise = draw.test.y - outcomes[np.arange(len(outcomes)), draw.test.t]
        statistics.append(
            [len(draw.train) + len(draw.validation), noise.std(), np.diff(outcomes).std(), propensity.std()]
        )
        assert outcomes[:, 0].std() == pytest.approx(1, abs=0.15)
        assert 0.02 <= propensity.min() < propensity.max() <= 0.98
    minimums, maximums = np.min(statistics, axis=0), np.max(statistics, axis=0)
    assert (minimums >= [400, 0.18, 0.26, 0.05]).all()
    assert (maximums <= [3000, 1.6, 1.35, 0.45]).all()
    assert (maximums > 3 * minimums).all()


def test_random_kernels_parameters_override_drawn_values_and_keep_the_functions():
    default = RandomKernels(n=500).draw(2)
    draw = RandomKernels(n=500, noise=0, confounding=2, goal="policy").draw(2)
    assert np.array_equal(draw.truth.test, default.truth.test)
    assert np.array_equal(draw.test.y, draw.truth.test[np.arange(1000), draw.test.t])
    assert logit((draw.truth.logging_policy[:, 1] - 0.02) / 0.96).std() == pytest.approx(2, rel=0.1)
    assert draw.train.goal == "policy"


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_random_function_ignores_later_rows_and_rounding_errors(kind):
    inputs = np.random.default_rng(0).integers(-2, 3, (REFERENCE_ROWS + 200, 3)) / 1.5  # with many ties
    for seed in range(5):
        values = FUNCTIONS[kind](inputs, np.random.default_rng(seed))
        perturbed = FUNCTIONS[kind](add_rounding_errors(inputs[:-100]), np.random.default_rng(seed))
        assert values.std() > 0.01
        assert np.abs(perturbed - values[:-100]).max() < 1e-11


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_random_function_is_nonlinear_and_only_step_functions_have_ties(kind):
    inputs = np.random.default_rng(0).standard_normal((REFERENCE_ROWS, 3))
    surfaces = standardize(np.transpose([FUNCTIONS[kind](inputs, np.random.default_rng(seed)) for seed in range(8)]))
    assert (surfaces - inputs @ np.linalg.lstsq(inputs, surfaces)[0]).var() > 0.4
    is_step_function = max(len(np.unique(values)) for values in surfaces.T) < 0.8 * REFERENCE_ROWS
    assert is_step_function == (kind in ("trees", "prototypes"))


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(20, 300))
def test_tree_fits_as_well_as_scikit_learn(seed, depth, row_count):
    rng = np.random.default_rng(seed)
    bins = rng.integers(regressors.BIN_COUNT, size=(row_count, 3))
    y = rng.integers(-5000, 5000, row_count) / regressors.TARGET_RESOLUTION
    reference = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=regressors.MIN_LEAF_ROWS).fit(bins, y)
    assert np.allclose(regressors.Tree.fit(bins, y, depth, 1.0, rng).predict(bins), reference.predict(bins))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_regressor_learns_a_nonlinear_function_and_ignores_rounding_errors(kind):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1300, 3)).clip(-3, 3)
    expected = 0.6 * x[:, 0] + np.abs(x[:, 1]) - 0.8
    y = expected[:1000] + 0.5 * rng.standard_normal(1000)
    predictions = REGRESSORS[kind](x[:1000], y, x[1000:], np.random.default_rng(1))
    assert np.mean((predictions - expected[1000:]) ** 2) < 0.15  # a linear model's is 0.36

    perturbed = REGRESSORS[kind](
        x[:1000] * (1 + 4e-16), add_rounding_errors(y), x[1000:] * (1 + 4e-16), np.random.default_rng(1)
    )
    assert np.abs(perturbed - predictions).max() < 1e-11


@pytest.mark.slow
@pytest.mark.parametrize("name", SOURCES)
def test_fitted_table_resembles_the_real_table(name):
    draw, real = FittedTables(name, model="splines", n=500, test_rows=4000).draw(1), load_real_sample(name)
    simulated = draw.test
    assert_rows_are_distinct_and_real(draw, SOURCES[name].covariates)
    assert simulated.propensity is None
    assert simulated.maximize == (name not in ("crashes", "churn"))
    assert (simulated.outcome_kind == "binary") == (name in ("crashes", "churn"))
    assert draw.truth.logging_policy.min() >= fitted_tables.MIN_PROBABILITY - 1e-12
    assert simulated.t.mean() == pytest.approx(real.t.mean(), abs=0.035)

    def compute_correlations(x, values):
        return np.corrcoef(x.T, values)[-1, :-1]

    real_x = SOURCES[name].covariates.x
    assert compute_correlations(simulated.x, simulated.t) == pytest.approx(
        compute_correlations(real_x, real.t), abs=0.08
    )
    assert compute_correlations(simulated.x, simulated.y) == pytest.approx(
        compute_correlations(real_x, real.y), abs=0.08
    )
    for arm in (0, 1):
        y, real_y = simulated.y[simulated.t == arm], real.y[real.t == arm]
        assert y.mean() == pytest.approx(real_y.mean(), abs=0.12 * real_y.std())
        assert y.std() == pytest.approx(real_y.std(), rel=0.1)
        noise = y - draw.truth.test[simulated.t == arm, arm]
        assert abs(noise.mean()) < 4 * noise.std() / len(noise) ** 0.5


@pytest.mark.slow
def test_fitted_ground_truth_does_not_depend_on_the_sample_size():
    def index_truth_by_row(row_count):
        draw = FittedTables("wages", model="forest", n=row_count).draw(1)
        return {row.tobytes(): tuple(outcomes) for row, outcomes in zip(draw.test.x, draw.truth.test, strict=True)}

    small, large = index_truth_by_row(50), index_truth_by_row(500)
    common_rows = small.keys() & large.keys()
    assert len(common_rows) > 100
    assert all(small[row] == large[row] for row in common_rows)
