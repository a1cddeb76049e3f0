"""Training jobs: one record, the tiny models, and a driver for each framework."""
