CREATE TABLE former_names (
    name TEXT NOT NULL,
    CONSTRAINT former_names_pkey PRIMARY KEY (name)
);
COMMENT ON TABLE former_names IS 'The names of deleted and renamed runs. They are never read as a prefix of another.';
COMMENT ON COLUMN former_names.name IS 'The name, which a new run may take.';
