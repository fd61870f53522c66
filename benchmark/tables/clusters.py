"""Clusters of dependent rows: from `--cluster`, from duplicated rows, and from repeated identifiers."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ctbench.contracts import Booleans, Integers, UsageError
from ctbench.contracts.errors import format_count
from ctbench.estimation.balancing import has_within_level_variation
from ctbench.tables.columns import Column
from ctbench.tables.duplicates import find_first_rows
from ctbench.tables.raw_table import has_word, split_words
from ctbench.tables.stored_levels import People

PERSON_WORDS = (
    r"subj(ect)?|patient|pat|participant|person|individual|respondent|user|customer|client|member|student|pupil|"
    r"employee|visitor|account|household|hh|animal"
)
PERSON_NAME = rf"[pu]?id|uuid|mrn|usubjid|({PERSON_WORDS}) ?(id|uuid|key|no|nr|num|number|code)?"
SITE_NAME = r"(site|cent(er|re)|clinic|hospital|store|zip|post(al)? ?code) ?(no|nr|num|number|code)?"
ID_NAME = r"(.* )?(id|uuid)|(site|cent(er|re)|clinic|hospital|store|school|class)id"
GROUP_WORDS = (
    r"(site|cent(er|re)|clinic|hospital|ward|practice|store|shop|branch|school|class|classroom|village|town|city|"
    r"county|district|region|state|market|zip|postcode|psu)(id)?"
)
MIN_CLUSTERS = 10
MAX_CLUSTER_SHARE = 0.25  # the largest proportion of the rows in one inferred cluster


def parse_clusters(column: Column, notes: list[str]) -> Integers:
    """Return each row's cluster in the `--cluster` `column`, shape (n,), and append a summary to `notes`.

    Raises:
        UsageError: If a cell is empty, or there are fewer than `MIN_CLUSTERS` clusters.
    """
    levels = column.parse_categories(missing_keys={""})
    column.reject_cells(levels.codes < 0, "but every row needs a cluster. Give an independent row a unique value.")
    if len(levels.keys) < MIN_CLUSTERS:
        raise UsageError(
            f"{column.table.name}: column {column.name!r} has {len(levels.keys)} clusters; confidence intervals need "
            f"at least {MIN_CLUSTERS}. Use it as a covariate instead of passing it to --cluster."
        )
    notes.append(f"Clusters: {len(levels.keys):,} in {column.name}. Folds and intervals keep each one together.")
    return levels.codes


def cluster_duplicates(
    clusters: Integers | None, original_rows: Integers, table_name: str, notes: list[str]
) -> Integers | None:
    """Return clusters in which every duplicated row is with its original, or `clusters` if no row is a duplicate.

    Args:
        clusters: Each row's cluster, shape (n,), or None for independent rows.
        original_rows: The result of `find_original_rows`. Shape (n,).
        table_name: The table's name in messages.
        notes: The list to which the number of duplicates is appended.

    Raises:
        UsageError: If fewer than `MIN_CLUSTERS` clusters remain.
    """
    rows = np.arange(len(original_rows))
    duplicate_count = int((original_rows != rows).sum())
    if not duplicate_count:
        return clusters
    clusters = _connect_clusters(rows if clusters is None else clusters, original_rows)
    summary = f"{format_count(duplicate_count, 'row')} of {len(rows):,}"
    if clusters.max() + 1 < MIN_CLUSTERS:
        raise UsageError(
            f"{table_name}: with duplicates ({summary}) clustered with their originals, the rows form only "
            f"{clusters.max() + 1} independent groups; confidence intervals need {MIN_CLUSTERS}. Remove the duplicates."
        )
    notes.append(f"Duplicates: {summary}. Folds and intervals keep each with the row that it repeats.")
    return clusters


def merge_clusters(clusters: Integers | None, codes: Integers) -> Integers | None:
    """Return clusters that also keep rows with equal `codes` together.

    Args:
        clusters: Each row's cluster, shape (n,), or None for independent rows.
        codes: Each row's level, shape (n,). A negative code joins no rows.

    Returns:
        Each row's merged cluster, or None if too few clusters would remain or one would be too large.
    """
    rows = np.arange(len(codes))
    clusters = rows if clusters is None else clusters
    merged_clusters = _connect_clusters(clusters, np.where(codes < 0, rows, find_first_rows(codes)))
    sizes, max_size = np.bincount(merged_clusters), max(int(np.bincount(clusters).max()), MAX_CLUSTER_SHARE * len(rows))
    if np.count_nonzero(sizes) < MIN_CLUSTERS or sizes.max() > max_size:
        return None
    return np.asarray(pd.factorize(merged_clusters)[0], dtype=np.int64)


def _connect_clusters(clusters: Integers, linked_rows: Integers) -> Integers:
    """Return the connected components of `clusters`, where row i is linked to row `linked_rows[i]`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    cluster_count = clusters.max() + 1
    graph = coo_array((np.ones(len(clusters)), (clusters, clusters[linked_rows])), shape=(cluster_count, cluster_count))
    return np.asarray(connected_components(graph, directed=False)[1][clusters], dtype=np.int64)


def identify_people(
    columns: Mapping[str, Column], cluster_names: Sequence[str], identifiers: Sequence[str], original_rows: Integers
) -> People:
    """Return the people by the column that identifies them. Failing that, a cluster may be one, unless it is a site.

    Args:
        columns: The table's columns, by name.
        cluster_names: The `--cluster` column, or nothing.
        identifiers: The result of `find_repeated_identifiers`.
        original_rows: The result of `find_original_rows`. Shape (n,).
    """
    if name := next(filter(has_person_name, (*identifiers, *cluster_names)), None):
        codes = columns[name].parse_categories().codes
        return People(np.where(codes < 0, len(codes) + original_rows, codes))
    if cluster_names and not has_group_name(cluster_names[0]):
        return People(original_rows, columns[cluster_names[0]].parse_categories(missing_keys={""}).codes)
    return People(original_rows)


def has_code_name(name: str) -> bool:
    """Return whether a column's `name`, such as "site" or "store_id", identifies its integers as categories."""
    return _matches_name(f"{SITE_NAME}|{ID_NAME}", name)


def has_identifier_name(name: str) -> bool:
    """Return whether a column's `name`, such as "patient" or "store_id", denotes an identifier."""
    return _matches_name(f"{PERSON_NAME}|{ID_NAME}", name)


def has_person_name(name: str) -> bool:
    """Return whether a column's `name`, such as "patient" or "user_id", denotes an identifier of persons."""
    return _matches_name(PERSON_NAME, name)


def has_group_name(name: str) -> bool:
    """Return whether a column's `name`, such as "school" or "clinic_id", denotes groups of several persons."""
    return has_word(name, GROUP_WORDS)


def _matches_name(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, " ".join(split_words(name))) is not None


def find_repeated_identifiers(columns: Iterable[Column], t: Integers, is_original: Booleans) -> list[str]:
    """Return the names of the columns that identify a person with several rows, or a unit that was assigned one arm.

    Args:
        columns: The columns with an identifier's name. Those that identify persons come first in the result.
        t: The arm of each row, or its instrument. Shape (n,).
        is_original: Mask of the rows that are not duplicates.
    """
    names = []
    for column in columns:
        if column.has_fractions or not MIN_CLUSTERS <= column.distinct_count < len(t):
            continue
        codes = column.parse_categories().codes
        is_counted = is_original & (codes >= 0)
        counts = np.bincount(codes[is_counted], minlength=1)
        if np.count_nonzero(counts) < MIN_CLUSTERS or not 1 < counts.max() <= MAX_CLUSTER_SHARE * len(t):
            continue
        if has_person_name(column.name) or not has_within_level_variation(codes[is_counted], t[is_counted]):
            names.append(column.name)
    return sorted(names, key=lambda name: not has_person_name(name))
