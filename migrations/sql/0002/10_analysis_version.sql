-- The default marks the runs that are stored, and no later one.
ALTER TABLE runs ADD COLUMN analysis_version INTEGER DEFAULT 0;
ALTER TABLE runs ALTER COLUMN analysis_version DROP DEFAULT;
COMMENT ON COLUMN runs.analysis_version IS 'The analysis that derived its facts; NULL before any.';
