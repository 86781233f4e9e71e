"""Works out, from their rows, the facts that release 0.1 did not keep of a run's parts."""

from collections.abc import Iterator
from dataclasses import replace

from archive.db.database import Connection
from archive.ingest.importers.dumps.importer import dump_identity
from archive.ingest.log_folders import log_folder, time_in_folder_name, zone_between
from archive.ingest.parts import Part, Role, store_parts
from archive.ingest.plan import file_id_of
from archive.ingest.registry import redate

_ROLES = {"events": Role.TRAINING, "xspace": Role.CAPTURE, "run_metadata": Role.STEP}

# The last call or trace stands for a dump's end. The next ingest may read the true one.
_DUMPS = """
    SELECT metadata_digest, tfdbg_run_id, prefix, path, wall_time, coalesce(
        (SELECT max(wall_time) FROM executions WHERE run_id = %(run)s),
        (SELECT max(wall_time) FROM tensors WHERE run_id = %(run)s)
    )
    FROM file_sets AS s JOIN files USING (run_id, set_id)
    WHERE run_id = %(run)s AND kind = 'metadata'
"""
_PROFILE_FILES = """
    SELECT file_id, kind, path,
        min(coalesce(start_ns / 1e9::float8, nullif(wall_time, 0))),
        max(greatest(start_ns / 1e9::float8 + span_us / 1e6, nullif(wall_time, 0)))
    FROM files LEFT JOIN profiles USING (run_id, file_id)
    WHERE run_id = %s AND set_id IS NULL GROUP BY file_id, kind, path
"""
_KERAS_TRACES = """
    SELECT wall_time FROM files JOIN profiles USING (run_id, file_id)
    WHERE path ^@ %s AND tag ~ '^batch_[0-9]+$' AND _moment(wall_time) IS NOT NULL ORDER BY 1
"""


def describe_legacy_run(connection: Connection, run_id: int) -> None:
    """Stores the facts of those of the run's parts that have none."""
    unknown = connection.execute(
        "SELECT identity FROM run_identities WHERE run_id = %s AND role IS NULL", [run_id]
    )
    if not (identities := {file_id_of(identity): identity for (identity,) in unknown}):
        return
    [(location, started_at)] = connection.execute(
        "SELECT location, extract(epoch FROM started_at)::float8 FROM runs WHERE run_id = %s",
        [run_id],
    )
    dumps = list(_dumps(connection, run_id))
    others = list(_profile_files(connection, run_id, identities))
    if others and not dumps:  # The run began with its first file, before that file's first step.
        first = min(others, key=lambda each: each.started_at or 0)
        others[others.index(first)] = replace(first, opened_at=started_at)
    # An ingest that was cut short may have stored an identity, and nothing of its file.
    unread = Part(b"", Role.DUMP, started_at, log_folder=log_folder(location))
    parts = {each.identity: each for each in (*dumps, *others)}
    described = (parts.get(each) or replace(unread, identity=each) for each in identities.values())
    store_parts(connection, (replace(each, run_id=run_id) for each in described))
    redate(connection, [run_id])


def _dumps(connection: Connection, run_id: int) -> Iterator[Part]:
    for digest, link, prefix, path, start, end in connection.execute(_DUMPS, {"run": run_id}):
        identity = dump_identity(digest, (link or "").encode(), prefix)
        yield _placed(Part(identity, Role.DUMP, start, end, link=link), path)


def _profile_files(
    connection: Connection, run_id: int, identities: dict[int, bytes]
) -> Iterator[Part]:
    for file_id, kind, path, start, end in connection.execute(_PROFILE_FILES, [run_id]):
        if file_id in identities and kind in _ROLES:
            start = start or _time_without_clock(connection, path.rpartition("/")[0])
            yield _placed(Part(identities[file_id], _ROLES[kind], start, end), path)


def _time_without_clock(connection: Connection, folder: str) -> float | None:
    """Keras writes a trace as it ends a capture, which tells the zone of the folder's name."""
    if (named_at := time_in_folder_name(folder)) is None:
        return None
    traces = connection.execute(_KERAS_TRACES, [f"{log_folder(folder)}/"])
    return next((at for (at,) in traces if zone_between(named_at, at) is not None), named_at)


def _placed(part: Part, path: str) -> Part:
    return part.at(log_folder(path.rpartition("/")[0]), path)
