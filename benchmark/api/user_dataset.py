"""A user's table as a benchmark dataset, and the checks on a table that precede any fit."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from ctbench.api.overlap import OverlapCheck
from ctbench.api.user_table import UserTable
from ctbench.contracts import Dataset, InstrumentSample, UsageError
from ctbench.registry import Plugin, Spec
from ctbench.registry.sources import Sources
from ctbench.tables.command_lines import format_arguments, format_option_values, get_changed_options
from ctbench.tables.covariates import EXCLUDED
from ctbench.tables.options import AnalyzeKeywords, TableOptions
from ctbench.tables.preprocessing import prepare_study
from ctbench.tables.raw_table import normalize_text
from ctbench.tables.study import RealData, Study, TableWithTruth

MIN_CROSS_VALIDATION_ROWS = 50

logger = logging.getLogger("ctbench")


@dataclass(frozen=True, eq=False)
class UserDataset:
    """A user's table, wrapped so that the runner treats it like any dataset.

    Attributes:
        spec: The dataset spec to run.
        study: The preprocessed table.
        notes: What was read, and any warnings, for the user.
        overlap: The positivity check.
        analyze_command: The command that analyzes the same table, without its directory.
    """

    spec: Spec
    study: Study
    notes: list[str]
    overlap: OverlapCheck
    analyze_command: str

    @classmethod
    def from_table(cls, table: UserTable, seed: int) -> Self:
        """Read and check `table`. `seed` determines its folds."""
        study = prepare_study(table.source, table.options, seed=seed)
        check_cross_validation(study, table.options)
        overlap = OverlapCheck.from_study(study)
        warnings = [f"{overlap.warning} Estimates that rest on this are withheld."] if overlap.warning else []

        file_name = Path(table.source).name if isinstance(table.source, str | Path) else None
        options = get_changed_options(table.options)
        keywords = {"data": file_name or "TABLE", **options}
        sources = Sources()
        sources.add_module(TableWithTruth.__module__)  # which imports the module of `Study`
        plugin = Plugin(
            _build_dataset_name(file_name or "table", options, study),
            partial(_build_dataset_class, study),
            sources.compute_digest(),
            sources.libraries,
            is_built_in=True,
            table_options=format_arguments(keywords),
        )
        notes = [*study.notes, overlap.summary, *warnings, *overlap.instrument_warnings, overlap.assumption]
        keywords = {
            name: value for name, value in keywords.items() if name in {"data", *AnalyzeKeywords.__annotations__}
        }
        if table.options.truth:  # `analyze` has no --truth, and must not adjust for those columns
            keywords["exclude"] = (*table.options.exclude, *table.options.truth)
        return cls(Spec(plugin), study, notes, overlap, f"ctbench analyze {format_arguments(keywords)}")


def log_notes(notes: Iterable[str]) -> None:
    """Log `notes`: as warnings if they report doubtful data or unrequested omissions, and otherwise as information."""
    for note in notes:
        is_requested = re.fullmatch(rf"Left out: (?:[^()]* \({EXCLUDED}\)[,.])+", note)
        is_warning = ("Left out" in note and not is_requested) or "Check that" in note
        logger.log(logging.WARNING if is_warning else logging.INFO, "%s", note)


def check_cross_validation(study: Study, options: TableOptions) -> None:
    """Raise `UsageError` if `study`, read with `options`, has too few rows or clusters to score on held-out folds."""
    if len(study.y) < MIN_CROSS_VALIDATION_ROWS:
        raise UsageError(
            f"The table has {len(study.y)} usable rows; scoring on held-out folds needs {MIN_CROSS_VALIDATION_ROWS}."
        )
    if study.clusters is None:
        return
    train = study.split_training_rows(np.flatnonzero(study.parts == 0))[1]
    if isinstance(train, InstrumentSample) and np.ptp(train.instrument) == 0:
        raise UsageError(
            "The table has too few clusters with each value of the instrument: the first fold would train on a single "
            "value. If the instrument is assigned by cluster, each value needs about 10 clusters."
        )
    if np.ptp(train.t) == 0 and study.dose is not None:
        raise UsageError("The table has too few clusters: the first fold would train on one dose. It needs about 20.")
    if np.ptp(train.t) == 0:
        subject = f"Column {options.cluster!r}" if options.cluster else "The table"
        raise UsageError(
            f"{subject} has too few clusters in each arm: the first fold would train on a single arm. "
            "If arms are assigned by cluster, each arm needs about 10 clusters."
        )


def _build_dataset_name(file_name: str, options: Mapping[str, object], study: Study) -> str:
    """Return a name whose row count and digest distinguish files of the same name without revealing a directory."""
    parameters = [
        f"{option}={'+'.join(format_option_values(option, value)) or 'true'}" for option, value in options.items()
    ]
    return ":".join(
        [normalize_text(file_name), *parameters, f"rows={len(study.y)}", f"digest={study.compute_digest()[:8]}"]
    )


def _build_dataset_class(table_study: Study) -> type[Dataset]:
    base: Any = RealData if table_study.truth is None else TableWithTruth

    class TableDataset(base):  # type: ignore[misc]
        def load_study(self) -> Study:
            return table_study

    return TableDataset
