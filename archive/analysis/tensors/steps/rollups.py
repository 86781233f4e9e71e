"""The first and last steps that the table outputs keeps of its tensors."""

from archive.db.database import Connection

# Stands for no step in arrays of steps.
UNKNOWN = -1


def recount_steps(connection: Connection, run_id: int, set_id: int, kind: str) -> None:
    """Brings the rollups of steps into line after the tensors' steps were changed."""
    connection.execute(
        """
        UPDATE outputs AS o
        SET (first_step, last_step, first_nonfinite_step, last_nonfinite_step)
            = (t.first, t.last, t.first_nonfinite, t.last_nonfinite)
        FROM (
            SELECT output_id, min(step) AS first, max(step) AS last,
                min(step) FILTER (WHERE is_nonfinite) AS first_nonfinite,
                max(step) FILTER (WHERE is_nonfinite) AS last_nonfinite
            FROM tensors WHERE run_id = %(run)s GROUP BY output_id
        ) AS t
        WHERE (o.run_id, o.set_id, o.kind, o.output_id) = (%(run)s, %(set)s, %(kind)s, t.output_id)
        """,
        {"run": run_id, "set": set_id, "kind": kind},
    )
