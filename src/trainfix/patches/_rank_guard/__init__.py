"""Stop a sharded run whose ranks send different parameters in the same collective."""
