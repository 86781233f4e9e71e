from archive.library.base import ArchiveBase


class Comparing(ArchiveBase):
    pass
