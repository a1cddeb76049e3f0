"""Runs a library's own unit tests, unedited, without trainfix and with it."""
