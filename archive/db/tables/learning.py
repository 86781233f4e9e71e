"""What `record` adds to a dump: steps, layers, variables and inputs, in the model's own terms."""

from typing import Any

import sqlalchemy as sa

from archive.db.tables.base import Retention, metadata, run_id_key


def _graph_id(primary_key: bool) -> sa.Column[str]:
    return sa.Column("graph_id", sa.Text, primary_key=primary_key, nullable=False, comment="The step's graph, as in step_graphs.")


def _record_key() -> list[sa.Column[Any]]:
    return [
        run_id_key(),
        sa.Column("set_id", sa.BigInteger, primary_key=True, comment="The file set."),
        sa.Column("seq", sa.Integer, primary_key=True, comment="The record's position in the journal, from 0."),
    ]


def _place() -> list[sa.Column[Any]]:
    return [
        sa.Column("phase", sa.Text, comment="train, validation or predict; NULL for a function of the program's that takes no gradient."),
        sa.Column("epoch", sa.Integer, comment="From 0. In a loop of the program's own, how many iterators fed the function before."),
    ]


step_graphs = sa.Table(
    "step_graphs",
    metadata,
    run_id_key(),
    sa.Column("graph_id", sa.Text, primary_key=True, comment="As in ops. The ids of its loops and branches add a slash and a number."),
    sa.Column("wall_time", sa.Double, nullable=False, comment="When it was first called, in Unix seconds."),
    sa.Column("function", sa.Text, nullable=False, comment="Such as train_step or my_model.fit. Its graphs share one count of steps."),
    sa.Column(
        "method",
        sa.Text,
        nullable=False,
        comment="replayed; traced, op by op on every call; watched, for inf and NaN alone; or unrecorded.",
    ),
    sa.Column("reason", sa.Text, comment="Why it was not replayed."),
    sa.Column("is_compiled", sa.Boolean, comment="Whether XLA compiles the whole of it."),
    sa.Column("model", sa.Text, comment="The name of the Keras model that it calls."),
    sa.Column("optimizer", sa.Text, comment="The class of the Keras optimiser that it applies."),
    sa.Column("loss", sa.Text, comment="The Keras losses that it calls, by function or class."),
    sa.Column("from_logits", sa.Boolean, comment="Whether they take logits; NULL if they have no such setting, or differ."),
    sa.Column("optimizer_file", sa.Text, comment="The user's file that made the optimiser."),
    sa.Column("optimizer_line", sa.Integer, comment="The line that made it, from 1."),
    sa.Column("optimizer_code", sa.Text, comment="The text of that line."),
    comment="Each trace of a tf.function that ran under `record`, with (eager) and (Session) for code outside them.",
    info={"retention": Retention.KEPT},
)

step_layers = sa.Table(
    "step_layers",
    metadata,
    run_id_key(),
    _graph_id(primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, comment="From 0, in the order in which the layers return."),
    sa.Column("layer", sa.Text, nullable=False, comment="The name that the user gave; with the layers around it, if it is not unique."),
    sa.Column("layer_type", sa.Text, comment="Its class."),
    sa.Column("activation", sa.Text, comment="Its activation, such as relu or linear."),
    sa.Column("is_output", sa.Boolean, comment="Whether the model returns its output."),
    sa.Column("file", sa.Text, comment="The user's file that built it."),
    sa.Column("line", sa.Integer, comment="The line that built it, from 1."),
    sa.Column("code", sa.Text, comment="The text of that line."),
    sa.Column("scopes", sa.ARRAY(sa.Text), comment="The name scopes of its ops, with those of its gradient."),
    comment="The Keras layers that a step calls. The parts that Keras builds into a layer count as that layer.",
    info={"retention": Retention.KEPT},
)

step_arguments = sa.Table(
    "step_arguments",
    metadata,
    run_id_key(),
    _graph_id(primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True, comment="From 0: first the data, then the variables."),
    sa.Column("op_name", sa.Text, nullable=False, comment="The op by which it enters the graph."),
    sa.Column("slot", sa.Integer, nullable=False, comment="Which of that op's outputs it is."),
    sa.Column("name", sa.Text, nullable=False, comment="The input's name, y for the target, or the variable's, such as hidden/kernel."),
    sa.Column(
        "kind",
        sa.Text,
        nullable=False,
        comment="Of data: input, target or sample_weight. Of a variable: weight, frozen, state (of a layer), metric, optimizer or other.",
    ),
    sa.Column("layer", sa.Text, comment="The layer that owns the variable."),
    sa.Column("has_gradient", sa.Boolean, comment="False if the tape found no way from it to the loss; NULL if the tape was not asked."),
    sa.Column("is_written", sa.Boolean, comment="Whether the step has an op that updates the variable."),
    comment="The data and the variables that a step takes.",
    info={"retention": Retention.KEPT},
)

watched_steps = sa.Table(
    "watched_steps",
    metadata,
    *_record_key(),
    _graph_id(primary_key=False),
    *_place(),
    sa.Column("first_step", sa.Integer, nullable=False, comment="The first of these steps, from 0."),
    sa.Column("first_batch", sa.Integer, comment="Its batch within the epoch, from 0. The others follow it."),
    sa.Column("steps", sa.Integer, nullable=False, comment="How many steps."),
    sa.Column("nonfinite_steps", sa.Integer, nullable=False, comment="How many of them gave inf or NaN. A running mean keeps it."),
    sa.Column("skipped_steps", sa.ARRAY(sa.Integer), comment="Those whose update loss scaling skipped; NULL without loss scaling."),
    comment="Stretches of consecutive steps whose results were checked for inf and NaN. Every step of a function is in one.",
    info={"retention": Retention.KEPT},
)

observed_steps = sa.Table(
    "observed_steps",
    metadata,
    *_record_key(),
    _graph_id(primary_key=False),
    *_place(),
    sa.Column("batch", sa.Integer, comment="Within the epoch, from 0."),
    sa.Column("step", sa.Integer, nullable=False, comment="How many steps of its function came before."),
    sa.Column(
        "reason", sa.Text, nullable=False, comment="scheduled, last, nonfinite, skipped, raised, lead_up (to those three) or traced."
    ),
    sa.Column("has_tensors", sa.Boolean, nullable=False, comment="Whether the tensors of all its ops were written."),
    sa.Column("loss", sa.Double, comment="The loss of this batch, in the real step."),
    sa.Column("learning_rate", sa.Double, comment="The rate that its Keras optimiser used."),
    sa.Column("loss_scale", sa.Double, comment="The factor of dynamic loss scaling."),
    sa.Column("is_skipped", sa.Boolean, comment="Whether loss scaling skipped its update; NULL without loss scaling."),
    sa.Column("error", sa.Text, comment="The class of the exception that the step raised."),
    sa.Column("difference", sa.Text, comment="How the replay differed from the real step, if it did."),
    sa.Column("started_at", sa.Double, nullable=False, comment="When the observation began, in Unix seconds."),
    sa.Column("wall_time", sa.Double, nullable=False, comment="When it ended. Its tensors were written in between."),
    comment="Each observation of a step. A step that was first observed without its tensors may have a second, with them.",
    info={"retention": Retention.KEPT},
)

layer_readings = sa.Table(
    "layer_readings",
    metadata,
    *_record_key(),
    sa.Column("position", sa.Integer, primary_key=True, comment="From 0: first the layers, then the variables."),
    sa.Column("layer", sa.Text, comment="The layer's name."),
    sa.Column("variable", sa.Text, comment="The variable's name; NULL in a row of a layer."),
    sa.Column("weight_norm", sa.Double, comment="The Euclidean norm of the values before the step."),
    sa.Column("gradient_norm", sa.Double, comment="The norm of the gradient, before clipping and without loss scaling."),
    sa.Column("update_norm", sa.Double, comment="The norm of what the step added to the values."),
    sa.Column("activation_max", sa.Double, comment="The greatest absolute value of the layer's output."),
    sa.Column("zero_share", sa.Double, comment="The share of the layer's output that is zero, from 0 to 1."),
    sa.Column("dead_share", sa.Double, comment="The share of its units, along the last axis, that are zero for the whole batch."),
    sa.Column("saturated_share", sa.Double, comment="For a sigmoid or tanh, the share of the output within 1% of an end of its range."),
    sa.Column("activation_deviation", sa.Double, comment="The standard deviation of the layer's output."),
    comment="What an observation found of each layer's output, and of each variable. The view layer_health adds them up.",
    info={"retention": Retention.KEPT},
)
