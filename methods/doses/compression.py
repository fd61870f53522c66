"""Replacing many rows by a few that give the same least-squares fits."""

import numpy as np

from ctbench.contracts import Floats, Integers


def compress_rows(values: Floats, weights: Floats, groups: Integers) -> tuple[Floats, Floats, Integers]:
    """Return at most 2q weighted rows for each group, with the group's total weight, mean and covariance.

    Args:
        values: The rows, n × q. A group with at most 2q rows keeps them.
        weights: Their weights (n).
        groups: Each row's group (n).

    Returns:
        The m new rows (m × q), their weights (m) and their groups (m).
    """
    column_count, parts = values.shape[1], []
    for group in np.unique(groups):
        rows, row_weights = values[groups == group], weights[groups == group]
        if len(rows) > 2 * column_count:
            mean, total_weight = np.average(rows, axis=0, weights=row_weights), row_weights.sum()
            root = np.linalg.qr((rows - mean) * np.sqrt(column_count * row_weights / total_weight)[:, None], mode="r")
            rows = mean + np.vstack([root, -root])
            row_weights = np.full(len(rows), total_weight / len(rows))
        parts.append((rows, row_weights, np.full(len(rows), group)))
    new_values, new_weights, new_groups = map(np.concatenate, zip(*parts, strict=True))
    return new_values, new_weights, new_groups
