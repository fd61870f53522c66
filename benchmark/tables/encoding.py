"""Encode typed covariates as a matrix of floats, with medians and levels estimated from the training rows only."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ctbench.contracts import Floats, Integers, UsageError
from ctbench.tables.stored_levels import People

MAX_ENCODED_LEVELS = 100
MAX_ENCODED_COLUMNS, MAX_ENCODED_CELLS = 4_000, 100_000_000
MISSING_LEVEL = ""  # the key of the level for missing cells
POOLED_LEVEL = "(other)"  # the key of the level into which small levels are pooled


class EncodedColumn(NamedTuple):
    """The meaning of one column of the encoded matrix.

    Attributes:
        covariate: The covariate that the column encodes.
        level: The level for which the column is an indicator, possibly `MISSING_LEVEL`. None for a numeric column.
    """

    covariate: str
    level: str | None


@dataclass(frozen=True)
class Encoder:
    """Median imputation for numeric covariates, and one-hot encoding for categorical ones.

    The field names are keys in the header of a model file, so they must not change.

    Attributes:
        medians: The training median of each numeric covariate, which replaces its missing values.
        flagged: The numeric covariates that had missing training values. Each gets a missing-value indicator.
        levels: The keys of each categorical covariate's most frequent levels, missing included. Any other level has no
            indicator.
        order: All covariates, in column order.
    """

    medians: Mapping[str, float]
    flagged: tuple[str, ...]
    levels: Mapping[str, list[str]]
    order: tuple[str, ...]

    @classmethod
    def from_covariates(cls, covariates: pd.DataFrame) -> Self:
        """Return the encoder fitted to `covariates`, whose float columns are numeric and whose others hold level keys.

        Raises:
            UsageError: If the encoded matrix would exceed the size limits.
        """
        medians, incomplete_names, levels = {}, [], {}
        for name, values in covariates.items():
            if values.dtype == float:
                numbers = values.to_numpy()
                numbers = numbers[~np.isnan(numbers)]
                medians[name] = float(np.median(numbers)) if len(numbers) else 0.0
                if len(numbers) < len(values):
                    incomplete_names.append(name)
            else:
                counts = {level: count for level, count in values.value_counts().items() if count}
                levels[name] = sorted(sorted(counts, key=lambda level: (-counts[level], level))[:MAX_ENCODED_LEVELS])
        encoder = cls(medians, tuple(incomplete_names), levels, tuple(covariates.columns))
        if encoder.width > MAX_ENCODED_COLUMNS or encoder.width * len(covariates) > MAX_ENCODED_CELLS:
            raise UsageError(
                f"One-hot encoding gives {encoder.width:,} columns of {len(covariates):,} rows; the limits are "
                f"{MAX_ENCODED_COLUMNS:,} columns and {MAX_ENCODED_CELLS:,} cells. Remove covariates with --exclude."
            )
        return encoder

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """Return the encoder whose `fields` a model file stores."""
        return cls(fields["medians"], tuple(fields["flagged"]), fields["levels"], tuple(fields["order"]))

    @property
    def columns(self) -> list[EncodedColumn]:
        """The columns of the encoded matrix. A covariate with two levels has an indicator for the second only."""
        columns = []
        for name in self.order:
            if name in self.medians:
                columns.append(EncodedColumn(name, None))
                if name in self.flagged:
                    columns.append(EncodedColumn(name, MISSING_LEVEL))
            elif len(self.levels[name]) == 2:
                columns.append(EncodedColumn(name, self.levels[name][1]))
            else:
                columns += [EncodedColumn(name, level) for level in self.levels[name]]
        return columns

    @property
    def width(self) -> int:
        """The number of columns of the encoded matrix."""
        return len(self.columns)

    def anonymize_rare_levels(self, covariates: pd.DataFrame, people: People) -> Self:
        """Return the encoder with a placeholder for each level that too few people have for a model file to name it.

        The columns stay as they are, so other levels are encoded as before, and a rare one as an unknown level is.

        Args:
            covariates: The rows to which the encoder was fitted.
            people: The people to whom those rows belong.
        """
        levels = {}
        for name, keys in self.levels.items():
            codes, all_keys = pd.factorize(covariates[name])
            rare_keys = set(all_keys[~people.find_common_levels(codes, len(all_keys))]) - {MISSING_LEVEL, POOLED_LEVEL}
            levels[name] = [f"(rare level {index})" if key in rare_keys else key for index, key in enumerate(keys)]
        return replace(self, levels=levels)

    def encode(self, covariates: pd.DataFrame) -> Floats:
        """Return the typed `covariates` as a matrix of shape (n, `width`)."""
        codes = {name: _index_levels(covariates[name], levels) for name, levels in self.levels.items()}
        x = np.zeros((len(covariates), self.width))
        for index, (name, level) in enumerate(self.columns):
            if level is None:
                numbers = covariates[name].to_numpy(float)
                x[:, index] = np.where(np.isnan(numbers), self.medians[name], numbers)
            elif name in self.medians:
                x[:, index] = covariates[name].isna()
            elif len(self.levels[name]) == 2:  # an unknown level is encoded midway between the two
                x[:, index] = np.where(codes[name] < 0, 0.5, codes[name])
            else:
                x[:, index] = codes[name] == self.levels[name].index(level)
        return x


def _index_levels(values: pd.Series, levels: list[str]) -> Integers:
    """Return each value's index in `levels`, or −1 for an unknown level."""
    codes, keys = pd.factorize(values, use_na_sentinel=False)
    return np.asarray(pd.Index(levels).get_indexer(keys.astype(object))[codes])
