from archive.library.base import ArchiveBase


class Checking(ArchiveBase):
    pass
