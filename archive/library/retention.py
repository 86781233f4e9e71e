from archive.library.base import ArchiveBase


class Retention(ArchiveBase):
    pass
