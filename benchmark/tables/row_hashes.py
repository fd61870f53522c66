"""Hashes by which a model recognizes its training rows, so that it is never evaluated on them.

A model file stores these hashes, so the hash of a row must not change between versions.
"""

import numpy as np
import pandas as pd

from ctbench.contracts import Floats

MAX_STORED_HASHES = 256
MIN_DISTINCT_SHARE = 0.95  # with a smaller proportion of distinct rows, new rows often match by chance
MAX_MATCHING_SHARE = 0.2


def hash_training_rows(x: Floats, y: Floats) -> list[int]:
    """Return the hashes that a model stores to recognize its training rows.

    Args:
        x: The encoded covariates. Shape (n, d).
        y: The outcomes. Shape (n,).

    Returns:
        The smallest row hashes (a bottom-k sketch) or, if many rows are identical, a single hash of the whole table.
    """
    hashes = _hash_rows(x, y)
    distinct_hashes = np.unique(hashes)
    if len(distinct_hashes) < MIN_DISTINCT_SHARE * len(hashes):
        return [int(hashes.sum())]
    return list(distinct_hashes[:MAX_STORED_HASHES].tolist())


def has_training_rows(stored_hashes: list[int], x: Floats, y: Floats) -> bool:
    """Return whether more than `MAX_MATCHING_SHARE` of the rows are estimated to be training rows of a model.

    Args:
        stored_hashes: The model's result of `hash_training_rows`.
        x: The encoded covariates. Shape (n, d).
        y: The outcomes. Shape (n,).
    """
    hashes, training_hashes = _hash_rows(x, y), np.array(stored_hashes, np.uint64)
    if len(training_hashes) == 1:
        return bool(hashes.sum() == training_hashes[0])
    comparable_hashes = hashes[hashes <= training_hashes.max()]
    return bool(np.isin(comparable_hashes, training_hashes).sum() > MAX_MATCHING_SHARE * len(comparable_hashes))


def _hash_rows(x: Floats, y: Floats) -> np.typing.NDArray[np.uint64]:
    """Hash each row in single precision, which every file format preserves."""
    with np.errstate(over="ignore"):
        rows = pd.DataFrame(x.astype(np.float32)).assign(y=y.astype(np.float32))
    return np.asarray(pd.util.hash_pandas_object(rows, index=False))
