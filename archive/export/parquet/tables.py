"""A run's rows of one table, to and from one Parquet file."""

from collections.abc import Iterator
from typing import IO, Any

import sqlalchemy as sa

from archive.db import core
from archive.db.copy import Row, type_names
from archive.db.database import Connection
from archive.db.run_tables import RUN_TABLES
from archive.db.tables import is_large
from archive.db.tables.dumps import source_files, source_texts
from archive.db.tables.runs import problems, run_identities, runs
from archive.errors import missing_package
from archive.formats.errors import FormatError

try:
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.parquet as pq  # type: ignore[import-untyped]
except ModuleNotFoundError:
    raise missing_package("Parquet", "pyarrow") from None

EXPORTED_TABLES = [runs, run_identities, problems, source_texts, *RUN_TABLES]

_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "text": pa.string(),
    "bytea": pa.binary(),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
# Numbers that creep upwards in the large tables. As differences, `seq` takes 0.01 bytes a row
# instead of 1. Floats stay plain: splitting their bytes saves only 0.15, and not every engine
# reads it.
_RISING = {"seq", "step", "execution_seq", "output_id", "position", "start_ns", "scheduled_ns"}

# Rows wait as Python objects for a batch, and as columns for a row group.
_BATCH_ROWS = 8192
_GROUP_ROWS = 16 * _BATCH_ROWS
_GROUP_BYTES = 8 << 20


def write_table(connection: Connection, table: sa.Table, run_id: int, sink: IO[bytes]) -> int:
    """Streams the run's rows into `sink`, and returns their number."""
    schema = arrow_schema(table)
    rising = [name for name in schema.names if is_large(table) and name in _RISING]
    discrete = [f.name for f in schema if pa.types.is_integer(f.type) or f.type == pa.string()]
    count = 0
    with pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=3,
        use_dictionary=[name for name in discrete if name not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=[field.name for field in schema if field.type != pa.binary()],
    ) as writer:
        group: list[Any] = []
        for batch in _batches(connection, table, run_id, schema):
            count += batch.num_rows
            group.append(batch)
            rows = pa.Table.from_batches(group)
            if rows.num_rows >= _GROUP_ROWS or rows.nbytes >= _GROUP_BYTES:
                writer.write_table(rows)
                group.clear()
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return count


def read_table(table: sa.Table, stream: IO[bytes]) -> Iterator[dict[str, list[Any]]]:
    """Yields batches of columns. A column that an older release did not have is absent."""
    known = arrow_schema(table)
    try:
        file = pq.ParquetFile(stream)
        names = file.schema_arrow.names
        if unknown := set(names) - set(known.names):
            raise FormatError(f"the table {table.name} has no column {min(unknown)}")
        schema = pa.schema([known.field(name) for name in names])
        for index in range(file.num_row_groups):
            group = file.read_row_group(index, use_threads=False).cast(schema)
            for batch in group.to_batches(_BATCH_ROWS):
                yield batch.to_pydict()
    except (pa.ArrowException, ValueError) as error:
        raise FormatError(f"{table.name}.parquet cannot be decoded ({error})") from None


def arrow_schema(table: sa.Table) -> Any:
    """Gives the file's schema. It lacks run_id, which means nothing outside its archive."""
    fields = []
    for name, type_name in type_names(table).items():
        element = _ARROW_TYPES[type_name.removesuffix("[]")]
        arrow_type = pa.list_(element) if type_name.endswith("[]") else element
        fields.append(pa.field(name, arrow_type, nullable=table.columns[name].nullable))
    return pa.schema([field for field in fields if field.name != "run_id"])


def has_rows(connection: Connection, table: sa.Table, run_id: int) -> bool:
    return bool(core.execute(connection, _select_rows(table, run_id).limit(1)).rowcount)


def _select_rows(table: sa.Table, run_id: int) -> sa.Select[Any]:
    """Selects the run's rows, with no columns yet."""
    if table is source_texts:
        used = sa.select(source_files.c.text_digest).where(source_files.c.run_id == run_id)
        return sa.select().select_from(table).where(table.c.text_digest.in_(used))
    return sa.select().select_from(table).where(table.c.run_id == run_id)


def _batches(connection: Connection, table: sa.Table, run_id: int, schema: Any) -> Iterator[Any]:
    types = {name: type_names(table)[name] for name in schema.names}
    # The server measures each row's variable part, which bounds the memory of a batch.
    row_bytes: sa.ColumnElement[int] = sa.cast(0, sa.BigInteger)
    for column in table.columns:
        if isinstance(column.type, sa.ARRAY):
            row_bytes += sa.func.coalesce(sa.func.pg_column_size(column), 0)
        elif isinstance(column.type, sa.Text | sa.LargeBinary):
            row_bytes += sa.func.coalesce(sa.func.octet_length(column), 0)
    select = _select_rows(table, run_id).add_columns(*(table.c[name] for name in types), row_bytes)
    # A large table is read as it lies, in the order of recording, which compresses best.
    query, params = core.compiled(
        select if is_large(table) else select.order_by(*table.primary_key)
    )
    statement = f"COPY ({query}) TO STDOUT (FORMAT BINARY)"
    with connection.cursor() as cursor, cursor.copy(statement, params) as copy:
        copy.set_types([*types.values(), "bigint"])
        rows: list[Row] = []
        size = 0
        for row in copy.rows():
            rows.append(row)
            size += row[-1]
            if len(rows) == _BATCH_ROWS or size >= _GROUP_BYTES:
                yield _as_batch(rows, schema)
                rows, size = [], 0
        if rows:
            yield _as_batch(rows, schema)


def _as_batch(rows: list[Row], schema: Any) -> Any:
    *columns, _row_bytes = zip(*rows, strict=True)
    arrays = [pa.array(each, field.type) for each, field in zip(columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
