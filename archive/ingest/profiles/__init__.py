"""RunMetadata messages and profiler captures, from parsed message to rows."""

from archive.formats.planes import capture_start
from archive.ingest.profiles.profile import ProfileSource
from archive.ingest.profiles.run_metadata import run_metadata_start
from archive.ingest.profiles.writer import ProfileWriter

__all__ = ["ProfileSource", "ProfileWriter", "capture_start", "run_metadata_start"]
