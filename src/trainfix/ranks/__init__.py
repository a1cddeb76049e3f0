"""Checks that all the ranks of a job run the same patches on the same versions."""

from trainfix.core.errors import TrainfixError


class RanksError(TrainfixError, RuntimeError):
    """The ranks differ, or could not all be compared."""
