-- Which profiles are warm-up is decided once, and everything that sums up a run reads it here.

ALTER TABLE profiles ADD COLUMN role TEXT;
COMMENT ON COLUMN profiles.role IS 'typical, warm_up or other; NULL without a step or timings. Derived.';
