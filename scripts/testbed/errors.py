"""The one failure that the testbed's commands show as a message rather than a traceback."""


class SetupError(Exception):
    """A part of the testbed could not be installed, built or started."""
