"""What TensorBoard's event files say about a training: its scalars and its hyperparameters."""

import sqlalchemy as sa

from archive.db.tables.base import BY_RUN, Retention, metadata, run_id_key

event_files = sa.Table(
    "event_files",
    metadata,
    run_id_key(),
    sa.Column("file_id", sa.BigInteger, primary_key=True, comment="The file."),
    sa.Column("split", sa.Text, comment="Its folder within the run's, such as train or validation; NULL at the top."),
    comment="The event files whose summaries were read. Release 0.1 read only their RunMetadata.",
    info={"retention": Retention.KEPT},
)

summary_tags = sa.Table(
    "summary_tags",
    metadata,
    run_id_key(),
    sa.Column("file_id", sa.BigInteger, primary_key=True, comment="The file."),
    sa.Column("name_id", sa.BigInteger, primary_key=True, comment="Derived from the kind and the name."),
    sa.Column("kind", sa.Text, nullable=False, comment="TensorBoard's plugin, such as scalars or images; tensors if it has none."),
    sa.Column("name", sa.Text, nullable=False, comment="The summary's tag."),
    sa.Column("first_seq", sa.Integer, nullable=False, comment="Its first record."),
    sa.Column("value_count", sa.BigInteger, nullable=False, comment="How many values the file has of it."),
    sa.Column("first_wall_time", sa.Double, nullable=False, comment="The earliest of their times, in Unix seconds."),
    sa.Column("last_wall_time", sa.Double, nullable=False, comment="The latest of their times."),
    comment="What each event file logged under each name, whether it was stored or skipped.",
    info={"retention": Retention.KEPT},
)

# A block stays under 2 kB, from where PostgreSQL would compress it. With a row and an index entry
# for each point, the server took ten times as long to load them, and five times the room.
BLOCK_POINTS = 64

scalar_blocks = sa.Table(
    "scalar_blocks",
    metadata,
    sa.Column("run_id", sa.Integer, nullable=False, comment="The run."),
    sa.Column("block", sa.Integer, nullable=False, comment="Its position among the file's blocks of this name, from 0."),
    sa.Column("file_id", sa.BigInteger, nullable=False, comment="The file."),
    sa.Column("name_id", sa.BigInteger, nullable=False, comment="The name, in summary_tags."),
    sa.Column("min_step", sa.BigInteger, nullable=False, comment="The least of its steps."),
    sa.Column("max_step", sa.BigInteger, nullable=False, comment="The greatest of its steps."),
    sa.Column(
        "replaced",
        sa.BigInteger,
        nullable=False,
        server_default=sa.text("0"),
        comment="A bit for each point, from the lowest: set if a resumed training wrote its step again. Derived.",
    ),
    sa.Column(
        "abandoned",
        sa.BigInteger,
        nullable=False,
        server_default=sa.text("0"),
        comment="A bit for each point: set if it was logged past the step to which a resumed training went back. Derived.",
    ),
    sa.Column("steps", sa.ARRAY(sa.BigInteger), nullable=False, comment="The step of each point, in the order of writing."),
    sa.Column("wall_times", sa.ARRAY(sa.Double), nullable=False, comment="When each was written, in Unix seconds."),
    sa.Column("numbers", sa.ARRAY(sa.Double), nullable=False, comment="The value of each."),
    sa.PrimaryKeyConstraint("run_id", "name_id", "file_id", "block"),
    comment="The logged scalars, up to 64 points of one name a row. The view metrics has a row for each point.",
    info={"retention": Retention.PRUNED},
    postgresql_partition_by=BY_RUN,
)

logged_params = sa.Table(
    "logged_params",
    metadata,
    run_id_key(),
    sa.Column("file_id", sa.BigInteger, primary_key=True, comment="The file."),
    sa.Column("name_id", sa.BigInteger, primary_key=True, comment="Derived from the source and the name."),
    sa.Column("source", sa.Text, nullable=False, comment="hparams, from that plugin, or model, from the configuration that Keras logs."),
    sa.Column("name", sa.Text, nullable=False, comment="The parameter's name, such as learning_rate or dense_1.units."),
    sa.Column("value", sa.Text, nullable=False, comment="Its value, as text."),
    sa.Column("number", sa.Double, comment="Its value, if that is a number."),
    sa.Column("wall_time", sa.Double, nullable=False, comment="When it was written, in Unix seconds."),
    comment="The last value that each event file gives each hyperparameter. The view run_params picks among them.",
    info={"retention": Retention.KEPT},
)

metric_rollups = sa.Table(
    "metric_rollups",
    metadata,
    run_id_key(),
    sa.Column("series_id", sa.BigInteger, primary_key=True, comment="Derived from split and name, so it is equal across runs."),
    sa.Column("split", sa.Text, comment="The folder, such as train or validation; NULL at the top."),
    sa.Column("name", sa.Text, nullable=False, comment="The name that the program logged it under."),
    sa.Column("label", sa.Text, nullable=False, comment="Split and name together, such as validation/epoch_loss."),
    sa.Column("name_id", sa.BigInteger, nullable=False, comment="Its name, as scalar_blocks has it."),
    sa.Column("file_ids", sa.ARRAY(sa.BigInteger), nullable=False, comment="The files that have its points."),
    sa.Column("is_main_loss", sa.Boolean, nullable=False, comment="Whether it is the loss that stands for the run."),
    sa.Column("points", sa.BigInteger, nullable=False, comment="How many points it has, without replaced and abandoned ones."),
    sa.Column("nonfinite_points", sa.BigInteger, nullable=False, comment="How many of them are NaN or infinite."),
    sa.Column("first_step", sa.BigInteger, nullable=False, comment="The least step."),
    sa.Column("first_value", sa.Double, nullable=False, comment="The first value written at that step."),
    sa.Column("last_step", sa.BigInteger, nullable=False, comment="The greatest step."),
    sa.Column("last_value", sa.Double, nullable=False, comment="The last value written at that step."),
    sa.Column("min_step", sa.BigInteger, comment="The first step with min_value."),
    sa.Column("min_value", sa.Double, comment="The least finite value."),
    sa.Column("max_step", sa.BigInteger, comment="The first step with max_value."),
    sa.Column("max_value", sa.Double, comment="The greatest finite value."),
    sa.Column("first_nonfinite_step", sa.BigInteger, comment="The first step with NaN or infinity."),
    sa.Column("first_nonfinite_value", sa.Double, comment="The value there."),
    sa.Column(
        "curve_steps",
        sa.ARRAY(sa.BigInteger),
        nullable=False,
        comment="The steps of the points that outlast pruning: all, or of a long series about 256 with its ends and extremes.",
    ),
    sa.Column("curve_values", sa.ARRAY(sa.Double), nullable=False, comment="Their values."),
    sa.Column("curve_times", sa.ARRAY(sa.Double), nullable=False, comment="Their times, in Unix seconds."),
    sa.Index("metric_rollups_by_series", "series_id"),
    sa.Index("metric_rollups_main_loss", "run_id", postgresql_where="is_main_loss"),
    comment="A summary of each scalar series. Derived.",
    info={"retention": Retention.KEPT},
)
