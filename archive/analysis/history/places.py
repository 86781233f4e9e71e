"""Where a job puts its runs: the part of their paths that stays the same from night to night."""

import re

_DATE = re.compile(
    r"(?<!\d)20\d\d[-_.]?[01]\d[-_.]?[0-3]\d"  # 2026-12-01, 20261201-1830
    r"|(?<!\d)1\d{9}"  # Unix time.
    r"|(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\d\d_\d\d"  # As PyTorch's writer has it.
)
# A build's number, a commit's hash or a UUID.
_ID = re.compile(r"^\d+$|(?<![^\W_])(?=[a-f]*\d)[0-9a-f]{7,}(?![^\W_])")
_COUNTER = re.compile(r"[-_]\d+$")
# In characters, so that it fits an index.
_LONGEST = 600


def is_dated(location: str) -> bool:
    return _DATE.search(location.rpartition("/")[2]) is not None


def place_of(location: str) -> str:
    """Gives a pattern that the log folders of one job share.

    nightly/ranker-2026-12-01   nightly/ranker-*
    nightly/2026-12-01/ranker   nightly/*/ranker
    build-17/logs               build*/logs
    experiments/wider           experiments/
    """
    *above, parent, name = ["", *map(_masked, location.split("/"))]
    if not re.search(r"[\d*]", name):
        parent = _COUNTER.sub("*", parent)
    is_part_of_pattern = name.endswith("*") or parent.endswith("*")
    return "/".join([*above[1:], parent, name if is_part_of_pattern else ""])[-_LONGEST:]


def _masked(name: str) -> str:
    """Cuts the name at a date or an id: what follows one, such as a host or a seed, varies too."""
    starts = [found.start() for pattern in (_DATE, _ID) if (found := pattern.search(name))]
    return f"{name[: min(starts)]}*" if starts else name
