"""Finds the patches' error texts in a training log: `stream` reads, `search` matches."""
