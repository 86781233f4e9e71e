"""What can be wrong with recorded bytes. The caller knows the file and adds its name."""


class FormatError(Exception):
    """The bytes are not what their format requires. Reading them again will not help."""


class LimitError(FormatError):
    """The input is past one of the limits in `limits`, and was refused before it was expanded."""


class UnfinishedError(FormatError):
    """The file is sound as far as it goes but ends early. Read it again once it has grown."""
