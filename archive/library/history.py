from archive.library.base import ArchiveBase


class History(ArchiveBase):
    pass
