from archive.library.base import ArchiveBase


class Faults(ArchiveBase):
    pass
