from archive.library.base import ArchiveBase


class Exporting(ArchiveBase):
    pass
