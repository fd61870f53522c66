from itertools import combinations

import numpy as np
import pytest

import ctbench
from ctbench.datasets.labelled import load_labelled_table
from ctbench.datasets.real.packaged import load_r_dataset

# The number of labelled rows, the number of classes, and the fraction of rows in the majority class.
TABLES = {
    "diamonds": (53_940, 5, 0.40),
    "hpc": (4331, 4, 0.51),
    "spam": (4601, 2, 0.61),
    "gss": (58_136, 11, 0.19),
    "tuna": (13_705, 5, 0.44),
    "leaves": (1907, 32, 0.04),
    "cells": (2019, 2, 0.64),
    "chile": (2532, 4, 0.35),
    "beps": (1525, 3, 0.47),
    "olive": (572, 9, 0.36),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLES)
def test_table_matches_reference_values_and_arms_follow_the_logging_policy(name):
    row_count, class_count, majority_fraction = TABLES[name]
    x, labels, _ = load_labelled_table(name)
    assert (len(x), len(np.unique(labels))) == (row_count, class_count)
    assert np.bincount(labels).max() / row_count == pytest.approx(majority_fraction, abs=0.006)

    draw = ctbench.load(f"labelled:design={name}")
    test, outcomes = draw.test, draw.truth.test
    assert len(draw.train) + len(draw.validation) + len(test) == pytest.approx(0.8 * min(row_count, 3000), rel=0.03)
    assert len(np.unique(draw.train.t)) == class_count
    assert np.array_equal(test.y, outcomes.argmax(axis=1) == test.t)
    logging_accuracy = (draw.truth.logging_policy * outcomes).sum(axis=1).mean()
    assert logging_accuracy > 1 / class_count
    assert test.y.mean() == pytest.approx(logging_accuracy, abs=1.5 / np.sqrt(len(test)))


@pytest.mark.parametrize(("name", "column_count"), [("tuna", 5), ("olive", 8), ("cells", 56), ("spam", 6), ("gss", 31)])
def test_identifiers_and_label_leaking_columns_are_dropped(name, column_count):
    """gss has five numeric columns, four missingness indicators, and 9 + 1 + 6 + 6 level indicators."""
    assert load_labelled_table(name)[0].shape[1] == column_count


@pytest.mark.parametrize("number", [1, 2, 3])
def test_households_and_duplicate_rows_stay_in_one_part(number):
    households = load_r_dataset("Ecdat/Tuna")["Tuna.hid"]
    household_sizes = households.value_counts(sort=False).to_numpy()
    assert np.array_equal(load_labelled_table("tuna")[2], households.factorize()[0])
    tuna = ctbench.load("labelled:design=tuna", number)
    for part in (tuna.train, tuna.validation, tuna.test):
        cluster_indices, counts = np.unique(part.clusters, return_counts=True)
        assert np.array_equal(counts, household_sizes[cluster_indices])

    spam = ctbench.load("labelled:design=spam", number)
    distinct_rows = [set(map(tuple, part.x)) for part in (spam.train, spam.validation, spam.test)]
    assert len(distinct_rows[0]) < len(spam.train)
    assert all(first.isdisjoint(second) for first, second in combinations(distinct_rows, 2))


def test_kappa_changes_the_logged_arms_and_not_the_rows():
    uniform, greedy = (ctbench.load(f"labelled:design=olive:kappa={kappa}") for kappa in (0, 4))
    assert np.array_equal(uniform.train.x, greedy.train.x)
    assert np.allclose(uniform.truth.logging_policy, 1 / 9)
    assert greedy.train.y.mean() > 0.8
