"""Where each inf or NaN of a run began, with enough evidence to explain it after pruning."""

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key

# The last columns of origins, which say where it lies in the training and in the model.
PLACE_COLUMNS = ("phase", "epoch", "batch", "layer", "layer_file", "layer_line", "layer_code")

origins = sa.Table(
    "origins",
    metadata,
    run_id_key(),
    sa.Column("origin_id", sa.BigInteger, primary_key=True, comment="Derived from the file set, the op and the device."),
    sa.Column("position", sa.Integer, nullable=False, comment="Its order in time, from 0."),
    sa.Column("set_id", sa.BigInteger, nullable=False, comment="The file set."),
    sa.Column("op_id", sa.BigInteger, nullable=False, comment="The op."),
    sa.Column("slot", sa.Integer, comment="Which of its outputs."),
    sa.Column("device_id", sa.BigInteger, comment="The device."),
    sa.Column("dtype", sa.Text, comment="NULL in the modes that do not record it."),
    sa.Column("is_fault", sa.Boolean, nullable=False, comment="Whether its value ever did harm."),
    sa.Column("is_certain", sa.Boolean, nullable=False, comment="False where it is only the earliest seen."),
    sa.Column(
        "is_aftermath", sa.Boolean, nullable=False, comment="Whether a variable already held inf or NaN by then, and may have led to it."
    ),
    sa.Column("cause", sa.Text, nullable=False, comment="Why the search stopped here."),
    sa.Column("fate", sa.Text, nullable=False, comment="Where its value ended."),
    sa.Column("reason", sa.Text, nullable=False, comment="Cause and fate, in words."),
    sa.Column("step", sa.Integer, comment="The step that the row describes."),
    sa.Column("seq", sa.Integer, comment="The record that the row describes."),
    sa.Column("first_step", sa.Integer, comment="The first step in which the op was an origin."),
    sa.Column("last_step", sa.Integer, comment="The last such step."),
    sa.Column("occurrences", sa.BigInteger, nullable=False, comment="In how many passes or executions it was an origin."),
    sa.Column("kinds", sa.ARRAY(sa.Text), comment="Which of -inf, +inf and NaN it held; NULL in CURT_HEALTH."),
    sa.Column("all_kinds", sa.ARRAY(sa.Text), comment="The same, over all its occurrences."),
    sa.Column("forward_op_id", sa.BigInteger, comment="For a gradient op, the op that it is the gradient of."),
    sa.Column("tensors_reached", sa.Integer, comment="Op outputs that held its value in that pass."),
    sa.Column("variables_reached", sa.Integer, nullable=False, comment="Variables that were seen to take it in that pass."),
    sa.Column("wall_time", sa.Double, comment="When that record was made, in Unix seconds."),
    sa.Column(
        "masked_by_op_id", sa.BigInteger, comment="The `where` that hid the value from the results, if only the gradient took it further."
    ),
    sa.Column("phase", sa.Text, comment="train, validation or predict; NULL where it is not known."),
    sa.Column("epoch", sa.Integer, comment="The epoch of that step, from 0."),
    sa.Column("batch", sa.Integer, comment="Its batch within the epoch, from 0."),
    sa.Column("layer", sa.Text, comment="The layer that the op belongs to."),
    sa.Column("layer_file", sa.Text, comment="The file that built the layer, if the op's own line only runs the model."),
    sa.Column("layer_line", sa.Integer, comment="The line that built it, likewise."),
    sa.Column("layer_code", sa.Text, comment="The text of that line."),
    sa.Index("origins_by_op", "run_id", "op_id"),
    comment="Each op at which inf or NaN began, as it was when it first did harm, or else first seen."
    " Derived; the function nonfinite_origins ranks and names them.",
    info={"retention": Retention.KEPT},
)

origin_tensors = sa.Table(
    "origin_tensors",
    metadata,
    run_id_key(),
    sa.Column("origin_id", sa.BigInteger, primary_key=True, comment="The origin."),
    sa.Column("position", sa.Integer, primary_key=True, comment="0 for its output, then its inputs from 1."),
    sa.Column("steps_before", sa.Integer, primary_key=True, comment="0 for the origin's own step."),
    sa.Column("name", sa.Text, nullable=False, comment="The tensor, as op:slot."),
    sa.Column("op_id", sa.BigInteger, comment="The op that made it, if it was recorded."),
    sa.Column("step", sa.Integer, comment="The tensor's step."),
    sa.Column("is_nonfinite", sa.Boolean, comment="NULL if the tensor was not recorded."),
    sa.Column("element_count", sa.BigInteger, comment="The number of elements."),
    sa.Column("nan_count", sa.BigInteger, comment="NaN elements."),
    sa.Column("pos_inf_count", sa.BigInteger, comment="+inf elements."),
    sa.Column("neg_inf_count", sa.BigInteger, comment="-inf elements."),
    sa.Column("zero_count", sa.BigInteger, comment="Elements that are zero."),
    sa.Column("negative_count", sa.BigInteger, comment="Finite elements below zero."),
    sa.Column("minimum", sa.Double, comment="The least finite element, in FULL_TENSOR."),
    sa.Column("maximum", sa.Double, comment="The greatest finite element, in FULL_TENSOR."),
    comment="The output and inputs of each origin, and of a fault in the steps before. Derived.",
    info={"retention": Retention.KEPT},
)

origin_hops = sa.Table(
    "origin_hops",
    metadata,
    run_id_key(),
    sa.Column("origin_id", sa.BigInteger, primary_key=True, comment="The origin."),
    sa.Column("position", sa.Integer, primary_key=True, comment="From 0, the origin. The middle of a long path is left out."),
    sa.Column("op_id", sa.BigInteger, nullable=False, comment="The op."),
    sa.Column("kinds", sa.ARRAY(sa.Text), comment="What it gave; empty if nothing, NULL in CURT_HEALTH."),
    comment="One path from each origin to where its value ended. Derived.",
    info={"retention": Retention.KEPT},
)
