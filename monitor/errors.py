"""Errors that users can act on. Each message names the cause and contains no secret."""


class RocwatchError(Exception):
    """The base class. The command line prints the message and exits with `exit_code`."""

    exit_code = 1


class UsageError(RocwatchError):
    """The arguments or the settings are invalid."""

    exit_code = 2


class SourceError(RocwatchError):
    """The predictions cannot be read, or do not match the settings."""


class BaselineError(SourceError):
    """The baseline is empty or cannot be rebuilt, which a retry will not fix."""


class StoreError(RocwatchError):
    """The store cannot be opened, read or written."""


class NewerStoreError(StoreError):
    """The store was written by a newer release, which a retry will not fix."""


class SpoolingError(RocwatchError):
    """A temporary file for a large array cannot be written."""


class ModelBusyError(RocwatchError):
    """Another process is evaluating the model, or has taken over its lease."""


class StoppedError(RocwatchError):
    """The process was asked to stop during a run."""
