"""Finds known errors in a training log.

`known` lists them, `stream` reads, `search` matches, and `answers` says which fits and what to do.
"""
