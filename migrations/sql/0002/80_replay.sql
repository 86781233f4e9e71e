CREATE TABLE step_graphs (
    run_id INTEGER NOT NULL,
    graph_id TEXT NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    function TEXT NOT NULL,
    method TEXT NOT NULL,
    reason TEXT,
    is_compiled BOOLEAN,
    model TEXT,
    optimizer TEXT,
    loss TEXT,
    from_logits BOOLEAN,
    CONSTRAINT step_graphs_pkey PRIMARY KEY (run_id, graph_id),
    CONSTRAINT step_graphs_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE step_graphs IS 'Each trace of a tf.function that ran under `record`, with (eager) and (Session) for code outside them.';
COMMENT ON COLUMN step_graphs.run_id IS 'The run.';
COMMENT ON COLUMN step_graphs.graph_id IS 'As in ops. The ids of its loops and branches add a slash and a number.';
COMMENT ON COLUMN step_graphs.wall_time IS 'When it was first called, in Unix seconds.';
COMMENT ON COLUMN step_graphs.function IS 'Such as train_step or my_model.fit. Its graphs share one count of steps.';
COMMENT ON COLUMN step_graphs.method IS 'replayed; traced, op by op on every call; watched, for inf and NaN alone; or unrecorded.';
COMMENT ON COLUMN step_graphs.reason IS 'Why it was not replayed.';
COMMENT ON COLUMN step_graphs.is_compiled IS 'Whether XLA compiles the whole of it.';
COMMENT ON COLUMN step_graphs.model IS 'The name of the Keras model that it calls.';
COMMENT ON COLUMN step_graphs.optimizer IS 'The class of the Keras optimiser that it applies.';
COMMENT ON COLUMN step_graphs.loss IS 'The Keras losses that it calls, by function or class.';
COMMENT ON COLUMN step_graphs.from_logits IS 'Whether they take logits; NULL if they have no such setting, or differ.';

CREATE TABLE step_layers (
    run_id INTEGER NOT NULL,
    graph_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    layer TEXT NOT NULL,
    layer_type TEXT,
    activation TEXT,
    is_output BOOLEAN,
    file TEXT,
    line INTEGER,
    code TEXT,
    scopes TEXT[],
    CONSTRAINT step_layers_pkey PRIMARY KEY (run_id, graph_id, position),
    CONSTRAINT step_layers_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE step_layers IS 'The Keras layers that a step calls. The parts that Keras builds into a layer count as that layer.';
COMMENT ON COLUMN step_layers.run_id IS 'The run.';
COMMENT ON COLUMN step_layers.graph_id IS 'The step''s graph, as in step_graphs.';
COMMENT ON COLUMN step_layers.position IS 'From 0, in the order in which the layers return.';
COMMENT ON COLUMN step_layers.layer IS 'The name that the user gave; with the layers around it, if it is not unique.';
COMMENT ON COLUMN step_layers.layer_type IS 'Its class.';
COMMENT ON COLUMN step_layers.activation IS 'Its activation, such as relu or linear.';
COMMENT ON COLUMN step_layers.is_output IS 'Whether the model returns its output.';
COMMENT ON COLUMN step_layers.file IS 'The user''s file that built it.';
COMMENT ON COLUMN step_layers.line IS 'The line that built it, from 1.';
COMMENT ON COLUMN step_layers.code IS 'The text of that line.';
COMMENT ON COLUMN step_layers.scopes IS 'The name scopes of its ops, with those of its gradient.';

CREATE TABLE step_arguments (
    run_id INTEGER NOT NULL,
    graph_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    op_name TEXT NOT NULL,
    slot INTEGER NOT NULL,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    layer TEXT,
    has_gradient BOOLEAN,
    is_written BOOLEAN,
    CONSTRAINT step_arguments_pkey PRIMARY KEY (run_id, graph_id, position),
    CONSTRAINT step_arguments_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE step_arguments IS 'The data and the variables that a step takes.';
COMMENT ON COLUMN step_arguments.run_id IS 'The run.';
COMMENT ON COLUMN step_arguments.graph_id IS 'The step''s graph, as in step_graphs.';
COMMENT ON COLUMN step_arguments.position IS 'From 0: first the data, then the variables.';
COMMENT ON COLUMN step_arguments.op_name IS 'The op by which it enters the graph.';
COMMENT ON COLUMN step_arguments.slot IS 'Which of that op''s outputs it is.';
COMMENT ON COLUMN step_arguments.name IS 'The input''s name, y for the target, or the variable''s, such as hidden/kernel.';
COMMENT ON COLUMN step_arguments.kind IS 'Of data: input, target or sample_weight. Of a variable: weight, frozen, state (of a layer), metric, optimizer or other.';
COMMENT ON COLUMN step_arguments.layer IS 'The layer that owns the variable.';
COMMENT ON COLUMN step_arguments.has_gradient IS 'False if the tape found no way from it to the loss; NULL if the tape was not asked.';
COMMENT ON COLUMN step_arguments.is_written IS 'Whether the step has an op that updates the variable.';

CREATE TABLE watched_steps (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    graph_id TEXT NOT NULL,
    phase TEXT,
    epoch INTEGER,
    first_step INTEGER NOT NULL,
    first_batch INTEGER,
    steps INTEGER NOT NULL,
    nonfinite_steps INTEGER NOT NULL,
    skipped_steps INTEGER[],
    CONSTRAINT watched_steps_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT watched_steps_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE watched_steps IS 'Stretches of consecutive steps whose results were checked for inf and NaN. Every step of a function is in one.';
COMMENT ON COLUMN watched_steps.run_id IS 'The run.';
COMMENT ON COLUMN watched_steps.set_id IS 'The file set.';
COMMENT ON COLUMN watched_steps.seq IS 'The record''s position in the journal, from 0.';
COMMENT ON COLUMN watched_steps.graph_id IS 'The step''s graph, as in step_graphs.';
COMMENT ON COLUMN watched_steps.phase IS 'train, validation or predict; NULL for a function of the program''s that takes no gradient.';
COMMENT ON COLUMN watched_steps.epoch IS 'From 0. In a loop of the program''s own, how many iterators fed the function before.';
COMMENT ON COLUMN watched_steps.first_step IS 'The first of these steps, from 0.';
COMMENT ON COLUMN watched_steps.first_batch IS 'Its batch within the epoch, from 0. The others follow it.';
COMMENT ON COLUMN watched_steps.steps IS 'How many steps.';
COMMENT ON COLUMN watched_steps.nonfinite_steps IS 'How many of them gave inf or NaN. A running mean keeps it.';
COMMENT ON COLUMN watched_steps.skipped_steps IS 'Those whose update loss scaling skipped; NULL without loss scaling.';

CREATE TABLE observed_steps (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    graph_id TEXT NOT NULL,
    phase TEXT,
    epoch INTEGER,
    batch INTEGER,
    step INTEGER NOT NULL,
    reason TEXT NOT NULL,
    has_tensors BOOLEAN NOT NULL,
    loss DOUBLE PRECISION,
    learning_rate DOUBLE PRECISION,
    loss_scale DOUBLE PRECISION,
    is_skipped BOOLEAN,
    error TEXT,
    difference TEXT,
    started_at DOUBLE PRECISION NOT NULL,
    wall_time DOUBLE PRECISION NOT NULL,
    CONSTRAINT observed_steps_pkey PRIMARY KEY (run_id, set_id, seq),
    CONSTRAINT observed_steps_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE observed_steps IS 'Each observation of a step. A step that was first observed without its tensors may have a second, with them.';
COMMENT ON COLUMN observed_steps.run_id IS 'The run.';
COMMENT ON COLUMN observed_steps.set_id IS 'The file set.';
COMMENT ON COLUMN observed_steps.seq IS 'The record''s position in the journal, from 0.';
COMMENT ON COLUMN observed_steps.graph_id IS 'The step''s graph, as in step_graphs.';
COMMENT ON COLUMN observed_steps.phase IS 'train, validation or predict; NULL for a function of the program''s that takes no gradient.';
COMMENT ON COLUMN observed_steps.epoch IS 'From 0. In a loop of the program''s own, how many iterators fed the function before.';
COMMENT ON COLUMN observed_steps.batch IS 'Within the epoch, from 0.';
COMMENT ON COLUMN observed_steps.step IS 'How many steps of its function came before.';
COMMENT ON COLUMN observed_steps.reason IS 'scheduled, last, nonfinite, skipped, raised, lead_up (to those three) or traced.';
COMMENT ON COLUMN observed_steps.has_tensors IS 'Whether the tensors of all its ops were written.';
COMMENT ON COLUMN observed_steps.loss IS 'The loss of this batch, in the real step.';
COMMENT ON COLUMN observed_steps.learning_rate IS 'The rate that its Keras optimiser used.';
COMMENT ON COLUMN observed_steps.loss_scale IS 'The factor of dynamic loss scaling.';
COMMENT ON COLUMN observed_steps.is_skipped IS 'Whether loss scaling skipped its update; NULL without loss scaling.';
COMMENT ON COLUMN observed_steps.error IS 'The class of the exception that the step raised.';
COMMENT ON COLUMN observed_steps.difference IS 'How the replay differed from the real step, if it did.';
COMMENT ON COLUMN observed_steps.started_at IS 'When the observation began, in Unix seconds.';
COMMENT ON COLUMN observed_steps.wall_time IS 'When it ended. Its tensors were written in between.';

CREATE TABLE layer_readings (
    run_id INTEGER NOT NULL,
    set_id BIGINT NOT NULL,
    seq INTEGER NOT NULL,
    position INTEGER NOT NULL,
    layer TEXT,
    variable TEXT,
    weight_norm DOUBLE PRECISION,
    gradient_norm DOUBLE PRECISION,
    update_norm DOUBLE PRECISION,
    activation_max DOUBLE PRECISION,
    zero_share DOUBLE PRECISION,
    dead_share DOUBLE PRECISION,
    saturated_share DOUBLE PRECISION,
    activation_deviation DOUBLE PRECISION,
    CONSTRAINT layer_readings_pkey PRIMARY KEY (run_id, set_id, seq, position),
    CONSTRAINT layer_readings_run_id_fkey FOREIGN KEY(run_id) REFERENCES runs (run_id) ON DELETE CASCADE
);
COMMENT ON TABLE layer_readings IS 'What an observation found of each layer''s output, and of each variable. The view layer_health adds them up.';
COMMENT ON COLUMN layer_readings.run_id IS 'The run.';
COMMENT ON COLUMN layer_readings.set_id IS 'The file set.';
COMMENT ON COLUMN layer_readings.seq IS 'The record''s position in the journal, from 0.';
COMMENT ON COLUMN layer_readings.position IS 'From 0: first the layers, then the variables.';
COMMENT ON COLUMN layer_readings.layer IS 'The layer''s name.';
COMMENT ON COLUMN layer_readings.variable IS 'The variable''s name; NULL in a row of a layer.';
COMMENT ON COLUMN layer_readings.weight_norm IS 'The Euclidean norm of the values before the step.';
COMMENT ON COLUMN layer_readings.gradient_norm IS 'The norm of the gradient, before clipping and without loss scaling.';
COMMENT ON COLUMN layer_readings.update_norm IS 'The norm of what the step added to the values.';
COMMENT ON COLUMN layer_readings.activation_max IS 'The greatest absolute value of the layer''s output.';
COMMENT ON COLUMN layer_readings.zero_share IS 'The share of the layer''s output that is zero, from 0 to 1.';
COMMENT ON COLUMN layer_readings.dead_share IS 'The share of its units, along the last axis, that are zero for the whole batch.';
COMMENT ON COLUMN layer_readings.saturated_share IS 'For a sigmoid or tanh, the share of the output within 1% of an end of its range.';
COMMENT ON COLUMN layer_readings.activation_deviation IS 'The standard deviation of the layer''s output.';

ALTER TABLE tensors ADD COLUMN minimum DOUBLE PRECISION;
COMMENT ON COLUMN tensors.minimum IS 'In FULL_NUMERICS, the least finite element.';
ALTER TABLE tensors ADD COLUMN maximum DOUBLE PRECISION;
COMMENT ON COLUMN tensors.maximum IS 'In FULL_NUMERICS, the greatest finite element.';
ALTER TABLE tensors ADD COLUMN mean DOUBLE PRECISION;
COMMENT ON COLUMN tensors.mean IS 'In FULL_NUMERICS, the mean of the finite elements.';
ALTER TABLE tensors ADD COLUMN norm DOUBLE PRECISION;
COMMENT ON COLUMN tensors.norm IS 'In FULL_NUMERICS, the Euclidean norm of the finite elements.';
ALTER TABLE origins ADD COLUMN wall_time DOUBLE PRECISION;
COMMENT ON COLUMN origins.wall_time IS 'When that record was made, in Unix seconds.';
ALTER TABLE endings ADD COLUMN compiled_function TEXT;
COMMENT ON COLUMN endings.compiled_function IS 'In a debug mode, the first function that went unrecorded since XLA compiled it.';

DO $$
DECLARE
    change text := 'ALTER TYPE tfarchive.nonfinite_origin ADD ATTRIBUTE phase text,'
        ' ADD ATTRIBUTE epoch integer, ADD ATTRIBUTE batch integer, ADD ATTRIBUTE layer text';
BEGIN
    EXECUTE change;
EXCEPTION WHEN feature_not_supported THEN
    -- As in 60_levels.sql: with a user's view on the function, each node of Citus does it itself.
    SET LOCAL citus.enable_ddl_propagation = off;
    EXECUTE change;
    PERFORM run_command_on_workers(format(
        'DO %L', 'BEGIN SET LOCAL citus.enable_ddl_propagation = off; ' || change || '; END'
    ));
    SET LOCAL citus.enable_ddl_propagation = on;
END
$$;
COMMENT ON COLUMN nonfinite_origin.phase IS 'train, validation or predict; NULL where it is not known.';
COMMENT ON COLUMN nonfinite_origin.epoch IS 'The epoch of that step, from 0.';
COMMENT ON COLUMN nonfinite_origin.batch IS 'Its batch within the epoch, from 0.';
COMMENT ON COLUMN nonfinite_origin.layer IS 'The layer that the op belongs to, by the name that the user gave.';
