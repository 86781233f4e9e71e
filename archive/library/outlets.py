from archive.library.base import ArchiveBase


class Outlets(ArchiveBase):
    pass
