"""Defines the failures that a person can mend. The commands print each as one line."""


class PodyardError(Exception):
    """The base of all errors that are shown without a traceback."""

    exit_status = 2


class BadInput(PodyardError):
    """A setting, flag or file is wrong. systemd does not start the daemon again after this."""


class Unreachable(PodyardError):
    """A service could not be reached or would not let us in, or some other fault may pass."""

    exit_status = 3


class Denied(Unreachable):
    """The daemon does not accept our credentials, so trying again will not help."""
