"""What a library renamed, moved, dropped or gained between releases, for its table of changes."""
