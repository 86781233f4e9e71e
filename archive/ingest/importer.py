"""The interface behind which every kind of input is read: recognise, identify, load."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic

from archive.formats.detection import FileFormat, detect
from archive.formats.limits import HEAD_BYTES
from archive.ingest.plan import Content, Input, Plan
from archive.ingest.seen_files import ScannedFile
from archive.ingest.writer import RunWriter


class OvertakenError(Exception):
    """Somebody else added or removed the run meanwhile, so its folder is identified again."""


@dataclass
class Candidate:
    """A file as the importers see it when they are asked whose it is."""

    scanned: ScannedFile
    # All the files of its folder, by name.
    siblings: Mapping[str, ScannedFile]

    @cached_property
    def head(self) -> bytes:
        """Its first HEAD_BYTES."""
        file = self.scanned.file
        return file.head(HEAD_BYTES) if file.size else b""

    @cached_property
    def format(self) -> FileFormat | None:
        return detect(self.head, self.scanned.file.size)


class Importer(ABC, Generic[Content]):
    """Reads one kind of input. `Content` is whatever `identify` passes on to `load`.

    Write the three abstract methods, and add an instance to IMPORTERS in importers/__init__.py.
    Watching, workers, retries, tags, pruning and restoring then work without more code.
    """

    # What the tables files and seen_files call it. It is stored, so it never changes.
    kind: ClassVar[str]
    # What a user who gave a path without input is told to look for. None leaves it unmentioned.
    description: ClassVar[str | None] = None
    # How the names of its files usually begin, which gives away those that were compressed.
    name_prefix: ClassVar[str | None] = None
    # Ends the sentence "Its run was pruned before ...".
    missed_by_pruning: ClassVar[str] = "this file came, and lacks its records"
    # Whether `recognise` goes by the names in the folder. It is then asked of unchanged files too.
    goes_by_names: ClassVar[bool] = False
    # Whether its folder is a whole run with a name and tags of its own, and not a log folder.
    # `load` then creates, replaces or restores the run itself.
    is_whole_run: ClassVar[bool] = False

    @abstractmethod
    def recognise(self, candidate: Candidate) -> bool:
        """Tells whether the file is of this kind. The first importer that says so gets it."""

    @abstractmethod
    def identify(self, files: Sequence[ScannedFile], plan: Plan) -> Iterator[Input[Content]]:
        """Gives the identity and the times of each file that is to be read, which decide its run.

        `files` are all of this kind in one log folder, changed or not. It writes nothing.
        """

    @abstractmethod
    def load(self, inputs: Sequence[Input[Content]], writer: RunWriter) -> None:
        """Stores what the run lacks of these inputs, which lie in one folder. Safe to repeat."""

    def add_to_pruned(self, inputs: Sequence[Input[Content]], writer: RunWriter) -> None:
        """Stores what a pruned run can still take of these inputs, which is usually nothing."""

    def has_more(self, item: Input[Content], writer: RunWriter) -> bool:
        """Tells whether the input holds records that its run, which was pruned, never got."""
        return not writer.archived_bytes(item.key)

    def set_of(self, file_name: str) -> str:
        """Names the set of files that are read together, even if the user gave only one."""
        return file_name

    def why_no_data(self, count: int, is_given_file: bool) -> str | None:
        """Explains a path that holds only such files, none with data. None if that is fine."""
        return None
