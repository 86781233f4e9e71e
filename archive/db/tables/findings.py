"""What is wrong with each training, in the model's own terms."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

run_findings = sa.Table(
    "run_findings",
    metadata,
    run_id_key(),
    sa.Column("position", sa.Integer, primary_key=True, comment="Its order, from 0: the likeliest cause first."),
    sa.Column(
        "kind",
        sa.Text,
        nullable=False,
        comment="As in the function findings.",
    ),
    sa.Column("summary", sa.Text, nullable=False, comment="What went wrong, in a sentence."),
    sa.Column("function", sa.Text, comment="The training that it is of, as in recorded_functions."),
    sa.Column("phase", sa.Text, comment="train, validation or predict; NULL where it is not known."),
    sa.Column("epoch", sa.Integer, comment="The epoch in which it was first seen, from 0."),
    sa.Column("batch", sa.Integer, comment="The batch within that epoch, from 0."),
    sa.Column("step", sa.BigInteger, comment="The step, from 0. Each function counts its own."),
    sa.Column("layer", sa.Text, comment="The layer, by the name that the user gave."),
    sa.Column("input_name", sa.Text, comment="The model's input, or y for the target."),
    sa.Column("file", sa.Text, comment="The user's file to look at."),
    sa.Column("line", sa.Integer, comment="The line in it: that of the op, else the one that built the layer or the optimiser."),
    sa.Column("code", sa.Text, comment="The text of that line."),
    sa.Column("losses", sa.Text, comment="The loss up to it, as in 108 > 96 > 6e+05 > inf."),
    sa.Column("evidence", sa.ARRAY(sa.Text), nullable=False, comment="What it rests on, in sentences."),
    sa.Column("advice", sa.Text, comment="What to try."),
    sa.Column("learning_rate", sa.Double, comment="The learning rate at the time, where that may be the cause."),
    sa.Column("origin_id", sa.BigInteger, comment="Its origin of inf or NaN, as in nonfinite_origins."),
    sa.Column(
        "faint_share", sa.Double, comment="Set if so few units are dead or saturated that it counts only where good runs had far fewer."
    ),
    comment="What is wrong with each training, apart from a crash. The function findings ranks it. Derived.",
    info={"retention": Retention.KEPT},
)
