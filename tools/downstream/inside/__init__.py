"""Runs in a program's stack: its recipes as a reproducer, and their right values."""
