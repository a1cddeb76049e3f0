"""Real environments for the tests, declared in `declared/` and built into a cache."""
