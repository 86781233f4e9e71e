"""What a run failed on, in a form that tells whether another run failed in the same way."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from archive.analysis.check.result import CheckResult, Outcome, Part
from archive.db.rows import Row

# A failure is a new one once it lies this many times as far from the baseline as the last one did.
_MUCH_WORSE = 2
_NUMBER = re.compile(r"\d+")
# A figure of the whole step speaks for the ops that moved with it.
_WHOLE_OF = {Part.OPS: Part.STEP, Part.MEMORY: Part.MEMORY}


@dataclass(frozen=True)
class Failure:
    """A row of check_run that failed."""

    row: Row

    @property
    def part(self) -> Part:
        return Part(self.row["part"])

    @property
    def is_divergence(self) -> bool:
        return self.part == "metrics" and self.row["detail"].startswith(("Diverged", "Not finite"))

    @property
    def has_ended_early(self) -> bool:
        return self.part == "metrics" and self.row["detail"].startswith("Ended early")

    @property
    def key(self) -> str:
        """Names what failed, and not by how much."""
        row = self.row
        words = [row["part"], row["metric"], row["graph"], row["op_name"], row["device"]]
        if self.is_divergence:
            words.append("diverged")
        elif self.has_ended_early:
            words.append("ended early")
        elif row["metric"] == "ending":
            words.append(_NUMBER.sub("", row["detail"].partition(": ")[0]))
        return " ".join(filter(None, words))

    @property
    def value(self) -> float:
        """The run's figure; NaN where there is no degree of failing."""
        has_size = self.row["run_value"] is not None and not self.is_divergence
        return self.row["run_value"] if has_size else math.nan

    def repeats(self, earlier: Mapping[str, float]) -> bool:
        """Whether it is among the `earlier` values by key, and not much worse than it was there."""
        if self.key not in earlier:
            return False
        baseline = self.row["baseline_value"]
        if baseline is None or math.isnan(self.value):
            return True
        return not abs(self.value - baseline) > _MUCH_WORSE * abs(earlier[self.key] - baseline)


def all_failures(result: CheckResult) -> list[Failure]:
    return [Failure(row) for row in result.findings if row["outcome"] == Outcome.FAIL]


def main_failures(result: CheckResult) -> list[Failure]:
    """Leaves out the failures that follow from another, and which vary from run to run.

    Those are the ops of a step that failed as a whole, and all metrics but the first.
    """
    failures = all_failures(result)
    failed_whole = {each.part for each in failures if each.row["op_name"] is None}
    metrics = [each for each in failures if each.part == "metrics"]
    worst_metric = next((each for each in metrics if each.is_divergence), next(iter(metrics), None))
    return [
        each
        for each in failures
        if (each.part != "metrics" or each is worst_metric)
        and (each.row["op_name"] is None or _WHOLE_OF.get(each.part) not in failed_whole)
    ]
