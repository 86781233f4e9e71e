"""Bulk writes through binary COPY."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import psycopg
import sqlalchemy as sa
from numpy.typing import NDArray
from psycopg import sql

from archive.db.core import DIALECT
from archive.db.database import Connection
from archive.db.partitions import partition_name
from archive.db.sending import BackgroundWriter
from archive.formats.tfrecord.payloads import Lists, at_every_offset

Row = Sequence[Any]

_SIGNATURE = b"PGCOPY\n\xff\r\n\0" + bytes(8)
_TRAILER = b"\xff\xff"
_WIRE_TYPES = {
    "boolean": "?",
    "smallint": ">i2",
    "integer": ">i4",
    "bigint": ">i8",
    "double precision": ">f8",
}


@cache
def type_names(table: sa.Table) -> dict[str, str]:
    """Gives each column's type as PostgreSQL spells it."""
    return {column.name: column.type.compile(DIALECT).lower() for column in table.columns}


def _names(columns: Iterable[str]) -> sql.Composable:
    return sql.SQL(", ").join(map(sql.Identifier, columns))


def _copy_statement(relation: str, columns: Sequence[str]) -> sql.Composed:
    return sql.SQL("COPY {} ({}) FROM STDIN (FORMAT BINARY)").format(
        sql.Identifier(relation), _names(columns)
    )


def copy_rows(
    connection: Connection, table: sa.Table, rows: Iterable[Row], columns: Sequence[str] = ()
) -> None:
    """Appends rows that have a value for each of `columns`, by default for all the table's."""
    if isinstance(rows, Sequence) and not rows:
        return
    with open_row_copy(connection, table, columns) as copy:
        for row in rows:
            copy.write_row(row)


@contextmanager
def open_row_copy(
    connection: Connection, table: sa.Table, columns: Sequence[str] = ()
) -> Iterator[psycopg.Copy]:
    """Opens a COPY for `write_row`. The connection can do nothing else until it is closed."""
    types = type_names(table)
    columns = columns or list(types)
    with connection.cursor() as cursor, cursor.copy(_copy_statement(table.name, columns)) as copy:
        copy.set_types([types[name] for name in columns])
        yield copy


def unnest(
    table: sa.Table, columns: Sequence[str], rows: Sequence[Row]
) -> tuple[sql.Composed, list[list[Any]]]:
    """Builds a FROM item `given` of the rows, and its parameters. No column may be an array."""
    types = type_names(table)
    arrays = sql.SQL(", ").join(sql.SQL(f"%b::{types[name]}[]") for name in columns)
    values = [list(column) for column in zip(*rows, strict=True)] or [[] for _ in columns]
    return sql.SQL("unnest({}) AS given ({})").format(arrays, _names(columns)), values


def insert_new(
    connection: Connection, table: sa.Table, rows: Sequence[Row], columns: Sequence[str] = ()
) -> None:
    """Inserts the rows whose keys the table lacks. No column may be an array."""
    if not rows:
        return
    columns = columns or list(type_names(table))
    source, values = unnest(table, columns, rows)
    statement = sql.SQL("INSERT INTO {} ({}) SELECT * FROM {} ON CONFLICT DO NOTHING")
    connection.execute(
        statement.format(sql.Identifier(table.name), _names(columns), source), values
    )


def stored_ids(
    connection: Connection, table: sa.Table, run_id: int, ids: Iterable[int]
) -> set[int]:
    """Those of the ids that the run has in the table's second column."""
    query = sql.SQL("SELECT DISTINCT {id} FROM {} WHERE run_id = %s AND {id} = ANY(%b::bigint[])")
    named = query.format(sql.Identifier(table.name), id=sql.Identifier(table.columns.keys()[1]))
    return {found for (found,) in connection.execute(named, [run_id, list(ids)], prepare=False)}


def update_rows(
    connection: Connection,
    table: sa.Table,
    run_id: int,
    keys: Sequence[str],
    columns: Sequence[str],
    rows: Sequence[Row],
) -> None:
    """Sets `columns` in the run's rows. Each given row holds its keys, then the new values."""
    if not rows:
        return
    source, values = unnest(table, [*keys, *columns], rows)

    def of(relation: str, names: Sequence[str]) -> sql.Composable:
        return sql.SQL(", ").join(sql.Identifier(relation, name) for name in names)

    statement = sql.SQL(
        "UPDATE {table} AS stored SET ({columns}) = ROW({new}) FROM {source}"
        " WHERE stored.run_id = %s AND ({stored_keys}) = ({given_keys})"
        " AND ({old}) IS DISTINCT FROM ({new})"
    ).format(
        table=sql.Identifier(table.name),
        columns=_names(columns),
        source=source,
        stored_keys=of("stored", keys),
        given_keys=of("given", keys),
        old=of("stored", columns),
        new=of("given", columns),
    )
    connection.execute(statement, [*values, run_id])


class ColumnCopy:
    """An open COPY that takes whole NumPy columns, with no Python object for each row."""

    def __init__(self, copy: psycopg.Copy, types: Mapping[str, str]) -> None:
        self._copy = copy
        self._types = types

    def write(self, count: int, values: Mapping[str, NDArray[Any] | int | None]) -> None:
        """Sends `count` rows. A column that is absent or None is NULL in all of them.

        An integer array column is given as a matrix and a bytea column as a `V` array, so that
        all the rows have one layout.
        """
        if not count:
            return
        fields: list[tuple[Any, Any]] = [(">i2", len(self._types))]
        for name, type_name in self._types.items():
            value = values.get(name)
            if value is None:
                fields.append((">i4", -1))
                continue
            if type_name.endswith("[]"):
                value = _encode_arrays(np.asarray(value), type_name.removesuffix("[]"))
            wire = np.dtype(_WIRE_TYPES.get(type_name) or np.asarray(value).dtype)
            fields += [(">i4", wire.itemsize), (wire, value)]
        self._copy.write(_pack(count, fields).view(np.uint8).data)

    def write_uneven(
        self,
        count: int,
        values: Mapping[str, NDArray[Any] | int | Lists],
        is_null: Mapping[str, NDArray[np.bool_]],
    ) -> None:
        """As `write`, for rows that differ in their NULLs and in the lengths of their arrays.

        Every column is given. `is_null` has a mask for those of the numbers that may be NULL.
        """
        wires = {
            name: np.dtype(_WIRE_TYPES[type_name.removesuffix("[]")])
            for name, type_name in self._types.items()
        }
        sizes: dict[str, Any] = {}
        for name, wire in wires.items():
            if isinstance(lists := values[name], Lists):
                sizes[name] = np.where(lists.lengths, 20 + lists.lengths * (4 + wire.itemsize), 12)
            else:
                sizes[name] = wire.itemsize * ~is_null[name] if name in is_null else wire.itemsize
        row_sizes = sum(sizes.values(), np.full(count, 2 + 4 * len(wires)))
        rows = np.empty(row_sizes.sum(), np.uint8)
        at = row_sizes.cumsum() - row_sizes
        at_every_offset(rows, ">i2")[at] = len(wires)
        at += 2
        integers = at_every_offset(rows, ">i4")
        for name, wire in wires.items():
            value, numbers = values[name], at_every_offset(rows, wire.str)
            integers[at] = (
                np.where(is_null[name], -1, sizes[name]) if name in is_null else sizes[name]
            )
            at += 4
            if isinstance(value, Lists):
                is_filled = value.lengths > 0
                oid = psycopg.postgres.types[self._types[name].removesuffix("[]")].oid
                integers[at], integers[at + 4], integers[at + 8] = is_filled, 0, oid
                filled, lengths = at[is_filled], value.lengths[is_filled]
                integers[filled + 12], integers[filled + 16] = lengths, 1
                elements = Lists.ranges(filled + 20, lengths, 4 + wire.itemsize).values
                integers[elements], numbers[elements + 4] = wire.itemsize, value.values
            elif name in is_null:
                numbers[at[~is_null[name]]] = np.asarray(value)[~is_null[name]]
            else:
                numbers[at] = value
            at += sizes[name]
        self._copy.write(rows.data)


def like_rows(*traits: NDArray[Any]) -> list[NDArray[np.int64]]:
    """Groups the indexes of the rows, in order, so that each group agrees in every trait.

    One `ColumnCopy.write` takes rows that have their NULLs in the same places, and arrays as long.
    """
    columns = np.array(traits)
    order = np.lexsort(columns[::-1])
    ordered = columns[:, order]
    return np.split(order, np.flatnonzero((ordered[:, 1:] != ordered[:, :-1]).any(axis=0)) + 1)


def _pack(count: int, fields: Sequence[tuple[Any, Any]]) -> NDArray[np.void]:
    """Lays the fields, each a wire type with a column or a constant, side by side."""
    layout = np.dtype([("", wire) for wire, _ in fields])
    constants = tuple(
        np.zeros((), wire) if isinstance(value, np.ndarray) else value for wire, value in fields
    )
    rows = np.repeat(np.array([constants], layout).view(f"V{layout.itemsize}"), count).view(layout)
    for name, (_, value) in zip(layout.names or (), fields, strict=True):
        if isinstance(value, np.ndarray):
            rows[name] = value
    return rows


def _encode_arrays(matrix: NDArray[Any], element_type: str) -> NDArray[np.void]:
    count, width = matrix.shape
    wire = np.dtype(_WIRE_TYPES[element_type])
    oid = psycopg.postgres.types[element_type].oid
    header = [1, 0, oid, width, 1] if width else [0, 0, oid]
    fields: list[tuple[Any, Any]] = [(">i4", number) for number in header]
    for column in matrix.T:
        fields += [(">i4", wire.itemsize), (wire, column)]
    packed = _pack(count, fields)
    return packed.view(f"V{packed.itemsize}")


@contextmanager
def copy_columns(
    connection: Connection,
    table: sa.Table,
    columns: Sequence[str] = (),
    *,
    run_id: int | None = None,
    in_background: bool = False,
) -> Iterator[ColumnCopy]:
    """Opens a COPY of NumPy columns. The connection can do nothing else until it is closed.

    With `run_id`, the rows go straight to that run's partition, which saves the server a tenth.
    With `in_background`, the server takes them in while the caller makes the next.
    """
    relation = table.name if run_id is None else partition_name(table.name, run_id)
    types = type_names(table)
    columns = columns or list(types)
    with connection.cursor() as cursor:
        writer = BackgroundWriter(cursor) if in_background else None
        with cursor.copy(_copy_statement(relation, columns), writer=writer) as copy:
            copy.write(_SIGNATURE)
            yield ColumnCopy(copy, {name: types[name] for name in columns})
            copy.write(_TRAILER)
