"""Read a Parquet file, or a directory of Parquet files as Spark and Arrow write them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from ctbench.contracts import UsageError
from ctbench.tables.raw_table import IN_MEMORY_LIMIT, RawTable, SizeLimit, compute_chunk_size

SUFFIXES = (".parquet", ".pq")
READ_BUFFER_BYTES = 2**16  # for each column; by default Arrow buffers its whole row group
TRANSACTION_LOGS = {
    "Delta Lake": "_delta_log",
    "Apache Hudi": ".hoodie",
    "Apache Iceberg": "metadata/*.metadata.json",
    "Spark Structured Streaming": "_spark_metadata",
}


def read_parquet(path: Path, limit: SizeLimit) -> Iterator[RawTable]:
    """Yield the chunks of the Parquet file or directory at `path`. Hive partitions become columns.

    Raises:
        UsageError: If the data are unreadable, exceed `limit`, or belong to a table with a transaction log.
    """
    try:
        first_row = 1
        for batch in _read_batches(path, limit):
            frame = batch.to_pandas(ignore_metadata=True, types_mapper=_get_nullable_dtype)
            yield RawTable.from_frame(path.name, frame, first_row)
            first_row += len(frame)
    except (pa.ArrowException, OSError) as error:
        problem = "is a directory with files other than Parquet" if path.is_dir() else "cannot be read as Parquet"
        raise UsageError(f"{path.name} {problem}: {error}") from error


def _read_batches(path: Path, limit: SizeLimit) -> Iterator[Any]:
    import pyarrow.dataset

    if path.is_dir():
        _check_no_transaction_log(path)
    dataset = pyarrow.dataset.dataset(path, format="parquet", partitioning="hive" if path.is_dir() else None)
    if not dataset.files:
        raise UsageError(f"{path} is a directory with no Parquet file in it. Pass a file.")
    if len(dataset.files) > 1:  # Arrow takes the schema from the first file only
        schemas = [dataset.schema, *(fragment.physical_schema for fragment in dataset.get_fragments())]
        dataset = pyarrow.dataset.dataset(path, _merge_schemas(schemas), format="parquet", partitioning="hive")
    names = [name for name in dataset.schema.names if not name.startswith("__index_level_")]  # pandas' row numbers
    row_count, chunk_size = dataset.count_rows(), compute_chunk_size(len(names))
    limit.check_shape(path.name, row_count, len(names))
    if limit is IN_MEMORY_LIMIT or row_count <= chunk_size:
        yield dataset.to_table(columns=names)
        return
    options = pyarrow.dataset.ParquetFragmentScanOptions(
        use_buffered_stream=True, buffer_size=READ_BUFFER_BYTES, pre_buffer=False
    )
    for fragment in dataset.get_fragments():
        for row_group in fragment.split_by_row_group():  # one at a time, or Arrow reads ahead without bound
            batches = row_group.to_batches(dataset.schema, names, batch_size=chunk_size, fragment_scan_options=options)
            yield from (batch for batch in batches if len(batch))


def _check_no_transaction_log(directory: Path) -> None:
    """Reject a directory that is, contains or is a partition of a table whose log determines the current files."""
    root = directory.resolve()
    searches = [(name, root.rglob(pattern)) for name, pattern in TRANSACTION_LOGS.items()]
    while "=" in root.name or root.name == "data":  # Iceberg keeps its partitions in data/
        root = root.parent
        searches += [(name, root.glob(pattern)) for name, pattern in TRANSACTION_LOGS.items()]
    for format_name, matches in searches:
        if log := next(matches, None):
            raise UsageError(
                f"{directory} holds files of a table in {format_name} format (found {log}), which can include deleted, "
                "outdated or uncommitted rows. Export the table's current rows to a plain Parquet file, and pass that."
            )


def _merge_schemas(schemas: Iterable[Any]) -> Any:
    """Return the union of the columns, each in a type that holds all its values: text if there is no other."""
    fields: dict[str, Any] = {}
    for field in chain.from_iterable(schemas):
        previous_field = fields.setdefault(field.name, field)
        if previous_field.type != field.type:
            try:
                pair = [pa.schema([previous_field]), pa.schema([field])]
                fields[field.name] = pa.unify_schemas(pair, promote_options="permissive").field(0)
            except pa.ArrowException:
                fields[field.name] = field.with_type(pa.large_string())
    return pa.schema(field.with_nullable(True) for field in fields.values())


def _get_nullable_dtype(arrow_type: Any) -> Any:
    """Keep integers with missing values from becoming floats, which cannot represent a long identifier."""
    return pd.ArrowDtype(arrow_type) if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type) else None
