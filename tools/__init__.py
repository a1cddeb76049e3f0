"""The project's own tools, behind dev.py. They are not part of the package."""
