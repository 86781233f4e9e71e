"""How much room each run takes."""

from archive.store.tables.base import INT8, required, run_table

run_sizes = run_table(
    "run_sizes",
    "An estimate of each run's share of the tables and their indexes. Derived.",
    required("summary_bytes", INT8, "What pruning keeps."),
    required("detail_bytes", INT8, "What pruning drops, or has dropped."),
    # Rows count as the server happened to pack and compress them.
    is_reproducible=False,
    is_incidental=True,
)
