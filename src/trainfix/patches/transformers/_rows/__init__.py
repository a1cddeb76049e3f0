"""The rows of the table of changed interfaces, by topic."""
