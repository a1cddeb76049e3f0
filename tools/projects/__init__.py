"""Public training projects: what their pins give today, with trainfix and without."""
