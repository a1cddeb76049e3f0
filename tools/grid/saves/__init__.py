"""Saving, loading and export after a run of Trainer."""
