"""What the importers share whose files are each one protobuf message of profiles."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from io import BytesIO
from typing import IO, Any, ClassVar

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
from archive.ingest.parts import Part, Role
from archive.ingest.plan import EarlierSelf, Input, Plan, file_id_of
from archive.ingest.problems import from_failure
from archive.ingest.seen_files import Hints, ScannedFile
from archive.ingest.writer import FileKey, RunWriter


@dataclass(frozen=True, slots=True)
class Message:
    """A parsed message that waits in the spool, so that slow text is parsed only once."""

    spool: IO[bytes]
    offset: int
    length: int

    def serialised(self) -> bytes:
        self.spool.seek(self.offset)
        return self.spool.read(self.length)


class MessageImporter(Importer[Message]):
    """Imports files that are known by a hash of their whole message."""

    role: ClassVar[Role]
    missed_by_pruning = "these profiles came, and lacks them"

    def recognise(self, candidate: Candidate) -> bool:
        return candidate.format is not None and candidate.format.value == self.kind

    @abstractmethod
    def parse(self, stream: IO[bytes], size: int) -> Any:
        """The file's message, or None if it is not of this kind after all."""

    @abstractmethod
    def span(self, message: Any) -> tuple[float, float] | None:
        """From when to when the message was recorded, in Unix seconds."""

    @abstractmethod
    def profiles(
        self, messages: Iterable[tuple[Message, ProfileSource]], nodes: NodeCatalog
    ) -> Iterator[list[Profile] | FormatError]:
        """Gives each message's profiles, or why it has none."""

    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[Message]]:
        for each in files:
            if each.has_changed:
                with plan.failed.trying(each.file.path):
                    if item := self._read(each, plan):
                        yield item
                if each.file.path in plan.failed:
                    plan.unidentified[each.file.path] = plan.folder.place(
                        Part(b"", self.role), each
                    )

    def _read(self, scanned: ScannedFile, plan: Plan) -> Input[Message] | None:
        file = scanned.file
        check_size("the file's size", file.size, MAX_UNFRAMED_BYTES)
        content = file.head(file.size)
        message = self.parse(BytesIO(content), file.size)
        if message is None:
            plan.passed_over.append(scanned.as_changed(None))
            return None
        identity = self._identity(message)
        replaces = self._earlier_self(scanned, content, identity, plan)
        scanned = replace(scanned, hints=Hints(zero_ranges=zero_ranges(content) or None))
        offset = plan.spool.tell()
        length = plan.spool.write(message.SerializeToString())
        part = Part(identity, self.role, *(self.span(message) or (None, None)))
        return Input(scanned, part, Message(plan.spool, offset, length), replaces)

    def _identity(self, message: Any) -> bytes:
        return content_digest(self.kind, message_digest(message))

    def _earlier_self(
        self, scanned: ScannedFile, content: bytes, identity: bytes, plan: Plan
    ) -> EarlierSelf | None:
        """Finds what the file was archived as while it was unfinished, and yet could be parsed."""
        for earlier in _earlier_contents(scanned, content, plan):
            with suppress(FormatError):
                message = self.parse(BytesIO(earlier), len(earlier))
                former = identity if message is None else self._identity(message)
                if former != identity and plan.look_up([former]).get(former):
                    return EarlierSelf(former, file_id_of(former))
        return None

    def load(self, inputs: Sequence[Input[Message]], writer: RunWriter) -> None:
        new, copies = _new_and_copies(inputs, writer)
        profiles = ProfileWriter(writer.connection, writer.run_id)
        pending: dict[FileKey, InputFile] = {}
        messages = (
            (e.content, ProfileSource.of_file(key, e.scanned.file)) for key, e in new.items()
        )
        decoded = self.profiles(messages, NodeCatalog())
        for key, item in new.items():
            file, found = item.scanned.file, next(decoded)
            writer.progress.advanced(file.size)
            if isinstance(found, FormatError):
                writer.failed.add(file.path, writer.run_id, [from_failure(file.path, found)])
                continue
            for profile in found:
                profiles.add(profile)
            del found  # A capture's are large.
            pending[key] = file
            if profiles.is_full or len(pending) >= writer.options.batch_size:
                writer.add_whole_files(pending, profiles.flush)
                pending.clear()
        if pending:
            writer.add_whole_files(pending, profiles.flush)
        for item in copies:
            writer.progress.advanced(item.scanned.file.size)
            writer.adopt_better_name(item.key, item.scanned.file)


def _new_and_copies(
    inputs: Sequence[Input[Message]], writer: RunWriter
) -> tuple[dict[FileKey, Input[Message]], list[Input[Message]]]:
    """The first file of each message that the run lacks, and all the other files."""
    keys = [item.key for item in inputs]
    stored = writer.connection.execute(
        "SELECT file_id FROM files"
        " WHERE run_id = %s AND file_id = ANY(%b::bigint[]) AND byte_offset > 0",
        [writer.run_id, [key.file_id for key in keys]],
        prepare=False,
    )
    archived = {file_id for (file_id,) in stored}
    archived -= older_capture_files(writer.connection, writer.run_id)
    new, copies = {}, []
    for key, item in zip(keys, inputs, strict=True):
        if key.file_id in archived or key in new:
            copies.append(item)
        else:
            new[key] = item
    return new, copies


def _earlier_contents(scanned: ScannedFile, content: bytes, plan: Plan) -> Iterator[bytes]:
    """The file as it may have been: with zeros in a string or a tensor, or cut after a field."""
    zeros = scanned.hints.zero_ranges
    if zeros and (earlier := with_zeros(content, zeros)) != content:
        yield earlier
    for part in plan.stored_at(scanned)[:1]:
        sizes = plan.connection.execute(
            "SELECT byte_offset FROM files WHERE run_id = %s AND file_id = %s AND byte_offset < %s",
            [part.run_id, file_id_of(part.identity), len(content)],
        )
        yield from (content[:size] for (size,) in sizes.fetchall())
