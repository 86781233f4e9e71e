ALTER TABLE endings ADD COLUMN is_filtered BOOLEAN;
COMMENT ON COLUMN endings.is_filtered IS 'Whether some ops or dtypes were left out on request.';
