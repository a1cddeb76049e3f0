"""Measures `trainfix check` on the reproducers and the grids, whose right answers are known."""
