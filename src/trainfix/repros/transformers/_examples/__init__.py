"""The examples of the table of changed interfaces, by topic."""
