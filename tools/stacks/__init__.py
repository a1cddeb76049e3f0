"""Real environments, declared and locked in `evidence/stacks/`, and built into a cache."""
