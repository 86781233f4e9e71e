"""How recorded programs ended."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

endings = sa.Table(
    "endings",
    metadata,
    run_id_key(),
    sa.Column("outcome", sa.Text, nullable=False, comment="finished, crashed, stopped or unfinished."),
    sa.Column("ended_at", sa.DateTime(timezone=True), comment="When the program ended."),
    sa.Column("exit_code", sa.Integer, comment="As a shell gives it: 128 and the number, for a signal."),
    sa.Column("signal", sa.Text, comment="The signal that killed the program."),
    sa.Column("exception_type", sa.Text, comment="The class of the exception that nothing caught."),
    sa.Column("message", sa.Text, comment="Its message, without the stack that TensorFlow puts there."),
    sa.Column("thread", sa.Text, comment="The thread that it ended; NULL for the main one."),
    sa.Column("file", sa.Text, comment="The user's innermost file in its traceback."),
    sa.Column("line", sa.Integer, comment="The line in that file, from 1."),
    sa.Column("function", sa.Text, comment="The function of that line."),
    sa.Column("code", sa.Text, comment="The text of that line."),
    sa.Column("traceback", sa.Text, comment="The frames and the whole message; of a long one, both ends."),
    sa.Column("recording_failure", sa.Text, comment="Why part of the program went unrecorded."),
    comment="How the program ended, for each run that `record` made.",
    info={"retention": Retention.KEPT},
)
