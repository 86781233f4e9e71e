from archive.library.base import ArchiveBase


class Monitoring(ArchiveBase):
    pass
