"""Runs in a program's stack: its jobs as a reproducer, and their right values."""
