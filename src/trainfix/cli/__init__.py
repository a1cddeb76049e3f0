"""The `trainfix` command. Each public module here but `main` is one of its commands."""
