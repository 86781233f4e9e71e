ALTER TABLE problems ADD COLUMN lost_bytes bigint, ADD COLUMN gone_at timestamp with time zone;
COMMENT ON COLUMN problems.lost_bytes IS 'The length of a damaged stretch that records follow; NULL if it is a single record.';
COMMENT ON COLUMN problems.gone_at IS 'When a scan found the file gone; NULL while it is there.';

UPDATE problems
SET lost_bytes = replace(substring(detail FROM 'the ([0-9,]+) bytes up to the next record'), ',', '')::bigint
WHERE byte_offset IS NOT NULL AND kind <> 'malformed';

ALTER TABLE seen_files ADD COLUMN zero_ranges bytea;
COMMENT ON COLUMN seen_files.zero_ranges IS 'Where a file of one message held stretches of zeros, which may yet be filled in.';
COMMENT ON COLUMN seen_files.stamp IS 'Size and modification time, or an object''s size and version.';

-- The next scan looks again at files that were filled in, or renamed, after they were first read.
DELETE FROM seen_files WHERE run_id IN (SELECT run_id FROM problems);
DELETE FROM seen_files WHERE run_id IN (
    SELECT run_id FROM files WHERE name ~ '^\.|\.([0-9a-fA-F]{8}|partial|gstmp|crdownload|part|filepart|tmp)$'
);
