"""An exception for each dn_status. Its text is the library's message."""


class Error(Exception):
    """Any failure that the library reports."""


class ArgumentError(Error, ValueError):
    """The call itself is wrong."""


class FileError(Error, OSError):
    """A file cannot be opened, read or written."""


class FormatError(Error, ValueError):
    """A file's content is wrong."""


class UnsupportedError(Error):
    """Valid, but beyond this build or this machine."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or on the device."""


class DeviceError(Error):
    """The GPU is absent or has failed."""


class DivergedError(Error):
    """Training has reached NaN or infinity."""


class StoppedError(Error):
    """Ends a call whose caller was interrupted. The caller gets the signal handler's exception instead."""


BY_STATUS: dict[str, type[Error]] = {
    "argument": ArgumentError,
    "file": FileError,
    "format": FormatError,
    "unsupported": UnsupportedError,
    "memory": OutOfMemoryError,
    "device": DeviceError,
    "diverged": DivergedError,
    "ranks": Error,
    "stopped": StoppedError,
}
