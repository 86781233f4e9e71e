ALTER TABLE run_programs ADD COLUMN place TEXT, ADD COLUMN model TEXT, ADD COLUMN layers TEXT[], ADD COLUMN metrics TEXT[];
CREATE INDEX run_programs_by_place ON run_programs (place);
COMMENT ON TABLE run_programs IS 'What each run''s series is inferred from. Derived.';
COMMENT ON COLUMN run_programs.sketch IS 'A MinHash of its model''s ops; empty without ops.';
COMMENT ON COLUMN run_programs.program IS 'Equal for the runs of one model in one place.';
COMMENT ON COLUMN run_programs.place IS 'What the paths of its job''s runs share; empty if its path says nothing.';
COMMENT ON COLUMN run_programs.model IS 'The name that the user gave its Keras model; else empty.';
COMMENT ON COLUMN run_programs.layers IS 'The class and name of each of that model''s main layers.';
COMMENT ON COLUMN run_programs.metrics IS 'The metrics that it logged.';
