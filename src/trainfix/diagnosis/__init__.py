"""Finds the patches' errors in a training log: `stream` reads, `search` matches, `choice` ranks."""
