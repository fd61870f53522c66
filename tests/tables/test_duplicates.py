"""Duplicated rows are clustered with their originals, and rows that are identical by chance are not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctbench import UsageError
from ctbench.tables.duplicates import find_original_rows
from ctbench.tables.options import TableOptions
from ctbench.tables.preprocessing import prepare_study
from support import make_patient_table


def simulate_discrete_table(n, level_counts, seed=0, risk=0.5, n_arms=2):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({f"x{index}": rng.integers(count, size=n) for index, count in enumerate(level_counts)})
    return table.assign(arm=rng.integers(n_arms, size=n), cd4=rng.random(n) < risk)


def prepare_table(table, **options):
    return prepare_study(table, TableOptions("arm", "cd4", **{"covariates": ["all"]} | options))


def test_duplicates_are_counted_and_stay_in_the_fold_of_their_original():
    distinct_rows = make_patient_table(150).assign(id=range(150))
    study = prepare_table(
        pd.concat([distinct_rows, distinct_rows[:60], distinct_rows[:10]]).sample(frac=1, random_state=0)
    )
    assert "Duplicates: 70 rows of 220" in " ".join(study.notes)
    assert "id" not in study.covariates
    for number in range(1, 5):
        draw = study.build_fold(number)
        outcome_sets = [set(sample.y) for sample in (draw.train, draw.validation, draw.test, draw.later_rows)]
        assert sum(map(len, outcome_sets)) == distinct_rows.cd4.nunique()


def test_duplicates_with_new_identifiers_merge_their_clusters():
    table = pd.concat([make_patient_table(150), make_patient_table(150)[:1]]).assign(
        id=range(151), clinic=np.arange(151) // 10
    )
    clusters = prepare_table(table, cluster="clinic").clusters
    assert (clusters[0], len(set(clusters))) == (clusters[150], 15)


def test_identifier_reveals_duplicates_among_rows_identical_by_chance():
    distinct_rows = simulate_discrete_table(200, [2, 3]).assign(id=range(200))
    assert len(set(prepare_table(pd.concat([distinct_rows, distinct_rows[:50]])).clusters)) == 200


def test_discrete_table_concatenated_twice_forms_clusters_of_two():
    assert set(np.bincount(prepare_table(pd.concat([simulate_discrete_table(300, [2, 5])] * 2)).clusters)) == {2}


@pytest.mark.slow
@settings(max_examples=40, derandomize=True)
@given(
    st.sampled_from([600, 5000]),
    st.lists(st.integers(2, 30), min_size=1, max_size=4),
    st.sampled_from([0.01, 0.5]),
    st.sampled_from([2, 30]),
    st.integers(1, 4),
)
def test_rows_identical_by_chance_are_not_duplicates(n, level_counts, risk, n_arms, repeat_count):
    """Repeated columns are fully dependent, as a school's attributes are, so independence understates the matches."""
    table = simulate_discrete_table(n, level_counts, risk=risk, n_arms=n_arms)
    covariates = [table[name] for name in table.columns[:-2]] * repeat_count
    original_rows = find_original_rows(covariates, table.arm.values, table.cd4.values)
    assert np.mean(original_rows != np.arange(n)) < 0.005


def test_table_with_too_few_distinct_rows_is_rejected():
    with pytest.raises(UsageError, match="only 8 independent groups"):
        prepare_table(pd.concat([make_patient_table()[:8]] * 20))


@pytest.mark.parametrize("seed", range(10))
def test_zero_inflated_outcome_in_one_arm_creates_no_duplicates(seed):
    rng = np.random.default_rng(seed)
    arm, age = rng.integers(2, size=400), rng.integers(20, 80, 400)
    cost = rng.gamma(9, 100, 400) * (rng.random(400) > 0.5 * arm)
    assert (find_original_rows([age], arm, cost) == np.arange(400)).all()
