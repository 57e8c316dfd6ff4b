"""Failures that are reported as a message, without a traceback."""


class ExpectedError(Exception):
    """A failure whose message says all there is to say."""

    exit_code = 1


class UserError(ExpectedError):
    """A mistake in a file, setting or argument. The message names it."""

    exit_code = 2
