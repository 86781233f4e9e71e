"""Imports TensorBoard's event files: their scalars, hyperparameters and RunMetadata."""

from collections.abc import Iterator, Sequence
from functools import partial

from archive.formats.detection import FileFormat
from archive.ingest.importer import Candidate, Importer
from archive.ingest.importers.event_identity import identify_event_file
from archive.ingest.importers.summaries import loading
from archive.ingest.importers.summaries.pruned import add_first_metrics
from archive.ingest.plan import Input, Plan
from archive.ingest.seen_files import ScannedFile
from archive.ingest.writer import RunWriter


class EventFileImporter(Importer[None]):
    kind = FileFormat.EVENTS.value
    missed_by_pruning = "these scalars or profiles came, and lacks them"

    def recognise(self, candidate: Candidate) -> bool:
        return candidate.format is FileFormat.EVENTS

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[None]]:
        for scanned in files:
            if scanned.has_changed:
                with plan.failed.trying(scanned.file.path), scanned.file.open() as stream:
                    if item := identify_event_file(scanned, stream, plan):
                        yield item

    def load(self, inputs: Sequence[Input[None]], writer: RunWriter) -> None:
        for item in inputs:
            with writer.trying(item.path):
                loading.load_event_file(item, writer)

    def add_to_pruned(self, inputs: Sequence[Input[None]], writer: RunWriter) -> None:
        add_first_metrics(partial(self.load, inputs), writer)

    def has_more(self, item: Input[None], writer: RunWriter) -> bool:
        return loading.has_more(item, writer)

    def why_no_data(self, count: int, is_given_file: bool) -> str:
        subject = "its event file holds" if count == 1 else f"its {count:,} event files hold"
        return f"{'it holds' if is_given_file else subject} no data yet"
