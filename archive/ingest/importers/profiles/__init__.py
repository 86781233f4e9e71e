"""RunMetadata messages and profiler captures, from message to rows."""

from archive.formats.captures.planes import capture_start
from archive.ingest.importers.profiles.profile import Profile, ProfileSource
from archive.ingest.importers.profiles.writer import ProfileWriter
from archive.ingest.importers.run_metadata import run_metadata_start

__all__ = ["Profile", "ProfileSource", "ProfileWriter", "capture_start", "run_metadata_start"]
