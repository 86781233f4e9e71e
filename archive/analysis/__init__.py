"""A folder for each question: its stage after ingest, its SQL, its queries and its sentences."""
