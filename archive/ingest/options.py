"""What the caller of an ingest may choose."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from archive.errors import UsageError
from archive.store.names import check_name, check_tag


@dataclass(frozen=True)
class IngestOptions:
    name: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    # FULL_TENSOR values above this keep their statistics alone.
    max_value_bytes: int = 16 << 20
    # Records for each transaction. A batch also ends at a bound on its bytes.
    batch_size: int = 250_000
    # Whether runs that the user deleted or pruned may come back.
    restore: bool = False

    def __post_init__(self) -> None:
        if self.name is not None:
            check_name(self.name)
        for key, value in self.tags.items():
            check_tag(key, value)
        if self.max_value_bytes < 0:
            raise UsageError("The size limit for values cannot be negative.")
        if self.batch_size < 1:
            raise UsageError("A batch must hold at least one record.")
