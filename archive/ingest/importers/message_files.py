"""What the importers share whose files are each one protobuf message of profiles."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from typing import IO, Any

from archive.db.ids import content_digest
from archive.files.listing import InputFile
from archive.formats.errors import FormatError
from archive.formats.limits import MAX_UNFRAMED_BYTES, check_size
from archive.formats.run_metadata.bare import message_digest
from archive.formats.zeros import with_zeros, zero_ranges
from archive.ingest.importer import Candidate, Importer
from archive.ingest.importers.profiles.catalog import NodeCatalog
from archive.ingest.importers.profiles.older_captures import older_capture_files
from archive.ingest.importers.profiles.profile import Profile, ProfileSource
from archive.ingest.importers.profiles.writer import ProfileWriter
from archive.ingest.plan import Input, Plan, Provisional, file_id_of
from archive.ingest.problems import from_failure
from archive.ingest.registry import DELETED, Claim
from archive.ingest.seen_files import Hints, ScannedFile
from archive.ingest.writer import FileKey, RunWriter


@dataclass(frozen=True, slots=True)
class Message:
    """A parsed message that waits in the spool, so that slow text is parsed only once."""

    started_at: float | None
    spool: IO[bytes]
    offset: int
    length: int

    def serialised(self) -> bytes:
        self.spool.seek(self.offset)
        return self.spool.read(self.length)


class MessageImporter(Importer[Message]):
    """Imports files that are known by a hash of their whole message."""

    missed_by_pruning = "these profiles came, and lacks them"

    def recognise(self, candidate: Candidate) -> bool:
        return candidate.format is not None and candidate.format.value == self.kind

    @abstractmethod
    def parse(self, stream: IO[bytes], size: int) -> Any:
        """The file's message, or None if it is not of this kind after all."""

    @abstractmethod
    def started_at(self, message: Any) -> float | None:
        """When the message was recorded, in Unix seconds."""

    @abstractmethod
    def profiles(self, message: bytes, source: ProfileSource, nodes: NodeCatalog) -> list[Profile]:
        """Decodes the serialised message."""

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[Message]]:
        if not plan.awaits_host:
            by_folder = defaultdict(list)
            for each in files:
                by_folder[each.folder].append(each)
            for folder, neighbours in by_folder.items():
                yield from self._identify_together(folder, neighbours, plan)

    def _identify_together(
        self, folder: str, files: list[ScannedFile], plan: Plan
    ) -> Iterator[Input[Message]]:
        """Hashes all of a folder's messages first, since one that is known decides for the rest."""
        by_host = defaultdict(list)
        siblings = [
            e for e in plan.folder.archived_siblings if (e.folder, e.kind) == (folder, self.kind)
        ]
        run_ids = [each.run_id or DELETED for each in [*files, *siblings] if not each.has_changed]
        for each in files:
            with plan.failed.trying(each.file.path):
                if each.has_changed and (item := self._read(each, plan)):
                    host_run = plan.host_at(item.content.started_at)
                    if item.provisional:
                        host_run = item.provisional.run_id
                        run_ids.append(host_run)
                    by_host[host_run].append(item)
        neighbours_run = max(run_ids, default=None)
        for host_run, items in by_host.items():
            times = filter(None, (item.content.started_at for item in items))
            identities = [item.identity for item in items]
            joins = neighbours_run if host_run is None else host_run
            claim = Claim(identities, folder, min(times, default=None), host_run=joins)
            for item, run_id in zip(items, plan.registry.claim(claim), strict=True):
                run_ids.append(run_id)
                yield replace(item, run_id=run_id)
        for each in files:
            plan.failed.assign(each.file.path, max(run_ids, default=None) or None)

    def _read(self, scanned: ScannedFile, plan: Plan) -> Input[Message] | None:
        """Parses and hashes a file. The input has no run yet."""
        file = scanned.file
        check_size("the file's size", file.size, MAX_UNFRAMED_BYTES)
        content = file.head(file.size)
        message = self.parse(BytesIO(content), file.size)
        if message is None:
            plan.passed_over.append(scanned.as_changed(None))
            return None
        identity = self._identity(message)
        provisional = self._provisional(scanned, content, identity, plan)
        scanned = replace(scanned, hints=Hints(zero_ranges=zero_ranges(content) or None))
        offset = plan.spool.tell()
        length = plan.spool.write(message.SerializeToString())
        spooled = Message(self.started_at(message), plan.spool, offset, length)
        return Input(scanned, DELETED, identity, spooled, provisional)

    def _identity(self, message: Any) -> bytes:
        return content_digest(self.kind, message_digest(message))

    def _provisional(
        self, scanned: ScannedFile, content: bytes, identity: bytes, plan: Plan
    ) -> Provisional | None:
        """Finds what the file was archived as while it had zeros in a string or a tensor."""
        zeros = scanned.hints.zero_ranges
        if not zeros or (earlier := with_zeros(content, zeros)) == content:
            return None
        try:
            message = self.parse(BytesIO(earlier), len(earlier))
        except FormatError:
            return None
        if message is None or (former := self._identity(message)) == identity:
            return None
        run_id = plan.registry.look_up([former]).get(former)
        return Provisional(run_id, former, file_id_of(former)) if run_id else None

    def load(self, inputs: Sequence[Input[Message]], writer: RunWriter) -> None:
        stored = writer.connection.execute(
            "SELECT file_id FROM files WHERE run_id = %s AND byte_offset > 0", [writer.run_id]
        )
        archived = {file_id for (file_id,) in stored}
        archived -= older_capture_files(writer.connection, writer.run_id)
        profiles, nodes = ProfileWriter(writer.connection, writer.run_id), NodeCatalog()
        pending: dict[FileKey, InputFile] = {}
        for item in inputs:
            key, file = item.key, item.scanned.file
            writer.progress.advanced(file.size)
            if key.file_id in archived:
                writer.adopt_final_name(key, file)
                continue
            archived.add(key.file_id)
            source = ProfileSource.of_file(key, file)
            try:
                for profile in self.profiles(item.content.serialised(), source, nodes):
                    profiles.add(profile)
            except FormatError as error:
                writer.failed.add(file.path, writer.run_id, [from_failure(file.path, error)])
                continue
            pending[key] = file
            if profiles.is_full or len(pending) >= writer.options.batch_size:
                writer.add_whole_files(pending, profiles.flush)
                pending.clear()
        if pending:
            writer.add_whole_files(pending, profiles.flush)
