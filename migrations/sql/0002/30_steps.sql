ALTER TABLE debugged_graphs ADD COLUMN function_id BIGINT;
COMMENT ON COLUMN debugged_graphs.function_id IS 'Equal for the traces of one tf.function. Derived.';

ALTER TABLE calls ADD COLUMN stack_id BIGINT;
COMMENT ON COLUMN calls.stack_id IS 'Its whole stack. The op has that of its first call.';
COMMENT ON COLUMN calls.function_id IS 'Equal for the calls of one tf.function, whichever trace ran.';
