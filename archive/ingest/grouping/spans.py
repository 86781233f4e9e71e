"""Parts that were written together, and the time that they cover."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from archive.ingest.parts import Part


@dataclass(eq=False)
class Span:
    """Without a dated part, it starts after it ends, and so meets no other."""

    parts: list[Part] = field(default_factory=list)
    start: float = math.inf
    end: float = -math.inf
    # When its first file was made, which may be long before the first record.
    opened: float = math.inf

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Span":
        span = cls()
        for part in parts:
            span.add(part)
        return span

    def add(self, part: Part) -> None:
        self.parts.append(part)
        if part.started_at is not None:
            self.start = min(self.start, part.started_at)
            self.end = max(self.end, part.started_at, part.ended_at or 0)
            self.opened = min(self.opened, self.start, part.opened_at or math.inf)

    def gap_to(self, other: "Span") -> float:
        """The seconds between the two; 0 if they overlap."""
        return max(self.start - other.end, other.start - self.end, 0)

    def was_open_during(self, other: "Span") -> bool:
        return self.opened <= other.end and other.opened <= self.end
