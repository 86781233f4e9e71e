from archive.library.base import ArchiveBase


class Timing(ArchiveBase):
    pass
