from archive.library.base import ArchiveBase


class Recording(ArchiveBase):
    pass
