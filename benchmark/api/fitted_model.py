"""`FittedModel`: predictions for any number of new rows, in the user's column names and arm labels.

Rows are read and predicted in chunks, while costs and a budget apply to the whole input.
"""

import logging
import pickle
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd

from ctbench.api.batches import predict_batched_intervals
from ctbench.api.recommenders import (
    ArmRecommender,
    DoseRecommender,
    Doses,
    Recommender,
    build_label_array,
    interpolate_curves,
    parse_supported_doses,
)
from ctbench.api.rule_text import format_rule
from ctbench.api.saving import ProbeRows, save_model
from ctbench.contracts import Floats, Intervals, Model, UsageError
from ctbench.contracts.parameters import ParameterValue
from ctbench.registry.plugins import pickle_by_value
from ctbench.tables.dose_support import SupportedDoses
from ctbench.tables.encoding import Encoder
from ctbench.tables.missing_codes import list_missing_codes
from ctbench.tables.new_rows import NewRowParser
from ctbench.tables.options import Costs, NewRowKeywords, expand_keywords
from ctbench.tables.raw_table import RawTable
from ctbench.tables.reading import read_chunks, to_table
from ctbench.tables.schema import TableSchema
from ctbench.tuning.fitting import get_max_rows_per_call, predict_unconstrained

MAX_SPOOL_BYTES = 2**26  # of predicted chunks in memory; beyond that, they go to an unnamed temporary file

logger = logging.getLogger("ctbench")


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A method that was fitted on a user's table. `fit` and `load_model` return one.

    New rows may be a data frame or a file with the covariates in any order, or an array with `columns` in order. They
    are read as the training rows were. A method that takes rows raises `UsageError` if a column is absent, or differs
    from the training column in unit or range. Below, n is the number of rows and k the number of arms.

    After `dose=True`, the arms are the doses of a grid, and the lowest takes the role of the control. After
    `instrument`, effects and recommendations are those of the compliers with a row's covariates.

    Attributes:
        name: The method's spec.
        arms: The k arms in the user's labels, with the control first.
        columns: The names of the covariate columns, in the order that an array of new rows must have.
        encoder: The conversion from covariates to the matrix that the method takes.
        model: The fitted method with its objective: the direction, costs and budget.
        params: The method's parameters after tuning.
        libraries: The versions of the libraries that fitted it.
        probe_rows: Synthetic rows whose predictions are saved, and checked on loading.
        row_hashes: Hashes of training rows, by which `analyze` detects in-sample evaluation.
        schema: The units, labels, missing-value codes and ranges of the training columns.
        dose_support: The doses that the training rows support, or None unless the treatment is a dose.
    """

    name: str
    arms: list[Any]
    columns: list[str]
    encoder: Encoder
    model: Model
    params: dict[str, ParameterValue]
    libraries: dict[str, str]
    probe_rows: ProbeRows | None = None
    row_hashes: list[int] | None = None
    schema: TableSchema = field(default_factory=TableSchema)
    dose_support: SupportedDoses | None = None

    @property
    def method(self) -> Any:
        """The fitted plugin. Its own functions take the matrix that `encode` returns."""
        return self.model.method

    @property
    def rule(self) -> str | None:
        """The policy as readable if-else text, or None unless the method has such a rule, as `policy_tree` does."""
        rule, arms = self.method.decision_rule(), [self.arms[arm] for arm in self.model.arms]
        return None if rule is None else format_rule(rule, arms, self.encoder, self.schema)

    def __repr__(self) -> str:
        summary = f"FittedModel({self.name}, arms={self.arms}, params={self.params})"
        return "\n".join(filter(None, [summary, self.rule]))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by value, since the class of a plugin or an adapter may not be importable."""
        return _unpickle_model, (pickle_by_value(vars(self))[0],)

    @expand_keywords
    def recommend(
        self,
        x: Any,
        *,
        cost: Costs | None = None,
        budget: float | None = None,
        doses: Doses | None = None,
        **keywords: Unpack[NewRowKeywords],
    ) -> Any:
        """Return the best arm for each row, or the best of the doses that similar training rows received.

        Args:
            x: The new rows: a data frame, a file or an array.
            cost: The costs by arm, such as `{"drug": 0.1}`, in the outcome's units. They replace those of the fit.
            budget: The largest share of `x` that may get an arm other than the control. It replaces that of the fit.
            doses: For a model of a dose, the doses to predict at and choose among, in place of `arms`.
            **keywords: How to read `x`.

        Returns:
            An array of n arms in the user's labels, or of n doses.

        Raises:
            UsageError: If `cost`, `budget` or `doses` does not apply to the model, or a dose is not supported.
        """
        recommender = self._build_recommender(cost, budget, doses)
        for batch in self._encode_batches(x, keywords):
            recommender.add_batch(batch)
        return recommender.recommend()

    @expand_keywords
    def predict_outcomes(self, x: Any, *, doses: Doses | None = None, **keywords: Unpack[NewRowKeywords]) -> Floats:
        """Predict the expected potential outcomes, which for a dose are each row's dose-response curve.

        Args:
            x: The new rows: a data frame, a file or an array.
            doses: For a model of a dose, the doses to predict at, in place of `arms`.
            **keywords: How to read `x`.

        Returns:
            The n × k expected outcomes, in the order of `arms` or of `doses`.

        Raises:
            UsageError: If the method predicts no outcomes, or one of `doses` is not supported.
        """
        if doses is None:
            return self._predict_array(x, "outcomes", keywords)
        values = parse_supported_doses(doses, self._get_dose_support())
        return interpolate_curves(self._predict_array(x, "outcomes", keywords), self.arms, values)

    @expand_keywords
    def predict_effects(self, x: Any, **keywords: Unpack[NewRowKeywords]) -> Floats:
        """Predict the conditional average treatment effects (CATE), before costs.

        Args:
            x: The new rows: a data frame, a file or an array.
            **keywords: How to read `x`.

        Returns:
            The n × (k − 1) effects: the expected outcome of each of `arms[1:]` minus that of the control.

        Raises:
            UsageError: If the method predicts no effects.
        """
        return self._predict_array(x, "effects", keywords)

    @expand_keywords
    def predict_policy(self, x: Any, **keywords: Unpack[NewRowKeywords]) -> Floats:
        """Predict the probability with which the policy assigns each arm, under the costs and budget of the fit.

        Args:
            x: The new rows: a data frame, a file or an array.
            **keywords: How to read `x`.

        Returns:
            The n × k probabilities, in the order of `arms`.
        """
        objective, has_effects = self.model.objective, "effects" in self.method.get_prediction_kinds(self.model.goal)
        if self.dose_support or objective.budget < 1 or (objective.costs and has_effects):
            return np.asarray(self.recommend(x, **keywords)[:, None] == build_label_array(self.arms), dtype=float)
        return self._predict_array(x, "policy", keywords)

    @expand_keywords
    def predict_intervals(self, x: Any, **keywords: Unpack[NewRowKeywords]) -> Intervals:
        """Predict 95% confidence or credible intervals for each row's effects, and for their average over `x`.

        Beyond one batch of at most 10,000 rows, the average's interval takes its width from a random sample of that
        size, and its centre from all rows.

        Args:
            x: The new rows: a data frame, a file or an array.
            **keywords: How to read `x`.

        Returns:
            The limits `low` and `high`, each n × (k − 1), and `average_low` and `average_high`, each of length k − 1.

        Raises:
            UsageError: If the method gives no intervals.
        """
        intervals = predict_batched_intervals(self.model, self._encode_batches(x, keywords))
        if intervals is None:
            raise UsageError(f"{self.name} gives no intervals. Use a method that does, such as bart or gp.")
        return intervals

    @expand_keywords
    def predict(
        self,
        x: Any,
        *,
        cost: Costs | None = None,
        budget: float | None = None,
        doses: Doses | None = None,
        **keywords: Unpack[NewRowKeywords],
    ) -> pd.DataFrame:
        """Return the rows with a recommended arm and all that the method predicts, like `ctbench predict`.

        Args:
            x: The new rows: a data frame, a file or an array.
            cost: The costs by arm, such as `{"drug": 0.1}`, in the outcome's units. They replace those of the fit.
            budget: The largest share of `x` that may get an arm other than the control. It replaces that of the fit.
            doses: For a model of a dose, the doses to predict at and choose among, in place of `arms`.
            **keywords: How to read `x`.

        Returns:
            The rows and columns of `x`, then `recommended`, `priority` if there are costs or a budget, and those of
            `outcome_ARM`, `effect_ARM`, `effect_ARM_low`, `effect_ARM_high` and `probability_ARM` that the method
            predicts. For a dose they are `recommended`, `lowest_supported_dose`, `highest_supported_dose` and
            `outcome_DOSE`. An input column with one of these names gets the suffix `_input`.

        Raises:
            UsageError: If `cost`, `budget` or `doses` does not apply to the model, or a dose is not supported.
        """
        frame = pd.concat(self.predict_chunks(x, cost=cost, budget=budget, doses=doses, **keywords), ignore_index=True)
        if not isinstance(x, pd.DataFrame):
            return frame
        return _append_columns(x, frame.iloc[:, x.shape[1] :].set_axis(x.index))

    @expand_keywords
    def predict_chunks(
        self,
        x: Any,
        *,
        cost: Costs | None = None,
        budget: float | None = None,
        doses: Doses | None = None,
        **keywords: Unpack[NewRowKeywords],
    ) -> Iterator[pd.DataFrame]:
        """Yield the table of `predict` in chunks, for input that is too large for memory.

        Args:
            x: The new rows: a data frame, a file or an array.
            cost: The costs by arm, such as `{"drug": 0.1}`, in the outcome's units. They replace those of the fit.
            budget: The largest share of `x` that may get an arm other than the control. It replaces that of the fit.
            doses: For a model of a dose, the doses to predict at and choose among, in place of `arms`.
            **keywords: How to read `x`.

        Yields:
            Data frames of consecutive rows. The first comes only after all rows have been read and validated.

        Raises:
            UsageError: If `cost`, `budget` or `doses` does not apply to the model, or a dose is not supported.
        """
        recommender = self._build_recommender(cost, budget, doses)
        with SpooledTemporaryFile(MAX_SPOOL_BYTES) as spool:
            for cells, batches in self._read_chunks(x, keywords):
                frames = [pd.DataFrame(recommender.add_batch(batch, intervals=True)) for batch in batches]
                pickle.dump((cells.frame.reset_index(drop=True), pd.concat(frames, ignore_index=True)), spool)
            arms = recommender.recommend()
            spool.seek(0)
            while len(arms):
                inputs, predictions = pickle.load(spool)
                predictions.insert(0, "recommended", arms[: len(inputs)])
                arms = arms[len(inputs) :]
                yield _append_columns(inputs, predictions)

    @expand_keywords
    def encode(self, x: Any, **keywords: Unpack[NewRowKeywords]) -> Floats:
        """Convert rows to the numeric matrix that `method` takes.

        Args:
            x: The new rows: a data frame, a file or an array.
            **keywords: How to read `x`.

        Returns:
            The n × d encoded covariates, with indicator columns for categories and missing values imputed.
        """
        return np.concatenate(list(self._encode_batches(x, keywords)))

    def save(self, path: str | Path) -> None:
        """Write the model to a file that `load_model` and `ctbench predict` read.

        Args:
            path: The file to write. A new file is readable only by its owner, since some methods keep training rows.

        Raises:
            UsageError: If the method cannot be pickled, or `path` cannot be written or holds something other than a
                model.
        """
        header = {
            "libraries": self.libraries,
            "method": self.name,
            "params": self.params,
            "arms": [arm if isinstance(arm, bool | int | float | str) else str(arm) for arm in self.arms],
            "columns": self.columns,
            "encoder": asdict(self.encoder),
            "marks": self.row_hashes,
            "habits": asdict(self.schema),
        }
        if self.dose_support:
            header["dose_support"] = asdict(self.dose_support)
        save_model(Path(path), header, self.model, self.encoder, self.probe_rows)

    def _get_dose_support(self) -> SupportedDoses:
        if self.dose_support is None:
            raise UsageError(f"--doses needs a model that was fitted with --dose; this one has the arms {self.arms}.")
        return self.dose_support

    def _build_recommender(self, cost: Costs | None, budget: float | None, doses: Doses | None) -> Recommender:
        if self.dose_support is None and doses is None:
            return ArmRecommender(self.name, self.model, self.arms, cost, budget)
        support = self._get_dose_support()
        if cost is not None or budget is not None:
            raise UsageError("--cost and --budget need discrete arms, and this model was fitted with --dose.")
        return DoseRecommender(self.name, self.model, support, doses)

    def _read_chunks(self, x: Any, keywords: NewRowKeywords) -> Iterator[tuple[RawTable, Iterator[Floats]]]:
        """Yield each chunk of cells, with its encoded rows in batches that the method can take at once."""
        source = x if isinstance(x, str | Path | RawTable) else to_table(x, self.columns)
        missing_codes, extrapolate = list_missing_codes(keywords.get("missing")), keywords.get("extrapolate", False)
        reader = NewRowParser(self.encoder, self.schema, keywords.get("decimal"), missing_codes, extrapolate)
        for cells in read_chunks(source, self.schema.list_required_columns(self.encoder), keywords.get("sheet")):
            yield cells, self._encode_chunk(reader.parse_chunk(cells))
        for warning in reader.check_columns():
            logger.warning("%s", warning)

    def _encode_chunk(self, covariates: pd.DataFrame) -> Iterator[Floats]:
        batch_size = get_max_rows_per_call(self.encoder.width)
        for start in range(0, len(covariates), batch_size):
            yield self.encoder.encode(covariates.iloc[start : start + batch_size])

    def _encode_batches(self, x: Any, keywords: NewRowKeywords) -> Iterator[Floats]:
        return (batch for _, batches in self._read_chunks(x, keywords) for batch in batches)

    def _predict_array(
        self, x: Any, kind: Literal["outcomes", "effects", "policy"], keywords: NewRowKeywords
    ) -> Floats:
        if kind not in self.method.get_prediction_kinds(self.model.goal):
            raise UsageError(f"{self.name} predicts no {kind}. `ctbench show` says what a method predicts.")
        batches = self._encode_batches(x, keywords)
        return np.concatenate([getattr(predict_unconstrained(self.model, batch), kind) for batch in batches])


def _append_columns(inputs: pd.DataFrame, predictions: pd.DataFrame) -> pd.DataFrame:
    """Join the frames side by side. An input column that is named like a prediction gets the suffix `_input`."""
    used_names, new_names = {*inputs.columns, *predictions.columns}, {}
    for name in predictions.columns:
        new_names[name] = name
        while new_names[name] in used_names:
            new_names[name] += "_input"
    return pd.concat([inputs.rename(columns=new_names), predictions], axis=1)


def _unpickle_model(pickled: bytes) -> FittedModel:
    return FittedModel(**pickle.loads(pickled))
