COMMENT ON COLUMN runs.is_pinned IS 'A pinned run is neither pruned nor deleted.';
