"""Runs a reproducer: `runner` starts a `driver` process, which starts each case's ranks."""
