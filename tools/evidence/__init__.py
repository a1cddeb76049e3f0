"""Run reproducers on real releases, and keep what they showed in `evidence/`."""
