"""Every failure that is reported without a traceback, and the exit status that it gives."""

UNVERIFIED = 3


class ImgbuildError(Exception):
    exit_status: int


class CellError(ImgbuildError):
    """A cell could not be built, or did not pass."""

    exit_status = 1


class InputError(ImgbuildError):
    """Something that the user wrote must change."""

    exit_status = 2


class NoDeviceError(ImgbuildError):
    """The hardware that a stage needs is not here. Nothing is wrong with the image."""

    exit_status = UNVERIFIED


class MachineError(ImgbuildError):
    """This machine lacks something: an engine, disk, an index."""

    exit_status = 4
