"""Pairs of releases that pip allows together."""
