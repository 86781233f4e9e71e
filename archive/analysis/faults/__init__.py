"""Where inf or NaN began in a run, or why it crashed: `tfarchive why` and `tfarchive faults`.

origins/ traces each run after ingest, the .sql files rank what it stored, queries.py reads that
into the records of diagnosis.py, and report.py words the `why` report.
"""
