"""What the caller of an ingest may choose."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from archive.analysis.runs.names import check_name, check_tag
from archive.errors import UsageError
from archive.ingest.tag_sources import PathPattern


@dataclass(frozen=True)
class IngestOptions:
    # A new run takes this name from any run that has it.
    name: str | None = None
    # Stands in for the log folder's name, and like it is never taken from another run.
    default_name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    path_tags: PathPattern | None = None
    # FULL_TENSOR values above this keep their statistics alone.
    max_value_bytes: int = 16 << 20
    # Records for each transaction. A batch also ends at a bound on its bytes.
    batch_size: int = 250_000
    # Whether runs that the user deleted or pruned may come back.
    restore: bool = False
    # Whether a whole run brings back the pruned one that it is a copy of. The pipeline sets it.
    restore_pruned: bool = False
    # Whether this is one poll of a watcher, which waits for paths and takes no name away.
    is_watch: bool = False
    # How often one step is tried again after an outage.
    retries: int = 3
    # The number of processes, or a Dask scheduler's address, to spread log folders over.
    jobs: int = 1
    scheduler: str | None = None

    def __post_init__(self) -> None:
        for name in (self.name, self.default_name):
            if name is not None:
                check_name(name)
        for key, value in self.tags.items():
            check_tag(key, value)
        if self.max_value_bytes < 0:
            raise UsageError("The size limit for values cannot be negative.")
        if self.batch_size < 1:
            raise UsageError("A batch must hold at least one record.")
        if self.retries < 0:
            raise UsageError("The number of retries cannot be negative.")
        if self.jobs < 1:
            raise UsageError("An ingest needs at least one job.")
        if self.scheduler is not None and not self.scheduler.strip():
            raise UsageError("The scheduler's address is empty.")
        if self.scheduler is not None and self.jobs > 1:
            raise UsageError("Give --jobs or --scheduler, not both: a cluster has its own workers.")
