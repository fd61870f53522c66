"""What the result of an analysis has in every problem setting."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pandas as pd

from ctbench.analysis.scores import MaybeEstimate
from ctbench.registry import Spec
from ctbench.tables.study import Study, TableMetadata


class PersonalizationSummary(Protocol):
    """The conclusion on choosing a treatment for each row."""

    @property
    def method(self) -> str | None:
        """The spec of the method that personalized best, or None if all failed."""

    @property
    def verdict(self) -> str:
        """It is "helps" if held-out rows support the recommendations of `method`."""


@dataclass(frozen=True, eq=False)
class StudyResult[P: PersonalizationSummary = PersonalizationSummary](ABC):
    """The estimates for one outcome.

    Attributes:
        study: The table.
        metadata: The column names, labels and notes of its source table.
        personalization: The held-out gains from choosing an arm, a dose or an offer for each row.
    """

    study: Study
    metadata: TableMetadata
    personalization: P = field(kw_only=True)

    @property
    @abstractmethod
    def tested_effects(self) -> Sequence[MaybeEstimate]:
        """The main effects, whose p-values are adjusted if there are several outcomes."""

    @abstractmethod
    def build_row_frame(self, spec: Spec | None, seed: int) -> pd.DataFrame:
        """Return the scores and held-out predictions of each row of `study`, in its order.

        Args:
            spec: The method that predicts, or None if every method failed.
            seed: Seeds the method.
        """

    def build_user_row_frame(self, spec: Spec | None, seed: int, index: pd.Index | None) -> pd.DataFrame:
        """Return `build_row_frame(spec, seed)` in the order of the user's table, under `index` or its line numbers.

        A row with a frequency weight has the means over its copies.
        """
        frame, row_indices = self.build_row_frame(spec, seed), self.metadata.row_indices
        table_rows, first_copies = np.unique(row_indices, return_index=True)
        means = frame.select_dtypes(float).groupby(row_indices).mean()
        frame = frame.iloc[first_copies].assign(**{name: values.to_numpy() for name, values in means.items()})
        return frame.set_axis(
            pd.Index(self.study.ids[first_copies], name="line") if index is None else index[table_rows]
        )
