"""Failures that are reported without a traceback, and the exit status that each gives."""


class ImgbuildError(Exception):
    exit_status: int


class InputError(ImgbuildError):
    """Something that the user wrote must change."""

    exit_status = 2


class MachineError(ImgbuildError):
    """This machine lacks something: an engine, disk, an index."""

    exit_status = 4
